//! Hints that bring nodes into the cache before they are needed.

use super::{NodeId, Ranges};

impl Ranges {
    pub fn node_count(&self) -> u32 {
        self.nodes.len()
    }

    #[inline(always)]
    pub fn prefetch(&self, node: NodeId) {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            let start = std::ptr::from_ref(self.get(node)).cast::<i8>();
            // A node may lie across two cache lines.
            for byte in [start, start.wrapping_add(size_of::<super::Node>() - 1)] {
                // SAFETY: every x86-64 has the instruction, and it only hints.
                unsafe { _mm_prefetch::<_MM_HINT_T0>(byte) };
            }
        }
        let _ = node;
    }

    #[inline(always)]
    pub fn prefetch_neighbours(&self, node: NodeId) {
        self.prefetch(NodeId(self.get(node).before));
        self.prefetch(NodeId(self.get(node).after));
    }

    /// Prefetches what joining a node with its neighbours will write to.
    #[inline(always)]
    pub fn prefetch_neighbours_lists(&self, node: NodeId) {
        let (before, after) = (
            &self.nodes[self.get(node).before],
            &self.nodes[self.get(node).after],
        );
        for id in [
            before.previous,
            before.next,
            before.before,
            after.previous,
            after.next,
        ] {
            self.prefetch(NodeId(id));
        }
    }
}
