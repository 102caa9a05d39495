//! Which arena a request goes to. An arena's number is that of its group plus its class.

use crate::ranges::{MAX_NODES, NodeId};
use once_cell::race::OnceNonZeroUsize;
use std::num::NonZeroUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};

pub const CLASSES: usize = 4;
/// The groups. The first two combine, and those of threads are from `THREADS` up.
pub const LONG_LIVED: usize = CLASSES;
pub const UNMAPPED: usize = 2 * CLASSES;
const THREADS: usize = 4 * CLASSES;
pub const MOST_ARENAS: usize = (u32::MAX / MAX_NODES) as usize + 1;
/// More threads than this share routes.
const ROUTES: usize = 64;
/// A thread moves on when the loser of its group's locks has changed this often. Once is no pattern.
const MEETINGS: usize = 4;

pub struct Routes {
    /// A request of at most this size is small.
    largest_small: AtomicU64,
    /// Those of a large request and of a small one.
    classes: [AtomicU8; 2],
    /// Zero where long-lived buffers belong in the memory that was set aside for all.
    long_lived_group: usize,
    has_moved_a_thread: AtomicBool,
    /// By thread: the group of its temporaries.
    groups: [AtomicU8; ROUTES],
    /// By group: the thread that last found a lock held, and how often that has been another one.
    meetings: [(AtomicUsize, AtomicUsize); MOST_ARENAS / CLASSES],
}

/// The number of a block's arena, and its node there.
#[inline(always)]
pub fn parts_of(token: u32) -> (usize, NodeId) {
    ((token / MAX_NODES) as usize, NodeId(token % MAX_NODES))
}

#[inline(always)]
pub fn token_of(arena: usize, node: NodeId) -> u32 {
    arena as u32 * MAX_NODES + node.0
}

pub fn group_of(arena: usize) -> usize {
    arena / CLASSES * CLASSES
}

pub fn is_unmapped(arena: usize) -> bool {
    (UNMAPPED..THREADS).contains(&arena)
}

#[inline]
fn thread_number() -> usize {
    static THREADS_SEEN: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static NUMBER: usize = THREADS_SEEN.fetch_add(1, Relaxed) + 1);
    NUMBER.with(|&number| number)
}

impl Routes {
    pub fn new(keeps_lifetimes_apart: bool) -> Self {
        Self {
            largest_small: 0.into(),
            classes: Default::default(),
            long_lived_group: LONG_LIVED * usize::from(keeps_lifetimes_apart),
            has_moved_a_thread: false.into(),
            groups: [const { AtomicU8::new(0) }; ROUTES],
            meetings: Default::default(),
        }
    }

    /// The number of the arena for a request that takes mapped memory too.
    #[inline(always)]
    pub fn of(&self, size: u64, long_lived: bool) -> usize {
        let group = match long_lived {
            true => self.long_lived_group,
            false if self.has_moved_a_thread.load(Relaxed) => {
                self.groups[thread_number() % ROUTES].load(Relaxed).into()
            }
            false => 0,
        };
        let is_small = size <= self.largest_small.load(Relaxed);
        group + usize::from(self.classes[usize::from(is_small)].load(Relaxed))
    }

    /// Every thread reads these with every request, so they are written only when they change.
    pub fn set_classes(&self, large: usize, small: usize, largest_small: u64) {
        for (class, new) in self.classes.iter().zip([large, small]) {
            _ = class.fetch_update(Relaxed, Relaxed, |old| {
                (old != new as u8).then_some(new as u8)
            });
        }
        _ = (self.largest_small).fetch_update(Relaxed, Relaxed, |old| {
            (old != largest_small).then_some(largest_small)
        });
    }

    /// A request has found its arena's lock held. If other threads' requests do so too, this thread
    /// moves on to the next group, of which there is one for each processor.
    pub fn note_contention(&self, arena: usize) {
        static PROCESSORS: OnceNonZeroUsize = OnceNonZeroUsize::new();
        let ((last_loser, count), thread) = (&self.meetings[arena / CLASSES], thread_number());
        if (LONG_LIVED..THREADS).contains(&arena)
            || last_loser.swap(thread, Relaxed) == thread
            || !(count.fetch_add(1, Relaxed) + 1).is_multiple_of(MEETINGS)
        {
            return;
        }
        let processors = || std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
        let end = THREADS + CLASSES * (PROCESSORS.get_or_init(processors).get() - 1);
        let next = (group_of(arena) + CLASSES).max(THREADS);
        let next = if next < end.min(MOST_ARENAS) { next } else { 0 };
        self.groups[thread % ROUTES].store(next as u8, Relaxed);
        self.has_moved_a_thread.store(true, Relaxed);
    }

    /// Sends all threads back to the first group.
    pub fn gather_threads(&self) {
        if self.has_moved_a_thread.swap(false, Relaxed) {
            self.groups.iter().for_each(|group| group.store(0, Relaxed));
        }
    }
}
