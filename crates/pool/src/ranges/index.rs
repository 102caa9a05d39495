//! The table of ranges, and their free lists. Finding, cutting and freeing take constant time.

use super::bins::{BINS, Bins, bin};
use super::node::{LANE_BINS, Lane, List, NONE, Node, NodeId, RECYCLED, Readiness, USED};

/// Nodes are numbered below this, which leaves a token's top bits for the number of an arena.
pub const MAX_NODES: u32 = 1 << 27;
/// The node before the first of a region that never becomes a spare.
const KEEPER: u32 = 1;
const FIRST_NODE: usize = 2;

/// Which free ranges are spares.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Spares {
    WholeRegions,
    EndsOfRegions,
}

pub struct Ranges {
    nodes: Vec<Node>,
    /// Two for each lane.
    lists: Vec<Bins>,
    /// Unused nodes, linked by `next`.
    recycled: u32,
    /// All ones if a spare must start its region.
    start_mask: u32,
    /// The nodes that have become or grown as free ranges, since they were last taken.
    changed: Vec<NodeId>,
}

impl Ranges {
    pub fn new(spares: Spares) -> Self {
        Self {
            nodes: vec![Node::default(); FIRST_NODE],
            lists: Vec::new(),
            recycled: NONE,
            start_mask: if spares == Spares::WholeRegions {
                u32::MAX
            } else {
                0
            },
            changed: Vec::new(),
        }
    }

    pub fn add_lane(&mut self) -> Lane {
        self.lists.extend([Bins::EMPTY; 2]);
        Lane(self.lists.len() as u32 * BINS)
    }

    /// Adds a region as one used node. One that is `kept` never becomes a spare.
    pub fn add_region(&mut self, region: u32, size: u64, kept: bool) -> NodeId {
        let id = self.new_node();
        let node = self.at_mut(id);
        (node.offset, node.size, node.region, node.bin) = (0, size, region, USED);
        (node.before, node.after) = (if kept { KEEPER } else { NONE }, NONE);
        NodeId(id)
    }

    /// Removes a free node that is a whole region, and returns the region.
    pub fn remove_region(&mut self, node: NodeId) -> u32 {
        debug_assert!(self.get(node).is_whole_region());
        self.unlink(node.0);
        self.recycle(node.0);
        self.get(node).region
    }

    #[inline(always)]
    pub fn get(&self, node: NodeId) -> &Node {
        self.at(node.0)
    }

    /// A node that may have been used, or may have ceased to exist, since its id was noted.
    pub fn get_if_free(&self, node: NodeId) -> Option<&Node> {
        (self.nodes.get(node.0 as usize)).filter(|node| node.lane().is_some())
    }

    /// The next node of the region. After the last comes one that is never free.
    pub fn after(&self, node: NodeId) -> NodeId {
        NodeId(self.get(node).after)
    }

    #[inline(always)]
    pub fn replace_label(&mut self, node: NodeId, label: u32) -> u32 {
        std::mem::replace(&mut self.at_mut(node.0).label, label)
    }

    pub fn set_backed_to(&mut self, node: NodeId, offset: u64) {
        self.at_mut(node.0).readiness.backed_to = offset;
    }

    /// Whether [`cut`](Self::cut) can run without growing the table.
    #[inline(always)]
    pub fn has_unused_node(&self) -> bool {
        self.recycled != NONE
    }

    /// Whether there is room for more nodes, with a wide margin for calls in flight.
    pub fn has_room(&self) -> bool {
        self.has_unused_node() || self.nodes.len() < MAX_NODES as usize / 2
    }

    #[inline(always)]
    pub fn is_empty(&self, list: List) -> bool {
        self.bins(list.0).is_empty()
    }

    /// A node of at least `size`, within 1/32 of the smallest. It tries the head of the size's own
    /// bin, which is where a block of that size has just been freed, but not the rest of that bin.
    #[inline(always)]
    pub fn find(&self, list: List, size: u64) -> Option<NodeId> {
        let (bins, own) = (self.bins(list.0), bin(size));
        let head = bins.head(own);
        if self.at(head).size >= size {
            return Some(NodeId(head));
        }
        bins.above(own).map(|bin| NodeId(bins.head(bin)))
    }

    /// Nodes of at least `size`, bin by bin upwards. It looks at the first `depth` of each bin.
    pub fn at_least(&self, list: List, size: u64, depth: usize) -> impl Iterator<Item = NodeId> {
        let bins = self.bins(list.0);
        std::iter::successors(Some(bin(size.max(2))), |&bin| bins.above(bin))
            .flat_map(move |bin| self.chain(bins.head(bin)).take(depth))
            .filter(move |&node| self.get(node).size >= size)
    }

    /// Every node, bin by bin downwards.
    pub fn largest_first(&self, list: List) -> impl Iterator<Item = NodeId> {
        self.down_from(list, BINS)
    }

    /// The same, of the nodes that are smaller than `size`.
    pub fn largest_below(&self, list: List, size: u64) -> impl Iterator<Item = NodeId> {
        (self.down_from(list, bin(size.clamp(2, 1 << 53)) + 1))
            .filter(move |&node| self.get(node).size < size)
    }

    fn down_from(&self, list: List, end: u32) -> impl Iterator<Item = NodeId> {
        let bins = self.bins(list.0);
        std::iter::successors(bins.below(end), |&bin| bins.below(bin))
            .flat_map(|bin| self.chain(bins.head(bin)))
    }

    pub fn in_lane(&self, lane: Lane) -> impl Iterator<Item = NodeId> {
        (self.largest_first(lane.spares())).chain(self.largest_first(lane.holes()))
    }

    /// Every node, used or free.
    pub fn all(&self) -> impl Iterator<Item = NodeId> {
        let ids = (FIRST_NODE as u32..self.nodes.len() as u32).map(NodeId);
        ids.filter(|&id| self.get(id).bin != RECYCLED)
    }

    /// The nodes that have become or grown as free ranges since the last call.
    pub fn take_changed(&mut self) -> impl Iterator<Item = NodeId> + use<> {
        let changed = self.changed.clone();
        self.changed
            .drain(..)
            .for_each(|node| self.nodes[node.0 as usize].is_noted = false);
        changed.into_iter()
    }

    /// Takes the first `size` bytes of a free node. The rest stays free, and keeps the node's id.
    #[inline(always)]
    pub fn cut(&mut self, node: NodeId, size: u64) -> NodeId {
        let free = *self.get(node);
        debug_assert!(free.lane().is_some() && size <= free.size);
        if free.size == size {
            return self.take(node);
        }
        let lane = Lane(free.bin / LANE_BINS * LANE_BINS);
        let rest = self.bin_of(lane, free.size - size, KEEPER, free.after);
        if rest != free.bin {
            self.unlink(node.0);
            self.link(node.0, rest);
        }
        self.split(node, size)
    }

    /// Takes the whole of a free node.
    #[inline(always)]
    pub fn take(&mut self, node: NodeId) -> NodeId {
        self.unlink(node.0);
        self.at_mut(node.0).bin = USED;
        node
    }

    /// Makes a used node of the first `size` bytes of a larger one, without touching any list.
    #[inline(always)]
    pub fn split(&mut self, node: NodeId, size: u64) -> NodeId {
        let front = self.new_node();
        let rest = self.at_mut(node.0);
        let (offset, region, before) = (rest.offset, rest.region, rest.before);
        (rest.offset, rest.size, rest.before) = (offset + size, rest.size - size, front);
        let new = self.at_mut(front);
        (new.offset, new.size, new.region) = (offset, size, region);
        (new.bin, new.before, new.after) = (USED, before, node.0);
        self.at_mut(before).after = front;
        NodeId(front)
    }

    /// Takes `size` bytes at `offset` out of a free node. What follows them keeps the node's id.
    pub fn carve(&mut self, node: NodeId, offset: u64, size: u64) -> NodeId {
        let free = *self.get(node);
        let front = (offset != free.offset).then(|| self.cut(node, offset - free.offset));
        let carved = self.cut(node, size);
        if let Some((front, lane)) = front.zip(free.lane()) {
            self.free(lane, front, free.readiness.up_to(offset));
        }
        carved
    }

    /// Puts a used node in `lane`, coalesced with its neighbours there, and returns the result.
    #[inline(always)]
    pub fn free(&mut self, lane: Lane, node: NodeId, mut readiness: Readiness) -> NodeId {
        let Node {
            mut offset,
            mut size,
            mut before,
            mut after,
            ..
        } = *self.get(node);
        debug_assert_eq!(self.get(node).bin, USED);
        let is_in_lane = |node: &Node| node.bin.wrapping_sub(lane.0) < LANE_BINS;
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
        let bin = self.bin_of(lane, size, before, after);
        let joined = self.at_mut(kept);
        (joined.offset, joined.size, joined.readiness) = (offset, size, readiness);
        (joined.before, joined.after) = (before, after);
        let (old_bin, is_noted) = (joined.bin, joined.is_noted);
        if old_bin != bin {
            if kept != node.0 {
                self.unlink(kept);
            }
            self.link(kept, bin);
        }
        if !is_noted {
            self.note(kept);
        }
        NodeId(kept)
    }

    /// Frees the part of the table that lies past every node in use.
    pub fn shrink(&mut self) {
        let last = self.nodes.iter().rposition(|node| node.bin != RECYCLED);
        self.nodes.truncate(last.map_or(0, |last| last + 1));
        self.nodes.shrink_to_fit();
        self.changed
            .retain(|node| (node.0 as usize) < self.nodes.len());
        self.changed.shrink_to_fit();
        self.recycled = NONE;
        for id in (0..self.nodes.len() as u32).rev() {
            if self.at(id).bin == RECYCLED {
                self.recycle(id);
            }
        }
    }

    pub fn capacity(&self) -> usize {
        self.nodes.len()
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
    fn bins(&self, bin: u32) -> &Bins {
        &self.lists[((bin - LANE_BINS) / BINS) as usize]
    }

    #[inline(always)]
    fn bins_mut(&mut self, bin: u32) -> &mut Bins {
        &mut self.lists[((bin - LANE_BINS) / BINS) as usize]
    }

    #[inline(always)]
    fn bin_of(&self, lane: Lane, size: u64, before: u32, after: u32) -> u32 {
        let is_spare = before & self.start_mask | after == NONE;
        lane.0 + bin(size) + if is_spare { BINS } else { 0 }
    }

    fn chain(&self, head: u32) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(head), |&id| Some(self.at(id).next))
            .take_while(|&id| id != NONE)
            .map(NodeId)
    }

    #[inline(always)]
    fn link(&mut self, id: u32, bin: u32) {
        let next = self.bins_mut(bin).push(bin, id);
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
            NONE => self.bins_mut(bin).pop(bin, next),
            _ => self.at_mut(previous).next = next,
        }
    }

    #[cold]
    fn note(&mut self, id: u32) {
        self.at_mut(id).is_noted = true;
        self.changed.push(NodeId(id));
    }

    #[inline(always)]
    fn new_node(&mut self) -> u32 {
        if self.recycled == NONE {
            self.add_nodes();
        }
        let id = self.recycled;
        self.recycled = self.at(id).next;
        id
    }

    #[inline(always)]
    fn recycle(&mut self, id: u32) {
        let next = std::mem::replace(&mut self.recycled, id);
        let node = self.at_mut(id);
        (node.bin, node.next) = (RECYCLED, next);
    }

    #[cold]
    fn add_nodes(&mut self) {
        let (first, count) = (self.nodes.len(), (self.nodes.len() / 8).clamp(64, 4096));
        self.nodes.resize(first + count, Node::default());
        // So that noting a node never allocates.
        self.changed.reserve(self.nodes.len() - self.changed.len());
        (first..first + count)
            .rev()
            .for_each(|id| self.recycle(id as u32));
    }
}
