//! What a pool holds, under its lock: regions, their ranges, and the lanes of the free ones.

use crate::lanes::Lanes;
use crate::paged::PageMap;
use crate::ranges::{Lane, NodeId, Ranges, Shelf};
use crate::warm::Unjoined;
use stowage_core::{Block, Idle, Need, Region, Span, SpanState, StreamId};

pub struct Stock {
    pub ranges: Ranges,
    pub lanes: Lanes,
    /// The device's alignment, less one. Every offset and size is a multiple of that alignment.
    round: u64,
    /// A spare larger than this serves only requests of a quarter of its size or more, so that a
    /// small block does not pin a huge region.
    pub spare_guard: u64,
    /// Set once a paged pool has reserved its addresses.
    pub pages: Option<PageMap>,
    pub unjoined: Unjoined,
    regions: Vec<Option<Region>>,
    vacant: Vec<u32>,
}

impl Stock {
    pub fn new(alignment: u64) -> Self {
        let mut ranges = Ranges::new();
        let lanes = Lanes::new(&mut ranges);
        Self {
            unjoined: Unjoined::new(lanes.clean),
            ranges,
            lanes,
            round: alignment - 1,
            spare_guard: 0,
            pages: None,
            regions: Vec::new(),
            vacant: Vec::new(),
        }
    }

    #[inline(always)]
    pub fn rounded(&self, size: u64) -> u64 {
        (size + self.round) & !self.round
    }

    /// Adds a region as one used node. A pinned one never becomes a spare.
    pub fn add_region(&mut self, region: Region, pinned: bool) -> NodeId {
        let slot = self.vacant.pop().unwrap_or_else(|| {
            self.regions.push(None);
            self.regions.len() as u32 - 1
        });
        let node = self
            .ranges
            .add_region(slot, region.size() & !self.round, pinned);
        self.regions[slot as usize] = Some(region);
        node
    }

    /// Removes a free node that is a whole region. The caller drops that outside the lock.
    pub fn remove_region(&mut self, node: NodeId) -> Option<Region> {
        let slot = self.ranges.remove_region(node);
        self.vacant.push(slot);
        self.regions[slot as usize].take()
    }

    #[inline(always)]
    fn region(&self, slot: u32) -> &Region {
        // SAFETY: a node's slot is filled by `add_region` and emptied only with its last node.
        unsafe {
            self.regions
                .get_unchecked(slot as usize)
                .as_ref()
                .unwrap_unchecked()
        }
    }

    /// The block of `size` bytes that starts `padding` bytes into a used node.
    #[inline(always)]
    pub fn block(&self, node: NodeId, padding: u64, size: u64) -> Block {
        let range = self.ranges.get(node);
        Block::new(
            self.region(range.region),
            range.offset + padding,
            size,
            node.token(),
        )
    }

    /// The bytes to skip in a node to reach `alignment`.
    pub fn padding(&self, node: NodeId, alignment: u64) -> u64 {
        let range = self.ranges.get(node);
        self.rounded(self.region(range.region).padding(range.offset, alignment))
    }

    fn fits(&self, node: NodeId, need: &Need<'_>) -> bool {
        self.padding(node, need.alignment) + self.rounded(need.size) <= self.ranges.get(node).size
    }

    /// A near-best node on a shelf. Unlike [`Ranges::find`], it misses none.
    pub fn search(&self, shelf: Shelf, need: &Need<'_>) -> Option<NodeId> {
        let size = self.rounded(need.size);
        let fitting = |size, tries| {
            self.ranges
                .at_least(shelf, size)
                .take(tries)
                .find(|&node| self.fits(node, need))
        };
        (self
            .ranges
            .find(shelf, size)
            .filter(|_| need.alignment <= self.round + 1))
        .or_else(|| fitting(size, 16))
        .or_else(|| fitting(size + need.alignment, 1))
        .or_else(|| fitting(size, usize::MAX))
    }

    /// Cuts a block out of a free node that fits it.
    pub fn cut(&mut self, node: NodeId, need: &Need<'_>) -> Block {
        let offset = self.ranges.get(node).offset + self.padding(node, need.alignment);
        let node = self.ranges.carve(node, offset, self.rounded(need.size));
        self.block(node, 0, need.size)
    }

    /// Serves a request from any free range that its stream may use.
    pub fn reuse(&mut self, need: &Need<'_>, spare_guard: u64) -> Option<Block> {
        self.lanes.open(&mut self.ranges, need.stream);
        let lanes = self.lanes.usable_by(need.stream);
        let lanes = &lanes[..=lanes.iter().position(|&lane| lane == self.lanes.clean)?];
        let most = spare_guard.max(4 * need.size);
        let node = (self.smallest(lanes.iter().map(|lane| lane.holes()), need))
            .or_else(|| {
                self.smallest(lanes.iter().map(|lane| lane.spares()), need)
                    .filter(|&node| self.ranges.get(node).size <= most)
            })
            .or_else(|| self.join_lanes(lanes, need, most))?;
        Some(self.cut(node, need))
    }

    pub fn smallest(
        &self,
        shelves: impl Iterator<Item = Shelf>,
        need: &Need<'_>,
    ) -> Option<NodeId> {
        shelves
            .filter_map(|shelf| self.search(shelf, need))
            .min_by_key(|&node| self.ranges.get(node).size)
    }

    /// Finds neighbours from several lanes that fit the request together, and joins them in the first.
    fn join_lanes(&mut self, lanes: &[Lane], need: &Need<'_>, most: u64) -> Option<NodeId> {
        if lanes
            .iter()
            .filter(|&&lane| !self.ranges.is_empty(lane))
            .count()
            < 2
        {
            return None;
        }
        let ranges = &self.ranges;
        let usable = |node: &NodeId| {
            ranges
                .get(*node)
                .lane()
                .is_some_and(|lane| lanes.contains(&lane))
        };
        let run =
            |first| std::iter::successors(Some(first), |&node| ranges.after(node).filter(usable));
        let length = |first| run(first).map(|node| ranges.get(node).size).sum::<u64>();
        let first = (lanes
            .iter()
            .flat_map(|lane| ranges.at_least(lane.holes(), 0)))
        .filter(|&node| ranges.before(node).filter(usable).is_none())
        .map(|first| (length(first), first))
        .filter(|&(length, first)| {
            self.padding(first, need.alignment) + self.rounded(need.size) <= length
        })
        .filter(|&(length, first)| {
            length <= most || length < self.region(ranges.get(first).region).size()
        })
        .min_by_key(|&(length, _)| length)?
        .1;
        let run: Vec<_> = run(first).collect();
        run.iter().for_each(|&node| _ = self.ranges.take(node));
        run.into_iter()
            .map(|node| self.ranges.free(lanes[0], node))
            .last()
    }

    /// Takes a block back, opening a lane for its stream if need be.
    pub fn give_back(&mut self, token: u32, stream: StreamId) {
        if let Some(node) = self.ranges.node_of(token) {
            let lane = self.lanes.open(&mut self.ranges, stream);
            self.ranges.free(lane, node);
        }
    }

    /// Gives all clean memory to the pool's only stream, so that it joins that stream's frees and
    /// is found on the warm path.
    pub fn favour_only_stream(&mut self, stream: StreamId) {
        let lane = self.lanes.open(&mut self.ranges, stream);
        if !self.lanes.is_shared() && lane != self.lanes.clean {
            self.ranges.move_lane(self.lanes.clean, lane);
        }
    }

    /// Whether fences could bring a region to release, or another stream's ranges.
    pub fn is_worth_settling(&self) -> bool {
        self.lanes.is_shared()
            || self
                .lanes
                .dirty()
                .any(|(_, lane)| self.ranges.near_largest(lane.spares()).is_some())
    }

    pub fn idle(&self) -> Idle {
        let dirty = || self.lanes.dirty().map(|(_, lane)| lane);
        let shelves = dirty()
            .chain([self.lanes.clean])
            .flat_map(|lane| [lane.holes(), lane.spares()]);
        let mut idle = Idle::default();
        idle.largest_range = shelves
            .map(|shelf| self.ranges.largest_size(shelf))
            .max()
            .unwrap_or(0);
        idle.pending_bytes = dirty()
            .flat_map(|lane| self.ranges.in_lane(lane))
            .map(|node| self.ranges.get(node).size)
            .sum();
        idle
    }

    /// Every range that has memory behind it.
    pub fn spans(&self) -> Vec<Span> {
        let skipped = self.pages.as_ref().map(|pages| pages.unmapped);
        let held = self
            .ranges
            .all()
            .filter(|node| skipped.is_none() || node.lane() != skipped);
        held.map(|node| {
            let state = match node.lane() {
                None => SpanState::Live,
                Some(lane) if lane == self.lanes.clean => SpanState::Free,
                Some(_) => SpanState::Pending,
            };
            Span::new(self.region(node.region), node.offset, node.size, state)
        })
        .collect()
    }
}
