//! Counts a pool's live buffers, with no lock and no shared cache line.
//!
//! Each thread counts its own calls. The room between what is live and the peak is shared out
//! among them as ceilings, so a thread below its ceiling knows that it sets no new peak. One that
//! passes its ceiling adds everything up, and shares the room out again.

use crate::device::Activity;
use crate::sync::{AtomicU64, Lock, PerThread, Thread};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

#[derive(Default)]
pub(super) struct Counters {
    counts: PerThread<Counts>,
    peak: AtomicU64,
    peak_since_trim: AtomicU64,
    /// The peak since [`take_recent_peak`](Self::take_recent_peak), which the ceilings add up to.
    recent_peak: Lock<u64>,
}

/// One thread's. Its bytes are negative when it has freed other threads' buffers.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Counts {
    live_bytes: AtomicU64,
    ceiling: AtomicU64,
    allocations: AtomicU64,
    frees_begun: AtomicU64,
    frees_ended: AtomicU64,
}

/// Adds to a counter that only the calling thread writes.
#[inline(always)]
fn add(counter: &AtomicU64, amount: u64) {
    counter.store(counter.load(Relaxed).wrapping_add(amount), Release);
}

impl Counts {
    #[inline(always)]
    pub fn has_room(&self, size: u64) -> bool {
        let room = (self.ceiling.load(Relaxed)).wrapping_sub(self.live_bytes.load(Relaxed));
        room as i64 >= size as i64
    }

    pub fn allocations(&self) -> u64 {
        self.allocations.load(Relaxed)
    }

    #[inline(always)]
    pub fn allocate(&self, size: u64) {
        add(&self.live_bytes, size);
        add(&self.allocations, 1);
    }

    #[inline(always)]
    pub fn begin_free(&self, size: u64) {
        add(&self.live_bytes, size.wrapping_neg());
        add(&self.frees_begun, 1);
    }

    /// # Safety
    /// `this` is the calling thread's, and has a free under way. Another thread may tear the pool
    /// down as soon as that has ended, which is why this is no reference.
    #[inline(always)]
    pub unsafe fn end_free(this: *const Self) {
        // SAFETY: the free keeps the pool alive until the store.
        let ended = unsafe { &(*this).frees_ended };
        ended.store(ended.load(Relaxed) + 1, Release);
    }
}

impl Counters {
    #[inline(always)]
    pub fn own(&self) -> Option<&Counts> {
        self.counts.own()
    }

    pub fn of(&self, thread: Thread) -> &Counts {
        self.counts.of(thread)
    }

    #[inline(always)]
    pub fn peak(&self) -> u64 {
        self.peak.load(Relaxed)
    }

    #[inline(always)]
    pub fn peak_since_trim(&self) -> u64 {
        self.peak_since_trim.load(Relaxed)
    }

    #[inline]
    pub fn live_bytes(&self) -> u64 {
        (self.sum(|counts| &counts.live_bytes) as i64).max(0) as u64
    }

    pub fn activity(&self) -> Activity {
        // Frees first, so that each one's allocation is counted too.
        let frees = self.sum(|counts| &counts.frees_ended);
        Activity {
            live_bytes: self.live_bytes(),
            allocations: self.sum(|counts| &counts.allocations),
            frees,
        }
    }

    /// Returns a function that says whether the frees that are under way now have ended.
    pub fn watch_frees(&self) -> impl Fn(&Self) -> bool + use<> {
        let address = |counts: &Counts| std::ptr::from_ref(counts).addr();
        let begun: Vec<_> = (self.counts.iter())
            .map(|counts| (address(counts), counts.frees_begun.load(Acquire)))
            .collect();
        move |counters| {
            counters.counts.iter().all(|counts| {
                let ended = counts.frees_ended.load(Acquire);
                !(begun.iter()).any(|&(at, begun)| at == address(counts) && ended < begun)
            })
        }
    }

    /// Raises the peaks to what is live, after `own` has passed its ceiling. Threads are read one
    /// after another, so a sum above what is `held` has counted a buffer and its successor.
    pub fn note_peak(&self, own: &Counts, held: u64) {
        let recent = &mut *self.recent_peak.lock();
        let live = self.live_bytes();
        *recent = live.min(held).max(*recent);
        self.peak.fetch_max(*recent, Relaxed);
        self.peak_since_trim.fetch_max(*recent, Relaxed);
        self.share(recent.saturating_sub(live), Some(own));
    }

    pub fn take_recent_peak(&self) -> u64 {
        let recent = &mut *self.recent_peak.lock();
        self.share(0, None);
        std::mem::replace(recent, self.live_bytes())
    }

    pub fn reset_peak(&self) {
        self.restart(&self.peak);
    }

    pub fn note_trim(&self) {
        self.restart(&self.peak_since_trim);
    }

    fn restart(&self, peak: &AtomicU64) {
        let recent = &mut *self.recent_peak.lock();
        self.share(0, None);
        *recent = self.live_bytes();
        peak.store(*recent, Relaxed);
    }

    /// The thread that has run out gets half of the room, and the rest is shared equally.
    fn share(&self, room: u64, favoured: Option<&Counts>) {
        let threads = self.counts.iter().count().max(1) as u64;
        let each = room / 2 / threads;
        for counts in self.counts.iter().take(threads as usize) {
            let share = match favoured.is_some_and(|own| std::ptr::eq(own, counts)) {
                true => room - each * (threads - 1),
                false => each,
            };
            let ceiling = counts.live_bytes.load(Relaxed).wrapping_add(share);
            counts.ceiling.store(ceiling, Relaxed);
        }
    }

    #[inline]
    fn sum(&self, counter: impl Fn(&Counts) -> &AtomicU64) -> u64 {
        (self.counts.iter()).fold(0, |sum, counts| {
            sum.wrapping_add(counter(counts).load(Acquire))
        })
    }
}
