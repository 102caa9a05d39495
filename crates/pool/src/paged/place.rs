//! Picks where a block goes when the range that fits it best has no memory behind it.

use super::plan::{Blocked, Plan, Planner};
use super::rules::is_large;
use crate::arena::Effort;
use crate::ranges::NodeId;
use stowage_core::Need;

pub struct Place {
    pub free: NodeId,
    /// The block's start and end in that range.
    pub block: (u64, u64),
    pub plan: Plan,
}

/// It is the best fit, with two exceptions. A large request goes where it needs no driver call, if
/// the best fit would take pieces from elsewhere. And when memory is short, any request goes where
/// it takes the least.
///
/// An alias with unfinished work is an error, unless it `may_skip` those. It never waits for one.
pub fn place(
    mut planner: Planner<'_>,
    need: &Need<'_>,
    may_skip: bool,
) -> Result<Option<Place>, Blocked> {
    let (heap, terms) = (planner.heap, planner.terms);
    let effort = if terms.is_tight {
        Effort::LastResort
    } else {
        Effort::Usual
    };
    let cost = |plan: &Plan| {
        if terms.is_tight {
            plan.growth()
        } else {
            plan.calls_driver().into()
        }
    };
    let mut best: Option<Place> = None;
    for free in heap.candidates(need, effort) {
        let Some(place) = first_place_in(&mut planner, free, need, may_skip)? else {
            continue;
        };
        let only_grows = place.plan.donors.is_empty() && place.plan.growth() <= terms.growth;
        let is_settled = best.is_none()
            && !terms.is_tight
            && (only_grows || !is_large(need.size, need.peak_live_bytes));
        if is_settled || cost(&place.plan) == 0 {
            return Ok(Some(place));
        }
        if best
            .as_ref()
            .is_none_or(|best| cost(&place.plan) < cost(&best.plan))
        {
            best = Some(place);
            // With memory to spare, only a place that needs no call at all can beat this one.
            planner.terms.may_call_driver = terms.is_tight;
        }
    }
    Ok(best)
}

fn first_place_in(
    planner: &mut Planner<'_>,
    free: NodeId,
    need: &Need<'_>,
    may_skip: bool,
) -> Result<Option<Place>, Blocked> {
    let heap = planner.heap;
    let (range, size) = (heap.ranges.get(free), heap.rounded(need.size));
    let mut from = range.offset;
    loop {
        let start = from + heap.padding_at(range.region, from, need.alignment);
        let block = (start, start + size);
        if block.1 > range.end() {
            return Ok(None);
        }
        match planner.plan(range, block.0, block.1) {
            Ok(plan) => return Ok(plan.map(|plan| Place { free, block, plan })),
            Err(Blocked(end)) if may_skip => from = end,
            Err(blocked) => return Err(blocked),
        }
    }
}
