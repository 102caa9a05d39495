//! Wakes requests that wait for memory.

use crate::sync::{AtomicU64, AtomicUsize, Condvar, Mutex};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

/// Counts what could let a failed request succeed: a free, a release, a passed fence.
#[derive(Default)]
pub(crate) struct Progress {
    events: AtomicU64,
    sleepers: AtomicUsize,
    bed: Mutex<()>,
    alarm: Condvar,
}

impl Progress {
    pub fn events(&self) -> u64 {
        self.events.load(SeqCst)
    }

    pub fn note(&self) {
        self.events.fetch_add(1, SeqCst);
        fence();
        if self.sleepers.load(SeqCst) != 0 {
            drop(self.bed.lock());
            self.alarm.notify_all();
        }
    }

    /// Sleeps for up to `timeout`, unless the count has moved on from `seen`.
    pub fn wait(&self, seen: u64, timeout: Duration) {
        let mut bed = self.bed.lock();
        self.sleepers.fetch_add(1, SeqCst);
        fence();
        if self.events() == seen {
            self.alarm.wait_for(&mut bed, timeout);
        }
        self.sleepers.fetch_sub(1, SeqCst);
    }
}

/// `loom` gives sequentially consistent accesses their full strength only beside a fence.
fn fence() {
    #[cfg(loom)]
    loom::sync::atomic::fence(SeqCst);
}
