//! A dry device whose streams run behind the host, as a busy GPU's do.

use crate::dry::Dry;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use stowage_core::{DeviceInfo, Executor, Result, Space, VirtualMemory};

/// A [`Dry`] device on which work finishes a fixed number of events after it was queued. The program
/// says what an event is, by calling [`advance`](Self::advance). Clones are the same device.
///
/// When the host waits, the streams catch up at once, and that is counted. Freeing a region waits
/// too, as `cuMemFree` may.
#[derive(Debug, Clone)]
pub struct Lagging {
    dry: Dry,
    lag: u64,
    clock: Arc<Clock>,
}

#[derive(Debug, Default)]
struct Clock {
    now: AtomicU64,
    /// The time of the last wait.
    caught_up: AtomicU64,
    waits: AtomicU64,
}

impl Lagging {
    /// The device `dry`, with its streams `lag` events behind.
    pub fn new(dry: Dry, lag: u64) -> Self {
        Self {
            dry,
            lag,
            clock: Arc::default(),
        }
    }

    /// Counts one event. Call it from one thread at a time.
    #[inline]
    pub fn advance(&self) {
        self.clock
            .now
            .store(self.clock.now.load(Relaxed) + 1, Relaxed);
    }

    /// How often the host has waited for the streams.
    pub fn host_waits(&self) -> u64 {
        self.clock.waits.load(Relaxed)
    }

    /// The device that it was made from.
    pub fn dry(&self) -> &Dry {
        &self.dry
    }

    fn has_finished(&self, time: u64, may_wait: bool) -> bool {
        let now = self.clock.now.load(Relaxed);
        let is_finished =
            now.saturating_sub(time) >= self.lag || time <= self.clock.caught_up.load(Relaxed);
        if !is_finished && may_wait {
            self.clock.caught_up.store(now, Relaxed);
            self.clock.waits.fetch_add(1, Relaxed);
        }
        is_finished || may_wait
    }
}

// SAFETY: nothing can reach the memory, and there is no work.
unsafe impl Executor for Lagging {
    type Memory = ();
    type Stream = ();
    /// The time at which it was recorded.
    type Fence = u64;

    fn info(&self) -> DeviceInfo {
        self.dry.info()
    }

    fn allocate(&self, size: u64, space: Space) -> Result<()> {
        self.dry.allocate(size, space)
    }

    unsafe fn free(&self, memory: ()) -> Result<()> {
        self.has_finished(self.clock.now.load(Relaxed), true);
        // SAFETY: the caller's promise.
        unsafe { self.dry.free(memory) }
    }

    fn round_size(&self, size: u64, space: Space) -> u64 {
        self.dry.round_size(size, space)
    }

    fn create_stream(&self) -> Result<()> {
        Ok(())
    }

    fn record_fence(&self, _: &()) -> Result<u64> {
        Ok(self.clock.now.load(Relaxed))
    }

    fn wait_fence(&self, &time: &u64, timeout: Duration) -> Result<bool> {
        Ok(self.has_finished(time, !timeout.is_zero()))
    }

    fn order_after(&self, _: &(), _: &u64) -> Result<()> {
        Ok(())
    }

    fn virtual_memory(&self) -> Option<&dyn VirtualMemory<Self>> {
        Some(&self.dry)
    }
}
