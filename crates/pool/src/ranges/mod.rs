//! Best fit with splitting and coalescing, over integers alone.
//!
//! ```text
//! region 0   [ used ][ hole, lane 1 ][ hole, lane 0 ][ used ]     linked by `before` and `after`
//! region 1   [              spare, lane 1               ]
//! lane 1     holes: bin -> node -> node     spares: bin -> node   linked by `previous` and `next`
//! ```
//!
//! A free node is in one lane, and joins only neighbours of the same lane and region. One that
//! covers a whole region is a spare, indexed apart so that small requests do not break it up.
//!
//! | Call | Cost |
//! |---|---|
//! | `find`, `cut`, `carve`, `free` | O(1) |
//! | `at_least`, `move_lane` | O(nodes visited) |

mod bins;
mod prefetch;
mod table;
#[cfg(test)]
mod tests;

use bins::{Bins, LISTS, bin};
use table::Table;

/// No node. Writes to its links are harmless, which saves branches.
const NONE: u32 = 0;
/// The neighbour of the first node of a region that never becomes a spare.
const PINNED: u32 = 1;
/// The `list` of a used node. Both this and [`RECYCLED`] are in index 0, which no lane has.
const USED: u32 = 0;
const RECYCLED: u32 = 1;
/// Nodes are numbered below this, which leaves a token's top bit to the pools.
pub const MAX_NODES: u32 = 1 << 31;

/// A range. It is only ever given to the [`Ranges`] that made it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct NodeId(u32);

/// A class of free ranges. It is only ever given to the [`Ranges`] that made it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Lane(u32);

/// The holes or the spares of a lane.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shelf(u32);

#[derive(Debug, Clone, Copy, Default)]
pub struct Node {
    pub offset: u64,
    pub size: u64,
    pub region: u32,
    list: u32,
    before: u32,
    after: u32,
    previous: u32,
    next: u32,
}

pub struct Ranges {
    nodes: Table<Node>,
    bins: Bins,
    /// Unused nodes, linked by `next`.
    recycled: u32,
}

impl NodeId {
    pub const NONE: Self = Self(NONE);

    pub fn token(self) -> u32 {
        self.0
    }
}

impl Lane {
    pub fn holes(self) -> Shelf {
        Shelf(self.0)
    }

    pub fn spares(self) -> Shelf {
        Shelf(self.0 + LISTS)
    }
}

impl Node {
    pub fn end(&self) -> u64 {
        self.offset + self.size
    }

    /// The node's lane, if it is free.
    pub fn lane(&self) -> Option<Lane> {
        let index = (self.list / LISTS).checked_sub(1)?;
        Some(Lane((index / 2 * 2 + 1) * LISTS))
    }
}

impl Ranges {
    pub fn new() -> Self {
        let mut ranges = Self {
            nodes: Table::default(),
            bins: Bins::default(),
            recycled: NONE,
        };
        ranges.nodes.extend(Node::default(), 2);
        ranges.bins.add_index();
        ranges
    }

    pub fn add_lane(&mut self) -> Lane {
        let holes = self.bins.add_index();
        self.bins.add_index();
        Lane(holes)
    }

    /// Adds a region as one used node.
    pub fn add_region(&mut self, region: u32, size: u64, pinned: bool) -> NodeId {
        let id = self.new_node();
        let before = if pinned { PINNED } else { NONE };
        self.nodes[id] = Node {
            size,
            region,
            before,
            ..Node::default()
        };
        NodeId(id)
    }

    /// Removes a free node that is a whole region, and returns the region.
    pub fn remove_region(&mut self, node: NodeId) -> u32 {
        debug_assert!(self.is_whole_region(node));
        self.unlink(node.0);
        self.recycle(node.0);
        self.nodes[node.0].region
    }

    /// The node of a token, if this has one of that number.
    #[inline(always)]
    pub fn node_of(&self, token: u32) -> Option<NodeId> {
        (token < self.nodes.len()).then_some(NodeId(token))
    }

    #[inline(always)]
    pub fn get(&self, node: NodeId) -> &Node {
        &self.nodes[node.0]
    }

    pub fn before(&self, node: NodeId) -> Option<NodeId> {
        Some(self.nodes[node.0].before)
            .filter(|&id| id > PINNED)
            .map(NodeId)
    }

    pub fn after(&self, node: NodeId) -> Option<NodeId> {
        Some(self.nodes[node.0].after)
            .filter(|&id| id > PINNED)
            .map(NodeId)
    }

    pub fn is_whole_region(&self, node: NodeId) -> bool {
        self.before(node).is_none() && self.after(node).is_none()
    }

    /// Whether [`cut`](Self::cut) can run without growing the table of nodes.
    #[inline(always)]
    pub fn has_recycled_node(&self) -> bool {
        self.recycled != NONE
    }

    /// Whether there is room for more nodes, with a wide margin for calls in flight.
    pub fn has_room(&self) -> bool {
        self.has_recycled_node() || self.nodes.len() < MAX_NODES / 2
    }

    /// A node of at least `size`, within 1/32 of the smallest. It tries the head of the size's own
    /// bin, which is where a block of that size has just been freed, but not the rest of that bin.
    #[inline(always)]
    pub fn find(&self, shelf: Shelf, size: u64) -> Option<NodeId> {
        let list = shelf.0 + bin(size);
        let head = self.bins.heads[list];
        if self.nodes[head].size >= size {
            return Some(NodeId(head));
        }
        self.bins
            .above(list)
            .map(|list| NodeId(self.bins.heads[list]))
    }

    /// Every node of at least `size`, bin by bin upwards.
    pub fn at_least(&self, shelf: Shelf, size: u64) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(shelf.0 + bin(size.max(2))), |&list| {
            self.bins.above(list)
        })
        .flat_map(|list| self.list(list))
        .filter(move |&node| self.get(node).size >= size)
    }

    /// A node within 1/32 of the largest.
    pub fn near_largest(&self, shelf: Shelf) -> Option<NodeId> {
        self.bins
            .highest(shelf.0)
            .map(|list| NodeId(self.bins.heads[list]))
    }

    pub fn largest_size(&self, shelf: Shelf) -> u64 {
        let last = self
            .bins
            .highest(shelf.0)
            .into_iter()
            .flat_map(|list| self.list(list));
        last.map(|node| self.get(node).size).max().unwrap_or(0)
    }

    pub fn in_lane(&self, lane: Lane) -> impl Iterator<Item = NodeId> {
        self.at_least(lane.holes(), 0)
            .chain(self.at_least(lane.spares(), 0))
    }

    pub fn is_empty(&self, lane: Lane) -> bool {
        self.in_lane(lane).next().is_none()
    }

    /// Every node, used or free.
    pub fn all(&self) -> impl Iterator<Item = &Node> {
        self.nodes.as_slice()[2..]
            .iter()
            .filter(|node| node.list != RECYCLED)
    }

    /// Takes the first `size` bytes of a free node of `lane`. The rest stays there as a hole.
    #[inline(always)]
    pub fn cut(&mut self, lane: Lane, node: NodeId, size: u64) -> NodeId {
        let id = node.0;
        let Node {
            offset,
            size: had,
            region,
            list,
            before,
            ..
        } = self.nodes[id];
        debug_assert!(self.nodes[id].lane() == Some(lane) && size <= had);
        if had == size {
            return self.take(node);
        }
        let rest = lane.0 + bin(had - size);
        if rest != list {
            self.unlink(id);
            self.link(id, rest);
        }
        let front = self.new_node();
        let node = &mut self.nodes[front];
        (
            node.offset,
            node.size,
            node.region,
            node.list,
            node.before,
            node.after,
        ) = (offset, size, region, USED, before, id);
        self.nodes[before].after = front;
        let node = &mut self.nodes[id];
        (node.offset, node.size, node.before) = (offset + size, had - size, front);
        NodeId(front)
    }

    /// Takes the whole of a free node.
    #[inline(always)]
    pub fn take(&mut self, node: NodeId) -> NodeId {
        self.unlink(node.0);
        self.nodes[node.0].list = USED;
        node
    }

    /// Takes `size` bytes at `offset` out of a free node. What follows them keeps the node's id.
    pub fn carve(&mut self, node: NodeId, offset: u64, size: u64) -> NodeId {
        let Some(lane) = self.get(node).lane() else {
            unreachable!("only free nodes are carved")
        };
        let skip = offset - self.get(node).offset;
        let front = (skip != 0).then(|| self.cut(lane, node, skip));
        let carved = self.cut(lane, node, size);
        if let Some(front) = front {
            self.free(lane, front);
        }
        carved
    }

    /// Puts a used node in `lane`, joined with its neighbours there, and returns the joined node.
    #[inline(always)]
    pub fn free(&mut self, lane: Lane, node: NodeId) -> NodeId {
        let id = node.0;
        let Node {
            mut offset,
            mut size,
            mut before,
            after,
            ..
        } = self.nodes[id];
        debug_assert_eq!(self.nodes[id].list, USED);
        let is_hole = |node: &Node| node.list.wrapping_sub(lane.0) < LISTS;
        let list_of = |size, before: u32, after: u32| {
            lane.0 + bin(size) + if before | after == NONE { LISTS } else { 0 }
        };
        let (left, right) = (is_hole(&self.nodes[before]), is_hole(&self.nodes[after]));
        // One free neighbour grows over the rest, and often need not change its bin.
        let (kept, list) = if right {
            if left {
                let gone = before;
                (offset, size, before) = (
                    self.nodes[gone].offset,
                    size + self.nodes[gone].size,
                    self.nodes[gone].before,
                );
                self.unlink(gone);
                self.recycle(gone);
            }
            self.nodes[before].after = after;
            let kept = &mut self.nodes[after];
            (kept.offset, kept.size, kept.before) = (offset, kept.size + size, before);
            (after, list_of(kept.size, before, kept.after))
        } else if left {
            self.nodes[after].before = before;
            let kept = &mut self.nodes[before];
            (kept.size, kept.after) = (kept.size + size, after);
            (before, list_of(kept.size, kept.before, after))
        } else {
            self.link(id, list_of(size, before, after));
            return node;
        };
        self.recycle(id);
        if self.nodes[kept].list != list {
            self.unlink(kept);
            self.link(kept, list);
        }
        NodeId(kept)
    }

    /// Moves every node of one lane to another.
    pub fn move_lane(&mut self, from: Lane, to: Lane) {
        for shelf in [from.holes(), from.spares()] {
            while let Some(node) = self.near_largest(shelf) {
                self.take(node);
                self.free(to, node);
            }
        }
    }

    fn list(&self, list: u32) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(self.bins.heads[list]), |&id| Some(self.nodes[id].next))
            .take_while(|&id| id != NONE)
            .map(NodeId)
    }

    #[inline(always)]
    fn link(&mut self, id: u32, list: u32) {
        let next = std::mem::replace(&mut self.bins.heads[list], id);
        self.nodes[next].previous = id;
        let node = &mut self.nodes[id];
        (node.list, node.previous, node.next) = (list, NONE, next);
        self.bins.occupy(list);
    }

    #[inline(always)]
    fn unlink(&mut self, id: u32) {
        let Node {
            list,
            previous,
            next,
            ..
        } = self.nodes[id];
        self.nodes[next].previous = previous;
        if previous != NONE {
            self.nodes[previous].next = next;
            return;
        }
        self.bins.heads[list] = next;
        if next == NONE {
            self.bins.vacate(list);
        }
    }

    #[inline(always)]
    fn new_node(&mut self) -> u32 {
        if self.recycled == NONE {
            self.add_nodes();
        }
        let id = self.recycled;
        self.recycled = self.nodes[id].next;
        id
    }

    #[inline(always)]
    fn recycle(&mut self, id: u32) {
        let node = &mut self.nodes[id];
        (node.list, node.next) = (RECYCLED, self.recycled);
        self.recycled = id;
    }

    /// Makes sure of a recycled node.
    #[cold]
    pub fn add_nodes(&mut self) {
        if self.recycled == NONE {
            let (first, count) = (self.nodes.len(), (self.nodes.len() / 8).clamp(64, 4096));
            self.nodes.extend(Node::default(), count);
            (first..first + count).rev().for_each(|id| self.recycle(id));
        }
    }
}
