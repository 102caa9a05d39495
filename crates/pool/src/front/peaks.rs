//! The peaks of a pool's live bytes, over all its arenas.
//!
//! The room between what is live and the peak is shared out among the arenas as ceilings, so one
//! below its ceiling knows that it sets no new peak. One that passes it adds everything up, and
//! shares the room out again.

use crate::arena::Counts;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use stowage_core::Lock;

#[derive(Default)]
pub(super) struct Peaks {
    pub ever: AtomicU64,
    pub since_trim: AtomicU64,
    /// Since the idle timer's last look.
    pub since_timer: AtomicU64,
    /// Since offloaded weights last asked for what the pool does not need.
    pub since_asked: AtomicU64,
    /// The peak that the pool's memory was taken for, less what it has given those weights since.
    pub provided_for: AtomicU64,
    /// The peak since the last [`restart`](Self::restart), which the ceilings add up to.
    recent: Lock<u64>,
}

/// The counters of each arena of a pool.
pub(super) trait AllCounts<'a>: Iterator<Item = &'a Counts> + Clone {}
impl<'a, T: Iterator<Item = &'a Counts> + Clone> AllCounts<'a> for T {}

impl Peaks {
    /// Raises the peaks to what is live, after `own` has passed its ceiling. Arenas are read one
    /// after another, so a sum above what is `held` has counted a buffer and its successor.
    pub fn note<'a>(&self, all: impl AllCounts<'a>, own: &Counts, held: u64) {
        let recent = &mut *self.recent.lock();
        let live: u64 = all.clone().map(Counts::live_bytes).sum();
        *recent = live.min(held).max(*recent);
        for peak in [
            &self.ever,
            &self.since_trim,
            &self.since_timer,
            &self.since_asked,
        ] {
            peak.store(peak.load(Relaxed).max(*recent), Relaxed);
        }
        // The arena that has run out gets half of the room, and the rest is shared equally.
        let (room, arenas) = (recent.saturating_sub(live), all.clone().count());
        let each = room / 2 / arenas as u64;
        for counts in all.take(arenas) {
            let share = match std::ptr::eq(own, counts) {
                true => room - each * (arenas as u64 - 1),
                false => each,
            };
            counts.ceiling.store(counts.live_bytes() + share, Relaxed);
        }
    }

    /// Starts the recent peak again from what is live, and `other` with it. Returns what that was.
    pub fn restart<'a>(&self, all: impl AllCounts<'a>, other: &AtomicU64) -> u64 {
        let (recent, mut live) = (&mut *self.recent.lock(), 0);
        for counts in all {
            let own = counts.live_bytes();
            counts.ceiling.store(own, Relaxed);
            live += own;
        }
        *recent = live;
        other.swap(live, Relaxed)
    }
}
