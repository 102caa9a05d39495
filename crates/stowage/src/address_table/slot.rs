//! A place for one buffer, with a lock of its own, in one cache line.

use crate::Buffer;
use std::cell::UnsafeCell;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

#[derive(Default)]
#[repr(align(64))]
pub struct Slot {
    locked: AtomicBool,
    spilled: UnsafeCell<u32>,
    held: UnsafeCell<Option<(u64, Buffer)>>,
}

// SAFETY: the cells are reached only under the lock, and a buffer is `Send`.
unsafe impl Sync for Slot {}

struct Unlock<'a>(&'a AtomicBool);

impl Drop for Unlock<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.store(false, Release);
    }
}

impl Slot {
    /// Gives `work` the slot's address and buffer, and the count of its addresses that are kept
    /// elsewhere. Two threads seldom meet at one slot of thousands, so a waiter only yields, and
    /// unlocking is then a plain store.
    #[inline(always)]
    pub fn with<T>(&self, work: impl FnOnce(&mut Option<(u64, Buffer)>, &mut u32) -> T) -> T {
        while self.locked.swap(true, Acquire) {
            std::thread::yield_now();
        }
        let _unlock = Unlock(&self.locked);
        // SAFETY: this thread holds the lock, and the borrows end before it does.
        unsafe { work(&mut *self.held.get(), &mut *self.spilled.get()) }
    }
}
