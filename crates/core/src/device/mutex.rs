//! Locks that are held across driver calls or the caller's code, which a fork cannot wait for.

use crate::driver::{Error, Result};
use crate::sync::{Lock, Process, wait_until};
use once_cell::race::OnceBox;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{MutexGuard, PoisonError, TryLockError};
use std::time::Duration;

/// Stands before a lock, and keeps a forked child from waiting for a thread that it does not have.
#[derive(Debug)]
pub struct ForkCheck {
    /// The last process in which the lock is known to have started out free.
    process: AtomicU32,
}

impl Default for ForkCheck {
    fn default() -> Self {
        let process = Process::current().0.into();
        Self { process }
    }
}

impl ForkCheck {
    /// Succeeds if the lock may be waited for. `is_free` is called only in a forked child, and only
    /// until it has once returned true.
    pub fn check(&self, is_free: impl FnOnce() -> bool) -> Result<()> {
        static CHECKING: OnceBox<Lock<()>> = OnceBox::new();
        let has_passed = || Process(self.process.load(Acquire)).is_current();
        if has_passed() {
            return Ok(());
        }
        let _alone = CHECKING.get_or_init(Box::default).lock();
        if has_passed() || is_free() {
            self.process.store(Process::current().0, Release);
            return Ok(());
        }
        Err(Error::invalid(
            "another thread was in the middle of a call on this object when the process forked; make a new one in the child",
        ))
    }
}

/// A mutex whose locking fails, and does not hang, if it was held when the process forked.
#[derive(Debug, Default)]
pub struct Mutex<T>(std::sync::Mutex<T>, ForkCheck);

impl<T> Mutex<T> {
    /// A mutex that is not held.
    pub fn new(value: T) -> Self {
        Self(value.into(), ForkCheck::default())
    }

    /// Waits for the mutex. A panic does not poison it.
    pub fn lock(&self) -> Result<MutexGuard<'_, T>> {
        self.1.check(|| self.take().is_some())?;
        Ok(self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// As [`lock`](Self::lock), but gives up after `patience`.
    #[doc(hidden)]
    pub fn lock_within(&self, patience: Duration) -> Result<Option<MutexGuard<'_, T>>> {
        self.1.check(|| self.take().is_some())?;
        let mut guard = None;
        wait_until(patience, || {
            guard = self.take();
            guard.is_some()
        });
        Ok(guard)
    }

    fn take(&self) -> Option<MutexGuard<'_, T>> {
        match self.0.try_lock() {
            Ok(guard) => Some(guard),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }
}
