//! The synchronisation types that `loom` replaces when it explores interleavings.

#[cfg(not(loom))]
pub(crate) use {
    parking_lot::{Condvar, Mutex},
    std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize},
};

#[cfg(loom)]
pub(crate) use modelled::*;

#[cfg(loom)]
mod modelled {
    pub(crate) use loom::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};
    use std::ops::{Deref, DerefMut};

    #[derive(Default)]
    pub(crate) struct Mutex<T>(loom::sync::Mutex<T>);
    pub(crate) struct Guard<'a, T>(Option<loom::sync::MutexGuard<'a, T>>);
    #[derive(Default)]
    pub(crate) struct Condvar(loom::sync::Condvar);

    impl<T> Mutex<T> {
        pub(crate) fn new(value: T) -> Self {
            Self(loom::sync::Mutex::new(value))
        }

        pub(crate) fn lock(&self) -> Guard<'_, T> {
            Guard(self.0.lock().ok())
        }
    }

    impl<T> Deref for Guard<'_, T> {
        type Target = T;

        fn deref(&self) -> &T {
            self.0.as_ref().unwrap()
        }
    }

    impl<T> DerefMut for Guard<'_, T> {
        fn deref_mut(&mut self) -> &mut T {
            self.0.as_mut().unwrap()
        }
    }

    impl Condvar {
        /// Never times out, so that a lost wake-up shows as a deadlock.
        pub(crate) fn wait_for<T>(&self, guard: &mut Guard<'_, T>, _: std::time::Duration) {
            guard.0 = self.0.wait(guard.0.take().unwrap()).ok();
        }

        pub(crate) fn notify_all(&self) {
            self.0.notify_all();
        }
    }
}
