//! The word that says whether a lock is held.

use super::primitives::AtomicBool;
use super::wait::{FOR_EVER, wait_until};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// It has a cache line to itself, since another pool's thread may be writing the next.
#[repr(align(64))]
pub(super) struct Word(AtomicBool);

impl Word {
    /// One that is never freed.
    pub fn leak() -> &'static Self {
        Box::leak(Box::new(Self(AtomicBool::new(false))))
    }

    #[inline(always)]
    pub fn try_acquire(&self) -> bool {
        self.0
            .compare_exchange(false, true, Acquire, Relaxed)
            .is_ok()
    }

    /// Spins, then sleeps. Looking seldom leaves the holder its cache lines for a run of calls.
    #[cold]
    pub fn acquire_contended(&self) {
        let is_taken = || !self.0.load(Relaxed) && self.try_acquire();
        for pauses in [4, 16, 64] {
            (0..pauses).for_each(|_| std::hint::spin_loop());
            if is_taken() {
                return;
            }
        }
        wait_until(FOR_EVER, is_taken);
    }

    #[inline(always)]
    pub fn release(&self) {
        self.0.store(false, Release);
    }
}
