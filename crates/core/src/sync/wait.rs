//! The one way to wait for another thread: look, sleep a little, and look again.
//!
//! Nothing wakes a sleeper. So no wake-up can be lost, a fork leaves nobody waiting for a thread
//! that has gone, and a free never pays for a waiter.

use super::primitives::sleep;
use std::time::{Duration, Instant};

pub(crate) const FOR_EVER: Duration = Duration::MAX;

/// Waits up to `patience` for a condition, and returns whether it came true. It looks at least once.
#[doc(hidden)]
pub fn wait_until(patience: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let mut waiting = None;
    while !condition() {
        let (start, backoff) = waiting.get_or_insert_with(|| (Instant::now(), Backoff::new()));
        if start.elapsed() >= patience {
            return false;
        }
        backoff.sleep(FOR_EVER);
    }
    true
}

/// Sleeps that grow from 50 us to 1 ms.
pub(crate) struct Backoff(Duration);

impl Backoff {
    pub fn new() -> Self {
        Self(Duration::from_micros(50))
    }

    pub fn sleep(&mut self, most: Duration) {
        sleep(self.0.min(most));
        self.0 = (2 * self.0).min(Duration::from_millis(1));
    }
}
