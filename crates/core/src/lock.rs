//! A parking lock that costs one atomic read-modify-write, where a mutex costs two.
//!
//! Unlocking is a plain store, so it can overwrite the flag of a thread that is just then going to
//! sleep. Sleeps are therefore timed: the rare lost wake-up costs one nap, and never a hang.

use crate::sync::AtomicU8;
use std::cell::UnsafeCell;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

const FREE: u8 = 0;
const HELD: u8 = 1;
const HELD_WITH_SLEEPERS: u8 = 2;

/// Mutual exclusion for critical sections of a few dozen instructions.
#[repr(C)]
pub struct Lock<T: ?Sized> {
    state: AtomicU8,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only through a guard, and one guard exists at a time.
unsafe impl<T: ?Sized + Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self {
            state: AtomicU8::new(FREE),
            value: UnsafeCell::new(value),
        }
    }
}

impl<T: ?Sized> Lock<T> {
    /// Waits for the lock.
    #[inline]
    pub fn lock(&self) -> Guard<'_, T> {
        self.try_lock().unwrap_or_else(|| {
            wait_and_acquire(&self.state);
            Guard {
                lock: self,
                value: PhantomData,
            }
        })
    }

    /// Takes the lock if it is free.
    #[inline]
    pub(crate) fn try_lock(&self) -> Option<Guard<'_, T>> {
        self.state
            .compare_exchange(FREE, HELD, Acquire, Relaxed)
            .ok()?;
        Some(Guard {
            lock: self,
            value: PhantomData,
        })
    }
}

#[cfg(not(loom))]
#[cold]
fn wait_and_acquire(state: &AtomicU8) {
    use parking_lot_core::{DEFAULT_PARK_TOKEN, park};
    use std::time::{Duration, Instant};

    // Looking seldom leaves the holder's cache lines with it for a run of operations.
    for pauses in [16, 32, 64, 128] {
        (0..pauses).for_each(|_| std::hint::spin_loop());
        if state.load(Relaxed) == FREE
            && state.compare_exchange(FREE, HELD, Acquire, Relaxed).is_ok()
        {
            return;
        }
    }
    let mut nap = Duration::from_micros(100);
    while state.swap(HELD_WITH_SLEEPERS, Acquire) != FREE {
        let still_held = || state.load(Relaxed) == HELD_WITH_SLEEPERS;
        let key = std::ptr::from_ref(state).addr();
        // SAFETY: the key is this lock's address, and no closure panics or parks.
        unsafe {
            park(
                key,
                still_held,
                || (),
                |_, _| (),
                DEFAULT_PARK_TOKEN,
                Some(Instant::now() + nap),
            )
        };
        nap = (nap * 2).min(Duration::from_millis(2));
    }
}

#[cfg(loom)]
fn wait_and_acquire(state: &AtomicU8) {
    while state
        .compare_exchange(FREE, HELD, Acquire, Relaxed)
        .is_err()
    {
        loom::thread::yield_now();
    }
}

#[cold]
fn wake_one(key: usize) {
    // SAFETY: the key is only compared. If the lock is gone and another lives at its address, that
    // one's sleeper wakes early and looks again.
    unsafe { parking_lot_core::unpark_one(key, |_| parking_lot_core::DEFAULT_UNPARK_TOKEN) };
}

/// Access to a locked value.
pub struct Guard<'a, T: ?Sized> {
    lock: &'a Lock<T>,
    value: PhantomData<&'a mut T>,
}

impl<T: ?Sized> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        let state = &self.lock.state;
        let key = std::ptr::from_ref(state).addr();
        // Read first: after the store another thread may tear the lock down.
        let sleepers = state.load(Relaxed) == HELD_WITH_SLEEPERS;
        state.store(FREE, Release);
        if sleepers {
            wake_one(key);
        }
    }
}

impl<T: ?Sized> Deref for Guard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this guard holds the lock.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T: ?Sized> DerefMut for Guard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard holds the lock, and is borrowed mutably.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T: ?Sized> fmt::Debug for Lock<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Lock")
    }
}

impl<T: ?Sized> fmt::Debug for Guard<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Guard")
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn no_update_is_lost_among_many_threads() {
        let lock = Lock::new(0u64);
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| {
                    for turn in 0..50_000 {
                        let mut count = lock.lock();
                        let seen = *count;
                        if turn % 5000 == 0 {
                            std::thread::yield_now();
                        }
                        *count = seen + 1;
                    }
                });
            }
        });
        assert_eq!(*lock.lock(), 400_000);
    }
}
