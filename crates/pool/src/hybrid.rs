//! A pool with a `bfc` pool on the side, for the requests that do not suit it.
//!
//! Where images cannot lie over mapped pages, `paged` sends textures there. Where regions cannot be
//! traded, `bfc` sends small requests there.

use crate::bfc::{Bfc, SMALL_REQUEST};
use crate::heap::{Pooled, Refill, is_refusal};
use crate::paged::Paged;
use crate::ranges::MAX_NODES;
use std::time::Duration;
use stowage_core::{Allocator, Block, Idle, Need, Result, Span, Supply};

/// Marks the tokens of the side pool. A pool's own tokens lie below it.
const SIDE: u32 = 2 * MAX_NODES;

pub struct Hybrid<P> {
    main: Pooled<P>,
    side: Pooled<Bfc>,
}

impl Hybrid<Paged> {
    pub fn with_textures_apart(supply: Supply) -> Result<Self> {
        Ok(Self {
            main: Paged::allocator(supply.clone())?,
            side: Bfc::allocator(supply, 0)?,
        })
    }
}

impl Hybrid<Bfc> {
    pub fn with_small_requests_apart(supply: Supply) -> Result<Self> {
        Ok(Self {
            main: Bfc::allocator(supply.clone(), 0)?,
            side: Bfc::allocator(supply, 0)?,
        })
    }
}

impl<P: Refill> Hybrid<P> {
    #[inline(always)]
    fn allocate_on_the_side(&self, need: &Need<'_>) -> Result<Block> {
        let block = self.side.allocate(need)?;
        Ok(block.with_token(block.token() | SIDE))
    }

    #[inline(always)]
    fn allocate_small(&self, need: &Need<'_>) -> Result<Block> {
        // With no peak to scale with, the side pool's regions are the smallest.
        let mut small = *need;
        small.peak_live_bytes = 0;
        let found = self.allocate_on_the_side(&small);
        // Pinning a large region is the last resort, after a trim.
        match need.exact && is_refusal(&found) {
            true => self.allocate_cold(need, false),
            false => found,
        }
    }

    #[cold]
    fn allocate_cold(&self, need: &Need<'_>, on_the_side: bool) -> Result<Block> {
        match on_the_side {
            true => self.allocate_on_the_side(need),
            false => self.main.allocate(need),
        }
    }
}

// SAFETY: each block is one of the two pools', and goes back to that one.
unsafe impl<P: Refill> Allocator for Hybrid<P> {
    fn name(&self) -> &str {
        self.main.name()
    }

    #[inline(always)]
    fn allocate(&self, need: &Need<'_>) -> Result<Block> {
        if P::FREES_REGIONS {
            return match need.size <= SMALL_REQUEST {
                true => self.allocate_small(need),
                false => self.main.allocate(need),
            };
        }
        if !need.for_textures {
            let found = self.main.allocate(need);
            if !is_refusal(&found) || need.may_decline {
                return found;
            }
        }
        self.allocate_cold(need, true)
    }

    #[inline(always)]
    unsafe fn deallocate(&self, block: Block) -> Result<()> {
        // SAFETY: the caller's promise, and the token says whose the block is.
        unsafe {
            match block.token() & SIDE {
                0 => self.main.deallocate(block),
                _ => (self.side).deallocate(block.with_token(block.token() & !SIDE)),
            }
        }
    }

    fn trim(&self, target: u64, patience: Duration) -> Result<()> {
        let trimmed = self.side.trim(target, patience / 2);
        trimmed.and(self.main.trim(target, patience / 2))
    }

    fn orders_streams(&self) -> bool {
        true
    }

    fn idle(&self) -> Idle {
        let (mut idle, side) = (self.main.idle(), self.side.idle());
        idle.largest_range = idle.largest_range.max(side.largest_range);
        idle.pending_bytes += side.pending_bytes;
        idle
    }

    fn spans(&self) -> Vec<Span> {
        [self.main.spans(), self.side.spans()].concat()
    }
}
