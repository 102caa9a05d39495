//! What `loom` replaces when it explores interleavings.

#[cfg(loom)]
pub(crate) use loom::sync::atomic::{AtomicBool, AtomicU64, fence};
#[cfg(not(loom))]
pub(crate) use std::sync::atomic::{AtomicBool, AtomicU64, fence};
use std::time::Duration;

/// Sleeps that grow from 50 us to 1 ms, for a thread that looks again after each. Nothing here
/// wakes a sleeper, so no wake-up can be lost, and a free never pays for one.
pub(crate) struct Backoff(Duration);

impl Backoff {
    pub fn new() -> Self {
        Self(Duration::from_micros(50))
    }

    /// The length of the next sleep.
    pub fn next(&mut self) -> Duration {
        let nap = self.0;
        self.0 = (2 * nap).min(Duration::from_millis(1));
        nap
    }

    pub fn sleep(&mut self) {
        let _nap = self.next();
        #[cfg(not(loom))]
        std::thread::sleep(_nap);
        #[cfg(loom)]
        loom::thread::yield_now();
    }

    /// Sleeps for at most `most`, or until the thread is unparked.
    pub fn park(&mut self, most: Duration) {
        let _nap = self.next().min(most);
        #[cfg(not(loom))]
        std::thread::park_timeout(_nap);
        #[cfg(loom)]
        loom::thread::yield_now();
    }

    pub fn until(mut condition: impl FnMut() -> bool) {
        let mut backoff = Self::new();
        while !condition() {
            backoff.sleep();
        }
    }
}
