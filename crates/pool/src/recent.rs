//! The last few small frees of each exact size, not yet joined with their neighbours.
//!
//! Most of a model's requests are small and repeat, so this spares them the search, the split and
//! the join. The nodes still count as used, and all are freed before the pool concludes that it
//! has no room, so they never make it grow.

use crate::ranges::NodeId;

/// The host's alignment, and so the finest step between sizes that matters.
const STEP: u64 = 64;
/// Up to 4 KiB. Keeping larger nodes from joining was measured to cost memory.
const SIZES: usize = 64;
const DEPTH: usize = 3;

#[derive(Clone, Copy)]
struct Stack {
    len: u32,
    nodes: [NodeId; DEPTH],
}

pub struct Recent {
    count: u32,
    stacks: [Stack; SIZES],
}

impl Recent {
    pub fn new() -> Self {
        Self {
            stacks: [Stack {
                len: 0,
                nodes: [NodeId::NONE; DEPTH],
            }; SIZES],
            count: 0,
        }
    }

    #[inline(always)]
    fn stack(&mut self, size: u64) -> Option<&mut Stack> {
        // A size that is no multiple of the step gets high bits, and so no stack.
        self.stacks
            .get_mut(usize::try_from(size.rotate_right(STEP.ilog2()).wrapping_sub(1)).ok()?)
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    #[inline(always)]
    pub fn pop(&mut self, size: u64) -> Option<NodeId> {
        let stack = self.stack(size)?;
        let node = *stack.nodes.get(stack.len.wrapping_sub(1) as usize)?;
        stack.len -= 1;
        self.count -= 1;
        Some(node)
    }

    /// Keeps a node, or declines.
    #[inline(always)]
    pub fn push(&mut self, size: u64, node: NodeId) -> Option<()> {
        let stack = self.stack(size)?;
        *stack.nodes.get_mut(stack.len as usize)? = node;
        stack.len += 1;
        self.count += 1;
        Some(())
    }

    pub fn drain(&mut self, mut free: impl FnMut(NodeId)) {
        for stack in self.stacks.iter_mut() {
            if self.count == 0 {
                return;
            }
            self.count -= stack.len;
            stack.nodes[..std::mem::take(&mut stack.len) as usize]
                .iter()
                .copied()
                .for_each(&mut free);
        }
    }
}
