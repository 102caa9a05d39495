//! The allocator of a policy that cuts blocks from a heap: the fast path, and what goes round it.

use super::free_lists::Heap;
use super::shared::{SharedHeap, check, is_refusal};
use super::thread_caches::{Class, ThreadCaches};
use crate::ranges::{MAX_NODES, Node, NodeId};
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use stowage_core::{Allocator, Block, Idle, LockGuard, Need, Result, Span, SpanState, StreamId};

/// Marks the tokens of the long-lived heap.
const LONG_LIVED: u32 = MAX_NODES;

/// A policy's answer to a heap in which nothing fits, and to one that holds too much.
///
/// # Safety
/// It puts in the heap only memory of the heap's supply, and marks as backed or clean only what is.
/// It gives back only what it has taken out of the heap while that was clean.
pub unsafe trait Refill: Send + Sync + 'static {
    type State: Send;
    const NAME: &str;
    /// Whether a trim frees allocations of the driver, and does not only unmap pages.
    const FREES_REGIONS: bool;

    fn heap(&self) -> &SharedHeap<Self::State>;
    /// Serves a checked request that [`SharedHeap::reuse`] has not.
    fn refill(&self, need: &Need<'_>) -> Result<Block>;
    /// As [`Allocator::trim`].
    fn trim(&self, target: u64, patience: Duration) -> Result<()>;

    /// The offsets and sizes of what has memory behind it in a range.
    fn backed_parts(_: &Self::State, free: &Node) -> Vec<(u64, u64)> {
        vec![(free.offset, free.size)]
    }
}

pub struct Pooled<P> {
    /// That of temporaries, then that of long-lived buffers, which so pin none of the first's memory.
    heaps: [P; 2],
    keeps_lifetimes_apart: bool,
    has_long_lived: AtomicBool,
    alignment: u64,
    largest: u64,
    caches: ThreadCaches,
}

impl<P: Refill> Pooled<P> {
    /// Without `keeps_lifetimes_apart`, the second heap is used only by graphs.
    pub fn new(heaps: [P; 2], keeps_lifetimes_apart: bool) -> Self {
        let supply = &heaps[0].heap().supply;
        Self {
            alignment: supply.device().info().alignment,
            largest: supply.largest_region(),
            keeps_lifetimes_apart: keeps_lifetimes_apart || supply.is_for_graphs(),
            heaps,
            has_long_lived: AtomicBool::new(false),
            caches: ThreadCaches::new(),
        }
    }

    #[inline(always)]
    fn lock(&self, long_lived: bool) -> LockGuard<'_, (Heap, P::State)> {
        let locked = &self.heaps[usize::from(long_lived)].heap().locked;
        locked.try_lock().unwrap_or_else(|| {
            self.caches.note_meeting();
            locked.lock()
        })
    }

    #[inline(always)]
    fn put(&self, block: &Block) {
        let (token, stream) = (block.token(), block.stream());
        (self.lock(token & LONG_LIVED != 0).0).put(NodeId(token & !LONG_LIVED), stream);
    }

    fn class(&self, size: u64, stream: StreamId, long_lived: bool) -> Class {
        Class {
            size: (size + self.alignment - 1) & !(self.alignment - 1),
            stream,
            long_lived,
        }
    }

    #[inline(always)]
    fn take(&self, size: u64, stream: StreamId, long_lived: bool) -> Option<Block> {
        let block = self.lock(long_lived).0.take(size, stream)?;
        Some(tagged(block, long_lived))
    }

    #[inline(never)]
    fn take_among_threads(&self, size: u64, stream: StreamId, long_lived: bool) -> Option<Block> {
        let cached = self.caches.take(self.class(size, stream, long_lived));
        (cached.map(|block| block.with_range(block.offset(), size)))
            .or_else(|| self.take(size, stream, long_lived))
    }

    #[inline(never)]
    fn put_among_threads(&self, block: Block) {
        let class = self.class(
            block.size(),
            block.stream(),
            block.token() & LONG_LIVED != 0,
        );
        self.caches.put(class, block, |block| self.put(&block));
    }

    #[cold]
    fn miss(&self, need: &Need<'_>, long_lived: bool) -> Result<Block> {
        let [own, other] = [long_lived, !long_lived].map(|index| &self.heaps[usize::from(index)]);
        let supply = &own.heap().supply;
        check(need, supply)?;
        let mut found = own.heap().reuse(need)?;
        if found.is_none() && self.caches.flush(|block| self.put(&block)) {
            found = own.heap().reuse(need)?;
        }
        if let Some(block) = found {
            return Ok(tagged(block, long_lived));
        }
        if long_lived {
            self.has_long_lived.store(true, Relaxed);
        }
        if !self.has_long_lived.load(Relaxed) {
            return own.refill(need);
        }
        // What the other kind has left idle goes before the peak rises.
        let ceiling = supply.peak_held_bytes().max(need.peak_live_bytes);
        let ceiling = ceiling.min(supply.held_bytes().saturating_add(supply.room()));
        if !(P::FREES_REGIONS && supply.device().info().free_may_wait) {
            other.trim(ceiling.saturating_sub(need.size), need.patience)?;
        }
        let mut result = own.refill(need);
        if is_refusal(&result)
            && !supply.is_for_graphs()
            && !need.may_decline
            && other.heap().look(|heap, _| heap.largest().next().is_some())
        {
            other.trim(0, need.patience)?;
            result = own.refill(need);
            // The hint gives way only to memory that cannot be given back.
            if is_refusal(&result) {
                let block = other
                    .heap()
                    .reuse(need)?
                    .map_or_else(|| other.refill(need), Ok)?;
                return Ok(tagged(block, !long_lived));
            }
        }
        result.map(|block| tagged(block, long_lived))
    }
}

/// A block that a function gets or gives lies in memory. This keeps the fast path's out of there.
#[inline(always)]
fn copied(block: Block) -> Block {
    block
        .with_range(block.offset(), block.size())
        .with_token(block.token())
}

#[inline(always)]
fn tagged(block: Block, long_lived: bool) -> Block {
    block.with_token(block.token() | (LONG_LIVED * u32::from(long_lived)))
}

// SAFETY: a heap hands out disjoint ranges, each only to a stream whose lane it is in or once it is
// clean, and a thread's cache only to the stream that freed it. The rest is `Refill`'s contract.
unsafe impl<P: Refill> Allocator for Pooled<P> {
    fn name(&self) -> &str {
        P::NAME
    }

    #[inline(always)]
    fn allocate(&self, need: &Need<'_>) -> Result<Block> {
        let long_lived = need.long_lived & self.keeps_lifetimes_apart;
        if need.size.wrapping_sub(1) < self.largest && need.alignment <= self.alignment {
            let found = match self.caches.keeps(need.size) {
                true => self
                    .take_among_threads(need.size, need.stream, long_lived)
                    .map(copied),
                false => self.take(need.size, need.stream, long_lived),
            };
            if let Some(block) = found {
                return Ok(block);
            }
        }
        self.miss(&{ *need }, long_lived).map(copied)
    }

    #[inline(always)]
    unsafe fn deallocate(&self, block: Block) -> Result<()> {
        match self.caches.keeps(block.size()) {
            true => self.put_among_threads(copied(block)),
            false => self.put(&block),
        }
        Ok(())
    }

    fn trim(&self, target: u64, patience: Duration) -> Result<()> {
        self.caches.flush(|block| self.put(&block));
        let trim = |policy: &P| {
            let trimmed = policy.trim(target, patience / 2);
            if target == 0 {
                policy
                    .heap()
                    .with(|heap, _| heap.shrink(!patience.is_zero()));
            }
            trimmed
        };
        let long_lived = self
            .has_long_lived
            .load(Relaxed)
            .then(|| trim(&self.heaps[1]));
        long_lived.unwrap_or(Ok(())).and(trim(&self.heaps[0]))
    }

    fn orders_streams(&self) -> bool {
        true
    }

    fn idle(&self) -> Idle {
        let mut idle = Idle::default();
        for block in self.caches.blocks() {
            idle.largest_range = idle.largest_range.max(block.size());
            idle.pending_bytes += block.size() * u64::from(block.stream() != StreamId::NONE);
        }
        for policy in &self.heaps {
            policy.heap().look(|heap, state| {
                idle.pending_bytes += heap.pending_bytes();
                for free in heap.largest() {
                    if free.size > idle.largest_range {
                        let sizes = P::backed_parts(state, free).into_iter().map(|part| part.1);
                        idle.largest_range = sizes.fold(idle.largest_range, u64::max);
                    }
                }
            });
        }
        idle
    }

    fn spans(&self) -> Vec<Span> {
        let state = |block: &Block| match block.stream() {
            StreamId::NONE => SpanState::Free,
            _ => SpanState::Pending,
        };
        let cached: HashMap<_, _> = (self.caches.blocks().iter())
            .map(|block| (block.token(), state(block)))
            .collect();
        let spans = |long_lived: bool| {
            let cached = |node: NodeId| {
                cached
                    .get(&(node.0 | (LONG_LIVED * u32::from(long_lived))))
                    .copied()
            };
            let heap = self.heaps[usize::from(long_lived)].heap();
            heap.look(|heap, state| heap.spans(cached, |free| P::backed_parts(state, free)))
        };
        [spans(false), spans(true)].concat()
    }
}
