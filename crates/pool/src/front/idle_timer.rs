//! Gives back what a pool has not needed for a while, from the background thread.

use super::shared::Shared;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use stowage_core::internal::{Client, background};

/// A busy pool keeps this share beyond its recent peak, since no policy packs perfectly.
const MARGIN: u64 = 8;
/// A shorter period would only keep a processor busy.
const SHORTEST_PERIOD: Duration = Duration::from_millis(1);

/// Starts the pool's timer, unless it has one. The timer ends with the pool.
pub(super) fn start(pool: &Arc<Shared>, period: Duration) {
    if pool.has_idle_timeout.swap(true, Relaxed) {
        return;
    }
    let (pool, period) = (Arc::downgrade(pool), period.max(SHORTEST_PERIOD));
    let (mut allocations, mut idle_pages) = (0, [0; 2]);
    background::run(period, move || {
        let pool = pool.upgrade()?;
        if pool.account().core().connection.is_cut_off() {
            return None;
        }
        let peak = pool
            .peaks
            .restart(pool.all_counts(), &pool.peaks.since_timer);
        let now = pool.activity().allocations;
        let is_busy = std::mem::replace(&mut allocations, now) != now;
        let target = peak + peak / MARGIN * u64::from(is_busy);
        let _turn = pool.timer_trim.lock();
        if pool.supply.held_bytes() > target {
            pool.log_failure(pool.trim(target, SHORTEST_PERIOD));
        }
        // Pages that are spare or stored at one look may have become so just now, but not at two.
        let stored = pool.account().stored_bytes();
        let growables = pool.growables_if_any();
        let spare = growables.map_or(0, |memory| {
            (memory.ledger().held()).saturating_sub(memory.activity().live_bytes)
        });
        let [was_stored, was_spare] = std::mem::replace(&mut idle_pages, [stored, spare]);
        if let Some(memory) = growables {
            let target = memory.ledger().held().saturating_sub(spare.min(was_spare));
            pool.log_failure(memory.trim(target, SHORTEST_PERIOD));
        }
        if stored.min(was_stored) != 0 {
            pool.log_failure(pool.supply.device().empty_page_store());
        }
        Some(period)
    });
}
