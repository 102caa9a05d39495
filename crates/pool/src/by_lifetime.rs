//! Keeps long-lived buffers in memory of their own, so that they pin none of the temporaries'.

use crate::ranges::MAX_NODES;
use std::time::Duration;
use stowage_core::warm::WarmPath;
use stowage_core::{Allocator, Block, ErrorKind, Idle, Need, Result, Span};

/// Marks the tokens of `lasting`. The warm path declines them, as it has no such node.
const LASTING: u32 = MAX_NODES;

/// Two allocators of one kind, on one supply.
pub struct ByLifetime<A> {
    pub brief: A,
    pub lasting: A,
}

impl<A: Allocator> ByLifetime<A> {
    fn allocate_in(&self, lasting: bool, need: &Need<'_>) -> Result<Block> {
        match lasting {
            true => self
                .lasting
                .allocate(need)
                .map(|block| block.with_token(block.token() | LASTING)),
            false => self.brief.allocate(need),
        }
    }
}

// SAFETY: each block goes back to the allocator that it came from.
unsafe impl<A: Allocator> Allocator for ByLifetime<A> {
    fn name(&self) -> &str {
        self.brief.name()
    }

    fn allocate(&self, need: &Need<'_>) -> Result<Block> {
        let is_full = |result: &Result<Block>| {
            result
                .as_ref()
                .is_err_and(|error| error.kind() == ErrorKind::OutOfMemory)
        };
        let other = if need.long_lived {
            &self.brief
        } else {
            &self.lasting
        };
        let result = self.allocate_in(need.long_lived, need);
        if !is_full(&result) || other.idle().largest_range < need.size {
            return result;
        }
        // The hint gives way only to memory that cannot be given back.
        other.trim(0, need.patience)?;
        let result = self.allocate_in(need.long_lived, need);
        if is_full(&result) {
            self.allocate_in(!need.long_lived, need)
        } else {
            result
        }
    }

    unsafe fn deallocate(&self, block: Block) -> Result<()> {
        let owner = if block.token() & LASTING == 0 {
            &self.brief
        } else {
            &self.lasting
        };
        // SAFETY: the caller's promise, with the token that the owner gave.
        unsafe { owner.deallocate(block.with_token(block.token() & !LASTING)) }
    }

    fn trim(&self, target: u64, patience: Duration) -> Result<()> {
        self.lasting
            .trim(target, patience / 2)
            .and(self.brief.trim(target, patience / 2))
    }

    fn orders_streams(&self) -> bool {
        self.brief.orders_streams()
    }

    fn idle(&self) -> Idle {
        let (mut idle, lasting) = (self.brief.idle(), self.lasting.idle());
        idle.largest_range = idle.largest_range.max(lasting.largest_range);
        idle.pending_bytes += lasting.pending_bytes;
        idle
    }

    fn spans(&self) -> Vec<Span> {
        [self.brief.spans(), self.lasting.spans()].concat()
    }

    fn warm_path(&self) -> Option<WarmPath> {
        self.brief.warm_path()
    }
}
