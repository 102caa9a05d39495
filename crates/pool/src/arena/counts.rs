//! The counters of an arena's buffers. They are changed under its lock, and read without it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use stowage_core::internal::Activity;

#[derive(Default)]
pub struct Counts {
    live_bytes: AtomicU64,
    allocations: AtomicU64,
    frees: AtomicU64,
    /// Up to this many live bytes, the arena sets no new peak of its pool.
    pub ceiling: AtomicU64,
}

/// The lock keeps writers apart, so this needs no atomic addition.
#[inline(always)]
fn add(counter: &AtomicU64, amount: u64) -> u64 {
    let sum = counter.load(Relaxed).wrapping_add(amount);
    counter.store(sum, Release);
    sum
}

impl Counts {
    /// Returns true if the buffer takes the arena past its ceiling.
    #[inline(always)]
    pub fn allocate(&self, size: u64) -> bool {
        add(&self.allocations, 1);
        add(&self.live_bytes, size) > self.ceiling.load(Relaxed)
    }

    /// Comes before another request can have the memory, so that it is never counted twice.
    #[inline(always)]
    pub fn begin_free(&self, size: u64) {
        add(&self.live_bytes, size.wrapping_neg());
    }

    /// Comes once the free has finished with the pool.
    #[inline(always)]
    pub fn end_free(&self) {
        add(&self.frees, 1);
    }

    #[inline(always)]
    pub fn live_bytes(&self) -> u64 {
        self.live_bytes.load(Acquire)
    }

    pub fn has_buffers(&self) -> bool {
        self.allocations.load(Relaxed) != self.frees.load(Relaxed)
    }

    pub fn activity(&self) -> Activity {
        // Frees first, so that each one's allocation is counted too.
        let frees = self.frees.load(Acquire);
        Activity {
            live_bytes: self.live_bytes(),
            allocations: self.allocations.load(Acquire),
            frees,
        }
    }
}
