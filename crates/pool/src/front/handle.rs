//! A pool, as callers hold it.

use super::allocate::allocate;
use super::array::Array;
use super::cache::Cache;
use super::idle_timer;
use super::request::Request;
use super::shared::Shared;
use super::stats::Stats;
use super::teardown::Handles;
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;
use stowage_core::internal::Client;
use stowage_core::{Budget, Buffer, Charge, Device, Result, Space, Span};

/// Hands out [`Buffer`]s of one device and space, by the policy of an [`Allocator`](stowage_core::Allocator).
/// Clones are the same pool, and any thread may use it.
///
/// When the last clone and the last buffer are gone, the pool waits for their streams and gives
/// all its memory back.
#[derive(Clone)]
pub struct Pool {
    pub(crate) shared: Arc<Shared>,
    _handles: Arc<Handles>,
}

impl Pool {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self {
            _handles: Arc::new(Handles(shared.clone())),
            shared,
        }
    }

    /// Allocates a buffer. Size 0 gives an empty one and touches nothing.
    #[inline(always)]
    pub fn allocate<'a>(&self, request: impl Into<Request<'a>>) -> Result<Buffer> {
        allocate(&self.shared, request.into())
    }

    /// Allocates `count` elements of `T`.
    pub fn allocate_array<T: bytemuck::Pod>(&self, count: u64) -> Result<Array<T>> {
        self.allocate(Array::<T>::request(count)?)
            .and_then(Array::new)
    }

    /// Gives all idle memory back to the driver.
    pub fn trim(&self) -> Result<()> {
        self.trim_to(0)
    }

    /// Gives idle memory back until at most `target` bytes are held, or none is left. It waits for
    /// streams as [`Device::set_retry_timeout`] describes.
    pub fn trim_to(&self, target: u64) -> Result<()> {
        self.shared.forget_names();
        let (pool, growables) = (&*self.shared, self.shared.growables_if_any());
        let is_draining = || {
            pool.breakdown().is_draining()
                || growables.is_some_and(|own| own.breakdown().is_draining())
        };
        let is_waiting = || self.held_bytes() > target && is_draining();
        (self.device()).trim_patiently(|patience| pool.trim_to(target, patience), is_waiting)
    }

    /// Gives back the idle memory that streams have already finished with.
    pub fn trim_without_waiting(&self) -> Result<()> {
        self.shared.trim_to(0, Duration::ZERO)
    }

    /// Gives the pool an [idle timeout](crate::PoolBuilder::idle_timeout), unless it has one. It is
    /// for an adaptor that is handed a pool, and leaves the user's own setting in force.
    pub fn set_default_idle_timeout(&self, period: Duration) {
        idle_timer::start(&self.shared, period);
    }

    /// Counts bytes taken elsewhere against this pool's limits, and among its held bytes.
    pub fn charge(&self, bytes: u64) -> Result<Charge> {
        self.shared.account().charge(bytes)
    }

    /// Has a cache give memory back whenever this pool does: in a trim, and when a request does not fit.
    pub fn add_cache(&self, cache: Weak<dyn Cache>) {
        self.shared.caches.add(cache);
    }

    /// The pool's counters. Reading them changes nothing.
    pub fn stats(&self) -> Stats {
        self.shared.stats()
    }

    /// The bytes held from the driver: a quicker way to [`Stats::held_bytes`].
    pub fn held_bytes(&self) -> u64 {
        self.shared.held_bytes()
    }

    /// Starts the peaks again from the present figures.
    pub fn reset_peaks(&self) {
        self.shared.ledger().reset_peak();
        let peaks = &self.shared.peaks;
        peaks.restart(self.shared.all_counts(), &peaks.ever);
        (self.shared.growables_if_any()).inspect(|memory| memory.reset_peaks());
    }

    /// Every range held, in order of region and offset.
    pub fn spans(&self) -> Vec<Span> {
        self.shared.spans()
    }

    /// The name of the pool's policy.
    pub fn name(&self) -> &str {
        self.shared.allocator().name()
    }

    /// The pool's device.
    pub fn device(&self) -> &Device {
        self.shared.supply.device()
    }

    /// The budget that the pool is within.
    pub fn budget(&self) -> Option<Budget> {
        self.shared.account().budget()
    }

    /// The pool's memory space.
    pub fn space(&self) -> Space {
        self.shared.supply.space()
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Pool({}, {}, {})",
            self.name(),
            self.device().info(),
            self.space()
        )
    }
}
