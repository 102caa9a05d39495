//! The table of ranges, and their free lists.

use super::bins::{BINS, Bins, LANE_BINS, bin};
use super::lane::{self, LaneMut};
use super::node::{KEEPER, Lane, List, NONE, Node, NodeId, RECYCLED, Readiness, USED};

/// Nodes are numbered below this, which leaves a token's top bits for the number of an arena.
pub const MAX_NODES: u32 = 1 << 26;
const FIRST_NODE: usize = 2;

/// Which free ranges are spares.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Spares {
    WholeRegions,
    EndsOfRegions,
}

pub struct Ranges {
    nodes: Vec<Node>,
    lanes: Vec<Bins>,
    /// Unused nodes, linked by `next`.
    recycled: u32,
    /// All ones if a spare must start its region.
    start_mask: u32,
}

impl Ranges {
    pub fn new(spares: Spares) -> Self {
        Self {
            nodes: vec![Node::default(); FIRST_NODE],
            lanes: Vec::new(),
            recycled: NONE,
            start_mask: if spares == Spares::WholeRegions {
                u32::MAX
            } else {
                0
            },
        }
    }

    pub fn add_lane(&mut self) -> Lane {
        self.lanes.push(Bins::EMPTY);
        Lane(self.lanes.len() as u32 * LANE_BINS)
    }

    #[inline(always)]
    pub fn lane(&mut self, lane: Lane) -> LaneMut<'_> {
        LaneMut {
            nodes: &mut self.nodes,
            bins: &mut self.lanes[(lane.0 / LANE_BINS) as usize - 1],
            recycled: &mut self.recycled,
            lane,
            start_mask: self.start_mask,
        }
    }

    /// Adds a region as one used node. One that is `kept` never becomes a spare.
    pub fn add_region(&mut self, region: u32, size: u64, kept: bool) -> NodeId {
        self.keep_a_node_unused();
        let id = self.recycled;
        self.recycled = self.at(id).next;
        let node = self.at_mut(id);
        (node.offset, node.size, node.region, node.bin) = (0, size, region, USED);
        (node.before, node.after) = (if kept { KEEPER } else { NONE }, NONE);
        NodeId(id)
    }

    /// Removes a free node that is a whole region, and returns the region.
    pub fn remove_region(&mut self, node: NodeId) -> u32 {
        debug_assert!(self.get(node).is_whole_region());
        self.take(node);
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

    /// Makes a free node no readier than `readiness`.
    pub fn worsen(&mut self, node: NodeId, readiness: Readiness) {
        let own = &mut self.at_mut(node.0).readiness;
        *own = own.joined(readiness);
    }

    pub fn set_backed_to(&mut self, node: NodeId, offset: u64) {
        self.at_mut(node.0).readiness.backed_to = offset;
    }

    /// Whether there is room for more nodes, with a wide margin for calls in flight.
    pub fn has_room(&self) -> bool {
        self.recycled != NONE || self.nodes.len() < MAX_NODES as usize / 2
    }

    #[inline(always)]
    pub fn is_empty(&self, list: List) -> bool {
        self.bins(list.0).is_empty(list.0)
    }

    /// A node of at least `size`, within 1/32 of the smallest.
    #[inline(always)]
    pub fn find(&self, list: List, size: u64) -> Option<NodeId> {
        lane::find(&self.nodes, self.bins(list.0), list.0, size)
    }

    /// Nodes of at least `size`, bin by bin upwards. It looks at the first `depth` of each bin.
    pub fn at_least(&self, list: List, size: u64, depth: usize) -> impl Iterator<Item = NodeId> {
        let bins = self.bins(list.0);
        std::iter::successors(Some(list.0 + bin(size.max(2))), |&bin| bins.above(bin))
            .flat_map(move |bin| self.chain(bins.head(bin)).take(depth))
            .filter(move |&node| self.get(node).size >= size)
    }

    /// Every node, bin by bin downwards.
    pub fn largest_first(&self, list: List) -> impl Iterator<Item = NodeId> {
        self.down_from(list, BINS - 1)
    }

    /// The same, of the nodes that are smaller than `size`.
    pub fn largest_below(&self, list: List, size: u64) -> impl Iterator<Item = NodeId> {
        (self.down_from(list, bin(size.clamp(2, 1 << 53))))
            .filter(move |&node| self.get(node).size < size)
    }

    fn down_from(&self, list: List, last: u32) -> impl Iterator<Item = NodeId> {
        let bins = self.bins(list.0);
        std::iter::successors(bins.at_or_below(list.0 + last), |&bin| {
            (bin % BINS != 0).then(|| bins.at_or_below(bin - 1))?
        })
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

    /// Takes the first `size` bytes of a free node. The rest stays free, and keeps the node's id.
    pub fn cut(&mut self, node: NodeId, size: u64) -> NodeId {
        self.keep_a_node_unused();
        self.lane(Lane(self.get(node).bin / LANE_BINS * LANE_BINS))
            .cut(node, size)
    }

    /// Takes the whole of a free node.
    pub fn take(&mut self, node: NodeId) -> NodeId {
        self.lane(Lane(self.get(node).bin / LANE_BINS * LANE_BINS))
            .take(node)
    }

    /// Makes a used node of the first `size` bytes of a larger one.
    pub fn split(&mut self, node: NodeId, size: u64) -> NodeId {
        self.keep_a_node_unused();
        lane::split(&mut self.nodes, &mut self.recycled, node, size)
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
    pub fn free(&mut self, lane: Lane, node: NodeId, readiness: Readiness) -> NodeId {
        self.lane(lane).free(node, readiness)
    }

    /// Frees the part of the table that lies past every node in use.
    pub fn shrink(&mut self) {
        let last = self.nodes.iter().rposition(|node| node.bin != RECYCLED);
        self.nodes.truncate(last.map_or(0, |last| last + 1));
        self.nodes.shrink_to_fit();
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
        &self.lanes[(bin / LANE_BINS) as usize - 1]
    }

    fn chain(&self, head: u32) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(head), |&id| Some(self.at(id).next))
            .take_while(|&id| id != NONE)
            .map(NodeId)
    }

    fn recycle(&mut self, id: u32) {
        lane::recycle(&mut self.nodes, &mut self.recycled, id);
    }

    fn keep_a_node_unused(&mut self) {
        if self.recycled != NONE {
            return;
        }
        let (first, count) = (self.nodes.len(), (self.nodes.len() / 8).clamp(64, 4096));
        self.nodes.resize(first + count, Node::default());
        (first..first + count)
            .rev()
            .for_each(|id| self.recycle(id as u32));
    }
}
