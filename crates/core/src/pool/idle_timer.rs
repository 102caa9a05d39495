//! Gives back what a pool has not needed for a while, from the background thread.

use super::shared::Shared;
use crate::device::Tenant;
use crate::sync::background;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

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
    let mut allocations = 0;
    background::run(period, move || {
        let pool = pool.upgrade()?;
        if pool.account().device.0.connection.is_cut_off() {
            return None;
        }
        let peak = pool.tally.take_recent_peak();
        let now = pool.tally.activity().allocations;
        let is_busy = std::mem::replace(&mut allocations, now) != now;
        let target = peak + peak / MARGIN * u64::from(is_busy);
        if pool.supply.held_bytes() > target {
            let _turn = pool.timer_trim.lock();
            pool.log_failure(pool.trim(target, SHORTEST_PERIOD));
        }
        Some(period)
    });
}
