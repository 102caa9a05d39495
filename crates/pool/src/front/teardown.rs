//! Keeps a pool alive for its buffers with no count of references, and ends it after the last.
//!
//! When the last handle goes, each arena that still has buffers is given a reference to the pool's
//! [`Teardown`]. It lets go of that with its last buffer.

use super::shared::Shared;
use std::sync::Arc;
use std::time::Duration;
use stowage_core::internal::{Client, Coverage, background, sum_by_name, wait_until};

/// How long a drop waits for streams, before it leaves the waiting to the background thread.
const WAIT_FOR_STREAMS: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(20);
const PATIENCE_OF_A_LOOK: Duration = Duration::from_millis(1);

/// Shared by a pool's handles, and so dropped with the last.
pub(super) struct Handles(pub Arc<Shared>);

struct Teardown(Arc<Shared>);

impl Drop for Handles {
    fn drop(&mut self) {
        let (pool, teardown) = (&self.0, Arc::new(Teardown(self.0.clone())));
        for arena in pool.all_arenas() {
            let contents = &mut *arena.contents.lock();
            contents.keep_alive = arena.counts.has_buffers().then(|| teardown.clone() as _);
        }
        if Arc::strong_count(&teardown) > 1 && !pool.graph_hold.is_held() {
            warn_of_live_buffers(pool);
        }
    }
}

impl Drop for Teardown {
    fn drop(&mut self) {
        let (pool, account) = (self.0.clone(), self.0.account());
        // A graph's memory waits for every stream, and one may be blocked until the caller goes on.
        let patience = if account.is_for_graphs {
            LOOK_EVERY
        } else {
            WAIT_FOR_STREAMS
        };
        let mut is_drained = false;
        wait_until(patience, || {
            is_drained = drain(&pool);
            is_drained || !account.core().gate.is_open() || background::is_this_thread()
        });
        if !is_drained {
            background::run(Duration::ZERO, move || {
                (!drain(&pool)).then_some(LOOK_EVERY)
            });
        }
    }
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
    pool.log_failure(pool.allocator().trim(0, PATIENCE_OF_A_LOOK));
    pool.log_failure(pool.supply.device().empty_page_store());
    pool.allocator().idle().pending_bytes == 0 || pool.supply.held_bytes() == 0
}

fn warn_of_live_buffers(pool: &Shared) {
    let (activity, holders) = (pool.activity(), pool.holders(Coverage::Largest));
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
