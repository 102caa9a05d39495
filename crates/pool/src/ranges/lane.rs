//! Finding, cutting and freeing within one lane. Each takes constant time.

use super::bins::{BINS, Bins, LANE_BINS, bin};
use super::node::{KEEPER, Lane, NONE, Node, NodeId, RECYCLED, Readiness, USED};

/// The parts of the table that such a step needs. Borrowed apart, they stay in registers.
pub struct LaneMut<'a> {
    pub(super) nodes: &'a mut [Node],
    pub(super) bins: &'a mut Bins,
    pub(super) recycled: &'a mut u32,
    pub(super) lane: Lane,
    pub(super) start_mask: u32,
}

/// A node of at least `size` in the list that starts at the bin `first`, within 1/32 of the smallest.
/// It tries the head of the size's own bin, which is where a block of that size has just been freed,
/// but not the rest of that bin.
#[inline(always)]
pub(super) fn find(nodes: &[Node], bins: &Bins, first: u32, size: u64) -> Option<NodeId> {
    let own = first + bin(size);
    let head = bins.head(own);
    if nodes[head as usize].size >= size {
        return Some(NodeId(head));
    }
    bins.above(own).map(|bin| NodeId(bins.head(bin)))
}

/// Makes a used node of the first `size` bytes of a larger one, without touching any list.
#[inline(always)]
pub(super) fn split(nodes: &mut [Node], recycled: &mut u32, node: NodeId, size: u64) -> NodeId {
    let (front, rest) = (*recycled, &mut nodes[node.0 as usize]);
    let (offset, region, before) = (rest.offset, rest.region, rest.before);
    (rest.offset, rest.size, rest.before) = (offset + size, rest.size - size, front);
    let new = &mut nodes[front as usize];
    *recycled = new.next;
    (new.offset, new.size, new.region) = (offset, size, region);
    (new.bin, new.before, new.after) = (USED, before, node.0);
    nodes[before as usize].after = front;
    NodeId(front)
}

/// Puts a node on the list of unused ones.
#[inline(always)]
pub(super) fn recycle(nodes: &mut [Node], recycled: &mut u32, id: u32) {
    let node = &mut nodes[id as usize];
    (node.bin, node.next) = (RECYCLED, std::mem::replace(recycled, id));
}

impl LaneMut<'_> {
    #[inline(always)]
    pub fn get(&self, node: NodeId) -> &Node {
        self.at(node.0)
    }

    /// Whether [`cut`](Self::cut) can run without growing the table.
    #[inline(always)]
    pub fn has_unused_node(&self) -> bool {
        *self.recycled != NONE
    }

    /// A hole that fits, or else a spare that is at most `spare_excess` too large.
    #[inline(always)]
    pub fn best_fit(&self, size: u64, spare_excess: u64) -> Option<NodeId> {
        find(self.nodes, self.bins, 0, size).or_else(|| {
            find(self.nodes, self.bins, BINS, size)
                .filter(|&spare| self.get(spare).size - size <= spare_excess)
        })
    }

    /// Takes the first `size` bytes of a free node. The rest stays free, and keeps the node's id.
    /// The table has an unused node.
    #[inline(always)]
    pub fn cut(&mut self, node: NodeId, size: u64) -> NodeId {
        let free = *self.get(node);
        debug_assert!(free.lane().is_some() && size <= free.size);
        if free.size == size {
            return self.take(node);
        }
        let rest = self.bin_of(free.size - size, KEEPER, free.after);
        if rest != free.bin {
            self.unlink(node.0);
            self.link(node.0, rest);
        }
        split(self.nodes, self.recycled, node, size)
    }

    /// Takes the whole of a free node.
    #[inline(always)]
    pub fn take(&mut self, node: NodeId) -> NodeId {
        self.unlink(node.0);
        self.at_mut(node.0).bin = USED;
        node
    }

    /// Puts a used node in the lane, coalesced with its neighbours there, and returns the result.
    #[inline(always)]
    pub fn free(&mut self, node: NodeId, mut readiness: Readiness) -> NodeId {
        let Node {
            mut offset,
            mut size,
            mut before,
            mut after,
            ..
        } = *self.get(node);
        debug_assert_eq!(self.get(node).bin, USED);
        let first_bin = self.lane.0;
        let is_in_lane = |node: &Node| node.bin.wrapping_sub(first_bin) < LANE_BINS;
        // A free neighbour grows over the rest, and often need not change its bin.
        let (mut kept, left, right) = (node.0, self.at(before), after);
        if is_in_lane(left) {
            kept = before;
            (offset, size, before) = (left.offset, size + left.size, left.before);
            readiness = readiness.joined(left.readiness);
            self.recycle(node.0);
        }
        if is_in_lane(self.at(right)) {
            if kept != node.0 {
                self.unlink(kept);
            }
            self.recycle(kept);
            kept = right;
            let right = self.at(right);
            (size, after) = (size + right.size, right.after);
            readiness = readiness.joined(right.readiness);
            self.at_mut(before).after = kept;
        } else {
            self.at_mut(after).before = kept;
        }
        let bin = self.bin_of(size, before, after);
        let joined = self.at_mut(kept);
        (joined.offset, joined.size, joined.readiness) = (offset, size, readiness);
        (joined.before, joined.after) = (before, after);
        if joined.bin != bin {
            if kept != node.0 {
                self.unlink(kept);
            }
            self.link(kept, bin);
        }
        NodeId(kept)
    }

    #[inline(always)]
    fn at(&self, id: u32) -> &Node {
        &self.nodes[id as usize]
    }

    #[inline(always)]
    fn at_mut(&mut self, id: u32) -> &mut Node {
        &mut self.nodes[id as usize]
    }

    #[inline(always)]
    fn bin_of(&self, size: u64, before: u32, after: u32) -> u32 {
        let is_spare = before & self.start_mask | after == NONE;
        self.lane.0 + bin(size) + if is_spare { BINS } else { 0 }
    }

    #[inline(always)]
    fn link(&mut self, id: u32, bin: u32) {
        let next = self.bins.push(bin, id);
        self.at_mut(next).previous = id;
        let node = self.at_mut(id);
        (node.bin, node.previous, node.next) = (bin, NONE, next);
    }

    #[inline(always)]
    fn unlink(&mut self, id: u32) {
        let &Node {
            bin,
            previous,
            next,
            ..
        } = self.at(id);
        self.at_mut(next).previous = previous;
        match previous {
            NONE => self.bins.pop(bin, next),
            _ => self.at_mut(previous).next = next,
        }
    }

    #[inline(always)]
    fn recycle(&mut self, id: u32) {
        recycle(self.nodes, self.recycled, id);
    }
}
