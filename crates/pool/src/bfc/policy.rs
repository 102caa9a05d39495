//! What the `bfc` pool does when no range fits, and when it holds too much.

use super::rules::{EAGER_REQUESTS, Rules, Trades};
use crate::arena::{Arena, Effort, Heap, MakeRoom, Refill, SharedHeap, decline};
use crate::ranges::{NodeId, Spares};
use std::sync::Arc;
use std::time::Duration;
use stowage_core::{Block, Need, Result, Supply};

pub struct Bfc {
    heap: SharedHeap<Trades>,
    is_preallocated: bool,
}

impl Bfc {
    pub fn new(supply: Supply) -> Self {
        Self {
            heap: SharedHeap::new(supply, Spares::WholeRegions, Trades::default()),
            is_preallocated: false,
        }
    }

    pub fn preallocating(supply: Supply, preallocate: u64) -> Result<Self> {
        let mut bfc = Self::new(supply.clone());
        bfc.is_preallocated = preallocate > 0;
        let mut left = preallocate;
        // Rounded down, so that preallocating the whole limit is allowed.
        while let Some(size) = largest_within(&supply, left.min(supply.largest_region())) {
            let region = supply.acquire(size)?;
            left = left.saturating_sub(region.size());
            bfc.heap.with(|heap, _| {
                let node = heap.add_region(region, true);
                heap.put_clean(node, u64::MAX);
            });
        }
        Ok(bfc)
    }

    /// Where a free may wait for the device, there are no spares: an empty region is one more
    /// hole, and only a trim releases it.
    fn may_trade(&self) -> bool {
        !self.heap.supply.device().info().free_may_wait
    }
}

fn has_spares(heap: &Heap) -> bool {
    heap.all_lanes()
        .any(|lane| !heap.ranges.is_empty(lane.spares()))
}

/// The largest region that takes at most `bytes` from the driver.
fn largest_within(supply: &Supply, bytes: u64) -> Option<u64> {
    let rounded_down = |power: u32| bytes >> power << power;
    (0..u64::BITS)
        .map(rounded_down)
        .find(|&size| size != 0 && supply.round_size(size) <= bytes)
}

// SAFETY: regions come from the supply and are backed throughout, and only clean ones are released.
unsafe impl Refill for Bfc {
    fn arena(&self) -> &Arc<Arena> {
        &self.heap.arena
    }

    fn reuse(&self, need: &Need<'_>) -> Result<Option<Block>> {
        self.heap.reuse(need)
    }

    fn refill(&self, need: &Need<'_>, make_room: MakeRoom<'_>) -> Result<Block> {
        let (shared, supply) = (&self.heap, &self.heap.supply);
        let exact = shared.region_size_for(need)?;
        let may_trade = self.may_trade();
        // An engine's streams keep their memory until it runs out, as under its own allocator.
        // Their buffers would otherwise pin each other's regions, which cannot be traded.
        let shares_early = may_trade || !supply.device().tracks_all_work();
        let (rules, could_wait) = shared.with(|heap, trades| {
            let rules = Rules::new(need.peak_live_bytes, supply.limit(), trades);
            heap.spare_excess = rules.spare_excess;
            heap.eager_requests = if shares_early { EAGER_REQUESTS } else { 0 };
            heap.keeps_streams_apart = !shares_early;
            let is_shared = heap.lanes.others_have_ranges(&heap.ranges, need.stream);
            (rules, has_spares(heap) || is_shared && shares_early)
        });
        let size = match need.exact {
            true => exact,
            false => rules.region_size(exact).min(supply.largest_region()),
        };
        // Spares go back only to keep the peak from rising, so a steady workload keeps them all.
        let ceiling = supply.peak_held_bytes().max(rules.allowance);
        let too_much = |held| held + size > ceiling || supply.round_size(size) > supply.room();
        if could_wait && too_much(supply.held_bytes()) {
            shared.settle_for(need);
        }
        if let Some(block) = shared.with(|heap, _| heap.reuse(need, Effort::Usual)) {
            return Ok(block);
        }
        let held = supply.held_bytes();
        if need.may_decline && too_much(held) {
            return Err(decline());
        }
        shared.release_spares(too_much)?;
        if too_much(supply.held_bytes()) {
            make_room(size)?;
        }
        let has_traded = supply.held_bytes() < held;
        let region = shared.acquire(size, exact);
        shared.with(|heap, trades| {
            trades.count += u64::from(has_traded);
            let found = region.map(|region| {
                let node = heap.add_region(region, !may_trade);
                let spare = heap.put_clean(node, u64::MAX);
                heap.cut(spare, need)
            });
            let block = match found {
                Ok(Some(block)) => block,
                Ok(None) => unreachable!("a new region is backed"),
                Err(error) => {
                    heap.lanes.gather(&mut heap.ranges, need.stream);
                    heap.reuse(need, Effort::LastResort).ok_or(error)?
                }
            };
            heap.lanes.gather_if_alone(&mut heap.ranges, need.stream);
            Ok(block)
        })
    }

    fn trim(&self, target: u64, patience: Duration) -> Result<()> {
        let shared = &self.heap;
        let keeps_regions = self.is_preallocated || !self.may_trade();
        let release = || {
            let released = shared.release_spares(|held| held > target);
            let too_much = |held| keeps_regions && held > target;
            released.and(shared.release_regions(too_much, |heap| {
                let is_whole = |&node: &NodeId| heap.ranges.get(node).is_whole_region();
                heap.ranges.in_lane(heap.lanes.clean()).find(is_whole)
            }))
        };
        let released = release();
        let could_gain = shared.with(|heap, trades| {
            if target == 0 {
                *trades = Trades::default();
            }
            heap.lanes.is_divided || has_spares(heap)
        });
        if shared.supply.held_bytes() <= target || !(could_gain || target == 0 || keeps_regions) {
            return released;
        }
        shared.settle(patience);
        released.and(release())
    }
}
