//! Keeps a pool alive for its buffers with no shared count, and ends it after the last.
//!
//! A pool starts with one extra `Arc` count, its pin. When the last handle goes, the pool is marked
//! orphaned, and whoever then finds as many ended frees as allocations tears it down and drops the
//! pin. Every free that sees the mark looks. One that does not has already left the allocator, so
//! the handle's drop, which enters the allocator after setting the mark, sees that it has begun,
//! and looks when it has ended. With an allocator that has no lock, the worst outcome is a leak.

use super::counters::Counts;
use super::shared::Shared;
use crate::device::{Coverage, sum_by_name};
use crate::sync::{Backoff, background, fence};
use std::sync::Arc;
use std::sync::atomic::Ordering::{AcqRel, Relaxed, SeqCst};
use std::time::{Duration, Instant};

/// How long a drop waits for streams, and for other threads' frees, before it leaves the waiting
/// to the background thread.
const WAIT_FOR_STREAMS: Duration = Duration::from_secs(10);
const WAIT_FOR_FREES: Duration = Duration::from_millis(if cfg!(loom) { u64::MAX } else { 100 });
const LOOK_EVERY: Duration = Duration::from_millis(20);
const PATIENCE_OF_A_LOOK: Duration = Duration::from_millis(1);

/// Shared by a pool's handles, and so dropped with the last.
pub(super) struct Handles(Arc<Shared>);

impl Handles {
    pub fn new(pool: &Arc<Shared>) -> Self {
        let _pin = Arc::into_raw(pool.clone());
        Self(pool.clone())
    }
}

impl Drop for Handles {
    fn drop(&mut self) {
        let pool = &self.0;
        pool.is_orphaned.store(true, Relaxed);
        fence(SeqCst);
        pool.allocator.idle();
        let (frees_have_ended, start) = (pool.counters.watch_frees(), Instant::now());
        Backoff::until(|| frees_have_ended(&pool.counters) || start.elapsed() > WAIT_FOR_FREES);
        if !frees_have_ended(&pool.counters) {
            in_background(pool.clone(), move |pool| {
                let have_ended = frees_have_ended(&pool.counters);
                if have_ended {
                    tear_down_if_unused(pool);
                }
                have_ended
            });
        } else if !tear_down_if_unused(pool) && !pool.graph_hold.is_held() {
            warn_of_live_buffers(pool);
        }
    }
}

/// Ends a free, and the pool with it if that was its last use.
///
/// # Safety
/// `pool` is from `Arc::as_ptr`, and `counts` are the calling thread's there, with a free begun.
#[inline(always)]
pub(super) unsafe fn end_free(pool: *const Shared, counts: *const Counts) {
    // SAFETY: the free keeps the pool alive until it has ended.
    unsafe {
        match (*pool).is_orphaned.load(Relaxed) {
            false => Counts::end_free(counts),
            true => end_free_of_orphan(pool, counts),
        }
    }
}

#[cold]
unsafe fn end_free_of_orphan(pool: *const Shared, counts: *const Counts) {
    // SAFETY: the free keeps the pool alive until it has ended, and the new count does after.
    let pool = unsafe {
        Arc::increment_strong_count(pool);
        Counts::end_free(counts);
        Arc::from_raw(pool)
    };
    tear_down_if_unused(&pool);
}

/// For an orphaned pool. It says whether no buffer is left.
fn tear_down_if_unused(pool: &Arc<Shared>) -> bool {
    fence(SeqCst);
    let activity = pool.counters.activity();
    if activity.allocations != activity.frees || pool.is_torn_down.swap(true, AcqRel) {
        return activity.allocations == activity.frees;
    }
    // SAFETY: this is the count that `Handles::new` leaked, and the swap lets one caller here.
    let pin = unsafe { Arc::from_raw(Arc::as_ptr(pool)) };
    let (start, mut backoff) = (Instant::now(), Backoff::new());
    while !drain(pool) {
        // A graph's memory waits for every stream, and one may be blocked until the caller goes on.
        let is_for_graphs = pool.account().is_for_graphs;
        let patience = if is_for_graphs {
            LOOK_EVERY
        } else {
            WAIT_FOR_STREAMS
        };
        let may_wait = pool.account().device.0.gate.is_open() && !background::is_this_thread();
        if start.elapsed() > patience || !may_wait {
            in_background(pin, |pool| drain(pool));
            break;
        }
        backoff.sleep();
    }
    true
}

/// Gives back what it can, and says whether no stream can touch the rest.
fn drain(pool: &Shared) -> bool {
    pool.log_failure(pool.collect(PATIENCE_OF_A_LOOK));
    let is_held = !pool
        .graph_hold
        .has_ended(pool.account(), PATIENCE_OF_A_LOOK);
    let growables = pool.growables_if_any();
    let has_dropped = growables.is_some_and(|memory| {
        memory.collect(PATIENCE_OF_A_LOOK);
        memory.has_dropped_buffers()
    });
    if is_held || has_dropped || pool.deferred.bytes() != 0 || !pool.supply.may_release() {
        return false;
    }
    pool.log_failure(pool.allocator.trim(0, PATIENCE_OF_A_LOOK));
    pool.log_failure(pool.supply.device().empty_page_store());
    pool.allocator.idle().pending_bytes == 0 || pool.supply.held_bytes() == 0
}

/// Calls `step` again and again on the background thread, until it returns true.
fn in_background(pool: Arc<Shared>, step: impl Fn(&Arc<Shared>) -> bool + Send + 'static) {
    background::run(Duration::ZERO, move || (!step(&pool)).then_some(LOOK_EVERY));
}

fn warn_of_live_buffers(pool: &Shared) {
    let (activity, holders) = (
        pool.counters.activity(),
        pool.names.holders(Coverage::Largest),
    );
    let largest: Vec<_> = sum_by_name(holders)
        .iter()
        .take(5)
        .map(ToString::to_string)
        .collect();
    tracing::warn!(
        device = %pool.supply.device().info(),
        buffers = activity.allocations - activity.frees,
        bytes = activity.live_bytes,
        largest = largest.join(", "),
        "buffers are still live at their pool's shutdown; its memory is kept until they are freed"
    );
}
