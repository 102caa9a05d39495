//! A region for each buffer, cached whole for the next request of about its size.

use crate::arena::check;
use crate::direct::{Direct, largest_serving};
use std::time::Duration;
use stowage_core::{Allocator, Block, Idle, Need, Result, Span, Supply};

/// New regions come in this many sizes to each power of two, so that a size which keeps growing
/// calls the driver a few times for each doubling, and wastes at most an eighth.
const SIZE_CLASSES: u64 = 8;

pub struct FreeList(Direct);

impl FreeList {
    pub fn new(supply: Supply, max_cached: u64) -> Self {
        Self(Direct::new(supply, max_cached))
    }
}

fn size_class(size: u64) -> u64 {
    size.next_multiple_of(((1 << size.ilog2()) / SIZE_CLASSES).max(1))
}

// SAFETY: every block is one of the `Direct` inside.
unsafe impl Allocator for FreeList {
    fn name(&self) -> &str {
        "free-list"
    }

    fn allocate(&self, need: &Need<'_>) -> Result<Block> {
        let (heap, supply) = (&self.0.heap, &self.0.heap.supply);
        check(need, supply)?;
        let exact = heap.region_size_for(need)?;
        let is_tight = need.exact || need.long_lived || size_class(exact) > supply.room() / 2;
        let size = if is_tight {
            exact
        } else {
            size_class(exact).min(supply.largest_region())
        };
        let most = largest_serving(supply, exact);
        let reuse = || {
            self.0.reuse(
                need,
                if need.long_lived {
                    supply.round_size(exact)
                } else {
                    most
                },
            )
        };
        let settle_and_reuse = || {
            (heap.look(|heap, _| heap.pending_bytes()) != 0).then(|| heap.settle_for(need))?;
            reuse()
        };
        if let Some(block) = reuse().or_else(settle_and_reuse) {
            return Ok(block);
        }
        // The new buffer replaces one that was too small. Replacing one that was too large would
        // make a steady workload exchange the two for ever.
        let mut may_replace = !supply.device().info().free_may_wait;
        heap.release_spares_below(exact, |_| std::mem::take(&mut may_replace))?;
        heap.release_spares(|_| supply.round_size(size) > supply.room())?;
        self.0.take_new(need, [exact, size, most])
    }

    unsafe fn deallocate(&self, block: Block) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.0.deallocate(block) }
    }

    fn trim(&self, target: u64, patience: Duration) -> Result<()> {
        self.0.trim(target, patience)
    }

    fn orders_streams(&self) -> bool {
        true
    }

    fn idle(&self) -> Idle {
        self.0.idle()
    }

    fn spans(&self) -> Vec<Span> {
        self.0.spans()
    }
}
