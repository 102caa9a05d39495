//! The steps that all pools share and that call the driver, and so run outside the lock.

use crate::stock::Stock;
use std::sync::Arc;
use std::time::{Duration, Instant};
use stowage_core::warm::{self, Lock, Tallied, WarmPath};
use stowage_core::{Error, ErrorKind, Need, Region, Result, Size, Supply};

/// Beyond this many dirty lanes, a miss settles them, so that dead streams leave none behind.
const MANY_LANES: usize = 64;

pub struct Store {
    pub supply: Supply,
    stock: Arc<Lock<Tallied<Stock>>>,
}

impl Store {
    pub fn new(supply: Supply) -> Self {
        Self {
            stock: warm::share(Stock::new(supply.device().info().alignment)),
            supply,
        }
    }

    /// Runs `step` under the pool's lock. It makes no driver call, and drops no region.
    pub fn with<T>(&self, step: impl FnOnce(&mut Stock) -> T) -> T {
        let stock = &mut self.stock.lock().cache;
        stock.join_all();
        step(stock)
    }

    pub fn warm_path(&self) -> WarmPath {
        WarmPath::new(&self.stock, &self.supply)
    }

    /// Keeps the bookkeeping within bounds, before a request that the warm path declined.
    pub fn prepare(&self) -> Result<()> {
        let lanes = self.with(|stock| {
            stock.ranges.has_room().then(|| {
                stock.ranges.add_nodes();
                stock.lanes.dirty().count()
            })
        });
        if lanes
            .ok_or_else(|| Error::new(ErrorKind::OutOfMemory, "a pool has at most 2^30 ranges"))?
            > MANY_LANES
        {
            self.settle(Duration::ZERO);
        }
        Ok(())
    }

    /// Makes clean whatever the streams have finished with, waiting up to `patience` for them.
    pub fn settle(&self, patience: Duration) {
        if self.supply.device().info().synchronous {
            return;
        }
        let deadline = Instant::now() + patience;
        // A stream's newer frees are sealed only once its older ones have passed.
        for _ in 0..2 {
            let mut marks = self.with(|stock| {
                stock
                    .lanes
                    .seal(&stock.ranges, |stream| self.supply.mark(stream))
            });
            // All fences are recorded before any is waited for.
            for waits in [false, true] {
                let left = || {
                    if waits {
                        deadline.saturating_duration_since(Instant::now())
                    } else {
                        Duration::ZERO
                    }
                };
                marks.retain(|&mark| {
                    let passed =
                        (!waits || !patience.is_zero()) && self.supply.has_passed(mark, left());
                    if passed {
                        self.with(|stock| stock.lanes.pass(&mut stock.ranges, mark));
                    }
                    !passed
                });
            }
        }
    }

    /// Settles for a request that found nothing. Waiting for other streams would make them take
    /// turns, so among several it waits just long enough to notice those that are idle.
    pub fn settle_for(&self, need: &Need<'_>) {
        let shared = self.with(|stock| stock.lanes.is_shared());
        self.settle(if shared {
            need.patience / 20
        } else {
            need.patience
        });
    }

    /// Calls `release`, and again after settling if more than `target` is still held.
    pub fn trim(
        &self,
        target: u64,
        patience: Duration,
        release: impl Fn() -> Result<()>,
    ) -> Result<()> {
        let released = release();
        if self.supply.held_bytes() <= target {
            return released;
        }
        self.settle(patience);
        released.and(release())
    }

    /// Releases clean spares, largest first, while `too_much` says so of the bytes held.
    pub fn release_spares(&self, mut too_much: impl FnMut(u64) -> bool) -> Result<()> {
        let mut result = Ok(());
        while self.supply.may_release() && too_much(self.supply.held_bytes()) {
            let spare = self.with(|stock| {
                stock.remove_region(stock.ranges.near_largest(stock.lanes.clean.spares())?)
            });
            let Some(spare) = spare else { break };
            result = result.and(spare.release());
        }
        result
    }

    /// The smallest region that is sure to hold a request at its alignment.
    pub fn region_size_for(&self, need: &Need<'_>) -> Result<u64> {
        let info = self.supply.device().info();
        let slack = need
            .alignment
            .saturating_sub(info.region_alignment.max(info.alignment));
        let size = need.size.next_multiple_of(info.alignment) + slack;
        let most = self
            .supply
            .largest_region()
            .min(self.supply.limit().unwrap_or(u64::MAX));
        if size > most {
            let (wanted, alignment) = (Size(need.size), Size(need.alignment));
            let message = format!(
                "{wanted} aligned to {alignment} can never fit on {info}: it takes {}, and {} is the most",
                Size(size),
                Size(most)
            );
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        Ok(size)
    }

    /// Takes a region of `size` bytes, or of `exact` if that is refused.
    pub fn acquire(&self, size: u64, exact: u64) -> Result<Region> {
        let refused = |result: &Result<Region>| {
            result
                .as_ref()
                .is_err_and(|error| error.kind() == ErrorKind::OutOfMemory)
        };
        let mut region = self.supply.acquire(size);
        if refused(&region) && self.supply.round_size(exact) < self.supply.round_size(size) {
            region = self.supply.acquire(exact);
        }
        region
    }
}
