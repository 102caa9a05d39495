//! Keeps a pool alive for its buffers with no count in each, and ends it after the last.
//!
//! A pool starts with one extra `Arc` count, its pin. When the last handle goes, the pool is marked
//! orphaned and its warm path is closed, under the lock that counts live buffers. Whoever then sees
//! that count at zero, under the same lock, tears the pool down and drops the pin.

use super::Shared;
use super::capture::Reserved;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How long a drop waits for streams before it leaves the waiting to a thread.
const WAIT_IN_DROP: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(20);

/// Shared by a pool's handles, and so dropped with the last.
pub(super) struct Handles(Arc<Shared>);

impl Handles {
    pub fn new(pool: &Arc<Shared>) -> Self {
        let _pin = Arc::into_raw(pool.clone());
        Self(pool.clone())
    }
}

impl Drop for Handles {
    fn drop(&mut self) {
        let pool = &self.0;
        pool.close_warm_path();
        let tally = {
            let tally = &mut pool.warm.state.lock().tally;
            tally.orphaned = true;
            *tally
        };
        if tally.live_buffers() == 0 {
            // SAFETY: with no buffer left, no free will find itself the last.
            unsafe { pool.tear_down() };
        } else if matches!(*pool.reserved.lock(), Reserved::No) {
            let holders: Vec<_> = super::names::largest(pool.names.holders())
                .iter()
                .map(ToString::to_string)
                .collect();
            tracing::warn!(
                device = %pool.supply.device.info(),
                buffers = tally.live_buffers(),
                bytes = tally.live_bytes,
                largest = holders.join(", "),
                "buffers are still live at their pool's shutdown; its memory is kept until they are freed"
            );
        }
    }
}

impl Shared {
    /// # Safety
    /// It is called once, when no handle or buffer is left.
    pub(super) unsafe fn tear_down(self: &Arc<Self>) {
        // SAFETY: this is the count that `Handles::new` leaked.
        let pin = unsafe { Arc::from_raw(Arc::as_ptr(self)) };
        let start = Instant::now();
        while !self.drain() {
            if start.elapsed() > WAIT_IN_DROP || !self.supply.device.0.gate.is_open() {
                return pin.drain_in_background();
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// Gives back what it can, and says whether no stream can touch the rest.
    fn drain(&self) -> bool {
        self.log_failure(self.trim(0, LOOK_EVERY));
        !self.is_reserved(Duration::ZERO)
            && self.deferred.bytes() == 0
            && self.allocator.idle().pending_bytes == 0
    }

    fn drain_in_background(self: Arc<Self>) {
        let pool = self.clone();
        let thread = std::thread::Builder::new()
            .name("stowage-teardown".into())
            .spawn(move || {
                while !pool.drain() {
                    std::thread::sleep(LOOK_EVERY);
                }
            });
        if let Err(error) = thread {
            tracing::warn!(%error, "leaking a pool whose streams have not finished");
            std::mem::forget(self);
        }
    }
}
