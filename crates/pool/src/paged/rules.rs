//! How much to map, in what pieces, and when to take idle pages instead of new ones.

use std::time::Duration;
use stowage_core::{Need, Paging, Supply};

const MIB: u64 = 1 << 20;
/// A device whose calls are quicker than this is mapped page by page, as any page can then move.
const CHEAP_CALL: Duration = Duration::from_micros(50);
/// After this many allocations with no new peak, a byte moved earns a whole byte of credit.
const FULL_RATE_AFTER: f64 = (1 << 18) as f64;

/// The figures for one miss.
pub struct Rules {
    /// What the ends of a gap are rounded to.
    pub page: u64,
    /// The largest piece to map.
    pub piece: u64,
    /// The last gap is stretched to this, where there is space, to save later calls.
    pub stretch: u64,
    /// How much more the pool may hold before it turns to its idle pieces.
    pub allowance: u64,
    /// The part of the allowance that needs no credit.
    below_ceiling: u64,
    /// How much more the limits allow.
    pub room: u64,
    pub may_release: bool,
}

/// Moving pages earns credit to hold more instead, so that a steady workload stops calling the
/// driver. The longer the peak of live bytes has stood, the surer it is that a move will recur,
/// and the more it earns.
#[derive(Clone, Copy, Default)]
pub struct Slack {
    credit: u64,
    peak_live: u64,
    allocations_at_peak: u64,
}

impl Rules {
    pub fn new(paging: Paging, supply: &Supply, need: &Need<'_>, slack: Slack) -> Self {
        let (peak_live, limit, room) = (
            need.peak_live_bytes,
            supply.limit().unwrap_or(u64::MAX),
            supply.room(),
        );
        let page = match need.exact {
            true => paging.page_size,
            false => (1 << (limit / 64).max(1).ilog2())
                .min(paging.preferred_page_size)
                .max(paging.page_size),
        };
        let whole_pages = |bytes: u64| (bytes.min(1024 * MIB) / page * page).max(page);
        let cheap_calls = paging.call_cost < CHEAP_CALL;
        // One live byte pins a whole piece, so pieces shrink as the limit comes near.
        let piece = (peak_live / 32)
            .max(8 * MIB)
            .min(limit.saturating_sub(peak_live) / 16);
        let piece = if cheap_calls {
            paging.preferred_page_size
        } else {
            whole_pages(piece)
        };
        let stretch = if cheap_calls || need.exact {
            page
        } else {
            whole_pages((peak_live / 64).min(piece))
        };
        let ceiling = supply.peak_held_bytes().max(peak_live + peak_live / 100);
        let below_ceiling = ceiling.saturating_sub(supply.held_bytes());
        let allowance = if need.exact {
            0
        } else {
            (below_ceiling + slack.credit).min(room)
        };
        Self {
            page,
            piece,
            stretch,
            allowance,
            below_ceiling,
            room,
            may_release: supply.may_release(),
        }
    }
}

impl Slack {
    /// Notes a miss that gave up pieces of these sizes and mapped `mapped` bytes.
    pub fn note(
        &mut self,
        rules: &Rules,
        need: &Need<'_>,
        given_up: impl Iterator<Item = u64>,
        mapped: u64,
    ) {
        if need.peak_live_bytes > self.peak_live + self.peak_live / 64 {
            *self = Self {
                credit: 0,
                peak_live: need.peak_live_bytes,
                allocations_at_peak: need.allocations,
            };
        }
        let moved: u64 = given_up.sum();
        let spent = mapped.saturating_sub(moved + rules.below_ceiling);
        let steady = need.allocations.saturating_sub(self.allocations_at_peak) as f64;
        let rate = (steady / FULL_RATE_AFTER).min(1.0);
        self.credit =
            (self.credit.saturating_sub(spent) + (moved as f64 * rate) as u64).min(self.peak_live);
    }
}
