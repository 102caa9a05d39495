//! One stream's last few small frees of each exact size, not yet coalesced.
//!
//! Most of a model's requests are small and repeat, so this spares them the search, the split and
//! the coalescing. The nodes still count as used, and all are freed before the pool concludes that
//! it has no room, so they never make it grow.

use crate::ranges::NodeId;
use stowage_core::StreamId;

const LISTS: usize = 256;
/// With its size and length, a list then fills half a cache line.
const DEPTH: usize = 6;
/// The lists keep at most this share of the pool's peak. Keeping large nodes from coalescing
/// scatters the live ones, which cost 1% to 3% of the peak when it was tried.
const SHARE_OF_PEAK: u64 = 2048;
const KEPT_BYTES: [u64; 2] = [128 << 10, 1 << 30];
/// No node has more than this share of what the lists keep.
const SHARE_OF_A_NODE: u64 = 16;

#[derive(Clone, Copy)]
#[repr(align(32))]
struct List {
    size: u32,
    len: u32,
    nodes: [NodeId; DEPTH],
}

pub struct QuickLists {
    pub stream: StreamId,
    pub bytes: u64,
    most_bytes: u64,
    largest: u64,
    lists: [List; LISTS],
}

impl QuickLists {
    pub const EMPTY: Self = Self {
        stream: StreamId::NONE,
        bytes: 0,
        most_bytes: KEPT_BYTES[0],
        largest: KEPT_BYTES[0] / SHARE_OF_A_NODE,
        lists: [List {
            size: 0,
            len: 0,
            nodes: [NodeId(0); DEPTH],
        }; LISTS],
    };

    pub fn scale_to(&mut self, peak_live: u64) {
        self.most_bytes = (peak_live / SHARE_OF_PEAK).clamp(KEPT_BYTES[0], KEPT_BYTES[1]);
        self.largest = self.most_bytes / SHARE_OF_A_NODE;
    }

    /// Multiplying by 2^32 over the golden ratio spreads the aligned sizes.
    #[inline(always)]
    fn list(&mut self, size: u64) -> Option<&mut List> {
        let index = (size as u32).wrapping_mul(0x9E37_79B9) >> (u32::BITS - LISTS.ilog2());
        (size <= self.largest).then(|| &mut self.lists[index as usize])
    }

    #[inline(always)]
    pub fn pop(&mut self, size: u64, stream: StreamId) -> Option<NodeId> {
        let own_stream = self.stream;
        let list = self
            .list(size)
            .filter(|list| list.size == size as u32 && own_stream == stream)?;
        let node = *list.nodes.get(list.len.wrapping_sub(1) as usize)?;
        list.len -= 1;
        self.bytes -= size;
        Some(node)
    }

    /// Keeps a node, or declines.
    #[inline(always)]
    pub fn push(&mut self, size: u64, stream: StreamId, node: NodeId) -> Option<()> {
        let is_own = self.stream == stream || self.bytes == 0;
        let list = self
            .list(size)
            .filter(|list| is_own && (list.size == size as u32 || list.len == 0))?;
        *list.nodes.get_mut(list.len as usize)? = node;
        (list.size, list.len) = (size as u32, list.len + 1);
        (self.stream, self.bytes) = (stream, self.bytes + size);
        Some(())
    }

    /// Whether it is time to drain them, since sizes that never come again have piled up.
    #[inline(always)]
    pub fn are_full(&self) -> bool {
        self.bytes > self.most_bytes
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        (self.lists.iter()).flat_map(|list| list.nodes.into_iter().take(list.len as usize))
    }

    pub fn drain(&mut self, mut free: impl FnMut(NodeId)) {
        if std::mem::take(&mut self.bytes) != 0 {
            for list in self.lists.iter_mut().filter(|list| list.len != 0) {
                let len = std::mem::take(&mut list.len) as usize;
                list.nodes.into_iter().take(len).for_each(&mut free);
            }
        }
    }
}
