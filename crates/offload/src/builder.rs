//! Declares a model's units.

use crate::frames::Frames;
use crate::residency::Residency;
use crate::source::Source;
use crate::upload::Uploader;
use crate::weights::{Weights, too_large};
use stowage_core::internal::{Account, MAX_SIZE};
use stowage_core::{Error, ErrorKind, Result, Space};
use stowage_pool::Pool;

/// Makes [`Weights`].
#[derive(Debug)]
#[must_use]
pub struct WeightsBuilder {
    pool: Pool,
    name: String,
    units: Vec<Vec<Source>>,
    pins: bool,
}

impl Weights {
    /// Starts weights that share a pool's device, budget and recording. Reports show their `name`.
    pub fn builder(pool: &Pool, name: &str) -> WeightsBuilder {
        WeightsBuilder {
            pool: pool.clone(),
            name: name.into(),
            units: Vec::new(),
            pins: true,
        }
    }
}

impl WeightsBuilder {
    /// Adds a unit: weights that are used together, such as a layer's. Units are numbered from zero,
    /// and are expected in that order until another has been seen.
    pub fn unit(mut self, parts: impl IntoIterator<Item = Source>) -> Self {
        self.units.push(parts.into_iter().collect());
        self
    }

    /// With false, units in ordinary memory stay there until they are [pinned](Weights::pin).
    /// Otherwise as many are pinned as the pinned limit and the host's free memory allow.
    pub fn pin(self, pins: bool) -> Self {
        Self { pins, ..self }
    }

    /// Makes the weights. They take no device memory until they are used.
    pub fn build(self) -> Result<Weights> {
        let Self {
            pool,
            name,
            units,
            pins,
        } = self;
        let (device, budget) = (pool.device(), pool.budget());
        let account = Account::open(device, Space::Device, budget.as_ref());
        account.core().connection.check_alive()?;
        if pool.space() != Space::Device || units.is_empty() {
            return Err(Error::invalid(
                "offloaded weights need a pool of device memory, and at least one unit",
            ));
        }
        if account.ledger.can_sleep() {
            let message = "offloaded weights give way by themselves, and cannot be in a budget that can sleep";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let (mut extents, mut parts, mut sizes) = (Vec::new(), Vec::new(), Vec::new());
        for (unit, sources) in units.into_iter().enumerate() {
            let (mut placed, mut ranges, mut end) = (Vec::new(), Vec::new(), 0u64);
            for source in sources {
                check_source(&pool, &source)?;
                let start = end.next_multiple_of(device.info().alignment);
                if source.size == 0 {
                    ranges.push(end..end);
                    continue;
                }
                end = start.saturating_add(source.size).min(2 * MAX_SIZE);
                ranges.push(start..end);
                placed.push((start, source));
            }
            (account.check_can_fit(end)).map_err(|error| too_large(&name, unit, &error))?;
            extents.push(placed);
            parts.push(ranges);
            sizes.push(end);
        }
        let frames = Frames::new(&pool, &name, account, &sizes)?;
        let mut uploader = Uploader::new(device, extents)?;
        for unit in 0..sizes.len() {
            if pins && uploader.is_in_memory(unit) {
                uploader.pin(unit)?;
            }
        }
        Ok(Weights::new(
            name,
            parts,
            sizes.iter().sum(),
            Residency::new(frames, uploader),
        ))
    }
}

/// Also waits for the work that writes a pinned source.
fn check_source(pool: &Pool, source: &Source) -> Result<()> {
    match source.pinned_buffer().filter(|buffer| !buffer.is_empty()) {
        None => Ok(()),
        Some(buffer)
            if buffer.space() == Some(Space::Pinned) && buffer.device() == Some(pool.device()) =>
        {
            buffer.synchronize()
        }
        Some(buffer) => Err(Error::invalid(format!(
            "{:?} is not pinned memory of {}",
            **buffer,
            pool.device().info()
        ))),
    }
}
