//! One stream's last few small frees of each exact size, not yet coalesced.
//!
//! Most of a model's requests are small and repeat, so this spares them the search, the split and
//! the coalescing. The nodes still count as used, and all are freed before the pool concludes that
//! it has no room, so they never make it grow.

use crate::ranges::NodeId;
use stowage_core::StreamId;

/// The host's alignment, and so the finest step between sizes that matters.
const STEP: u64 = 64;
/// Up to 4 KiB. Keeping larger nodes from coalescing was measured to cost memory.
const SIZES: usize = 64;
/// With its length, a list then fills 16 bytes.
const DEPTH: usize = 3;

#[derive(Clone, Copy)]
struct Stack {
    len: u32,
    nodes: [NodeId; DEPTH],
}

pub struct QuickLists {
    pub stream: StreamId,
    pub bytes: u64,
    stacks: [Stack; SIZES],
}

impl QuickLists {
    pub const EMPTY: Self = Self {
        stream: StreamId::NONE,
        bytes: 0,
        stacks: [Stack {
            len: 0,
            nodes: [NodeId(0); DEPTH],
        }; SIZES],
    };

    #[inline(always)]
    fn stack(&mut self, size: u64) -> Option<&mut Stack> {
        // A size that is no multiple of the step gets high bits, and so no list.
        let index = size.rotate_right(STEP.ilog2()).wrapping_sub(1);
        self.stacks.get_mut(usize::try_from(index).ok()?)
    }

    #[inline(always)]
    pub fn pop(&mut self, size: u64, stream: StreamId) -> Option<NodeId> {
        let is_own = self.stream == stream;
        let stack = self.stack(size).filter(|_| is_own)?;
        let node = *stack.nodes.get(stack.len.wrapping_sub(1) as usize)?;
        stack.len -= 1;
        self.bytes -= size;
        Some(node)
    }

    /// Keeps a node, or declines.
    #[inline(always)]
    pub fn push(&mut self, size: u64, stream: StreamId, node: NodeId) -> Option<()> {
        let is_own = self.stream == stream || self.bytes == 0;
        let stack = self.stack(size).filter(|_| is_own)?;
        *stack.nodes.get_mut(stack.len as usize)? = node;
        stack.len += 1;
        (self.stream, self.bytes) = (stream, self.bytes + size);
        Some(())
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        (self.stacks.iter()).flat_map(|stack| stack.nodes.into_iter().take(stack.len as usize))
    }

    pub fn drain(&mut self, mut free: impl FnMut(NodeId)) {
        for (stack, steps) in self.stacks.iter_mut().zip(1..) {
            if self.bytes == 0 {
                return;
            }
            let len = std::mem::take(&mut stack.len);
            self.bytes -= u64::from(len) * steps * STEP;
            stack
                .nodes
                .into_iter()
                .take(len as usize)
                .for_each(&mut free);
        }
    }
}
