//! A region for each buffer, given back as soon as its stream has finished with it.

use crate::arena::{Heap, SharedHeap, check};
use crate::ranges::{NodeId, Spares};
use std::time::Duration;
use stowage_core::{Allocator, Block, Idle, Need, Region, Result, Span, Supply};

/// The bytes of the regions that are handed out, and of what was asked of them.
#[derive(Default)]
pub struct InUse {
    regions: u64,
    blocks: u64,
}

pub struct Direct {
    pub heap: SharedHeap<InUse>,
    /// The most that it keeps idle. It is zero unless this is part of a free list.
    max_cached: u64,
}

impl Direct {
    pub fn new(supply: Supply, max_cached: u64) -> Self {
        Self {
            heap: SharedHeap::new(supply, Spares::WholeRegions, InUse::default()),
            max_cached,
        }
    }

    /// Takes the smallest idle region that fits and that the stream may use, if it has at most
    /// `most` bytes.
    pub fn reuse(&self, need: &Need<'_>, most: u64) -> Option<Block> {
        if need.long_lived && self.heap.supply.is_for_graphs() {
            return None;
        }
        self.heap.with(|heap, in_use| {
            let spare = heap
                .candidates(need, crate::arena::Effort::LastResort)
                .next()?;
            let range = *heap.ranges.get(spare);
            if range.size > most {
                return None;
            }
            heap.note_reuse(
                need.stream,
                range.size * u64::from(!heap.is_clean(&range, 0)),
            );
            heap.ranges.take(spare);
            in_use.hand_out(heap, spare, need)
        })
    }

    /// Takes a region of `size` bytes, or else of `exact`, or else an idle one of at most `most`.
    pub fn take_new(&self, need: &Need<'_>, [exact, size, most]: [u64; 3]) -> Result<Block> {
        self.keep_bound()?;
        let hand_out = |region: Region| {
            let block = Block::new(&region, region.padding(0, need.alignment), need.size, 0);
            self.heap.with(|heap, in_use| {
                let node = heap.add_region(region, false);
                in_use.hand_out(heap, node, need).unwrap_or(block)
            })
        };
        // What the stream itself has freed needs no fence.
        (self.heap.acquire(size, exact).map(hand_out))
            .or_else(|error| self.reuse(need, most).ok_or(error))
    }

    fn keep_bound(&self) -> Result<()> {
        let in_use = self.heap.look(|_, in_use| in_use.regions);
        self.trim(in_use.saturating_add(self.max_cached), Duration::ZERO)
    }
}

impl InUse {
    fn hand_out(&mut self, heap: &Heap, node: NodeId, need: &Need<'_>) -> Option<Block> {
        self.regions += heap.ranges.get(node).size;
        self.blocks += need.size;
        heap.block(node, heap.padding(node, need.alignment), need.size)
    }
}

/// The largest region that may serve a request which needs one of `exact` bytes. What a live buffer
/// wastes is so bounded by its size.
pub fn largest_serving(supply: &Supply, exact: u64) -> u64 {
    supply.round_size(2 * exact)
}

// SAFETY: each block has a region to itself. That is reused only from the stream's own lanes or the
// clean one, and released only when it is clean.
unsafe impl Allocator for Direct {
    fn name(&self) -> &str {
        "direct"
    }

    fn allocate(&self, need: &Need<'_>) -> Result<Block> {
        check(need, &self.heap.supply)?;
        let exact = self.heap.region_size_for(need)?;
        let most = largest_serving(&self.heap.supply, exact);
        // During a capture nothing goes back to the driver, so new regions would only pile up.
        let kept = (!self.heap.supply.may_release()).then(|| self.reuse(need, most));
        (kept.flatten()).map_or_else(|| self.take_new(need, [exact, exact, most]), Ok)
    }

    unsafe fn deallocate(&self, block: Block) -> Result<()> {
        self.heap.with(|heap, in_use| {
            let node = NodeId(block.token());
            in_use.regions -= heap.ranges.get(node).size;
            in_use.blocks = in_use.blocks.saturating_sub(block.size());
            heap.put_dirty(node, block.stream());
        });
        self.keep_bound()
    }

    fn trim(&self, target: u64, patience: Duration) -> Result<()> {
        let release = || self.heap.release_spares(|held| held > target);
        let released = release();
        self.heap.sweep_retired_streams();
        if self.heap.supply.held_bytes() <= target {
            return released;
        }
        self.heap.settle(patience);
        released.and(release())
    }

    fn orders_streams(&self) -> bool {
        true
    }

    fn idle(&self) -> Idle {
        self.heap.look(|heap, in_use| {
            let mut idle = Idle::default();
            idle.largest_range = heap.largest().map(|free| free.size).max().unwrap_or(0);
            idle.pending_bytes = heap.pending_bytes();
            idle.padding_bytes = in_use.regions.saturating_sub(in_use.blocks);
            idle
        })
    }

    fn spans(&self) -> Vec<Span> {
        (self.heap).look(|heap, _| heap.spans(|free| vec![(free.offset, free.size)]))
    }
}
