//! Frees on their way into a table too large for the processor's caches.
//!
//! A free reads its node, then that node's neighbours, then theirs: three misses, one after the
//! other. Here it takes a step at each of the next frees instead, prefetching for the step after.

use crate::ranges::{NodeId, Ranges};

/// The nodes at which a table outgrows a typical second-level cache.
pub const WORTHWHILE_NODES: u32 = 1 << 14;

/// Used nodes, newest first, or [`NodeId::NONE`].
pub struct Pipeline([NodeId; 6]);

impl Pipeline {
    pub fn new() -> Self {
        Self([NodeId::NONE; 6])
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.0[0] == NodeId::NONE
    }

    /// Adds a node, and returns the one whose turn it is to be freed.
    #[inline(always)]
    pub fn push(&mut self, ranges: &Ranges, node: NodeId) -> Option<NodeId> {
        let [a, b, c, d, e, oldest] = self.0;
        self.0 = [node, a, b, c, d, e];
        ranges.prefetch(node);
        ranges.prefetch_neighbours(b);
        ranges.prefetch_neighbours_lists(d);
        (oldest != NodeId::NONE).then_some(oldest)
    }

    pub fn drain(&mut self) -> impl Iterator<Item = NodeId> + use<> {
        std::mem::replace(self, Self::new())
            .0
            .into_iter()
            .take_while(|&node| node != NodeId::NONE)
    }
}
