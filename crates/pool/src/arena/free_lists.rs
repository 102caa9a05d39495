//! A pool's regions, and the ranges that they are cut into. Nothing here calls the driver.

use super::lanes::Lanes;
use super::quick_lists::QuickLists;
use crate::ranges::{Lane, List, Node, NodeId, Ranges, Readiness, Spares};
use stowage_core::{Block, Need, Region, Span, SpanState, StreamId};

/// How many nodes a search looks at in a bin, and a summary in a list.
const SAMPLE: usize = 16;
/// How many eager requests share one round of fences.
const EAGER_INTERVAL: u32 = 8;
/// A smaller table of nodes is not worth shrinking.
const SMALL_TABLE: usize = 1 << 12;

pub struct Heap {
    pub ranges: Ranges,
    pub lanes: Lanes,
    /// A spare serves a request only if it is at most this much larger.
    pub spare_excess: u64,
    /// For this many more requests, streams that share the heap pass their frees on every so often,
    /// and not only when nothing fits. That costs fences, and gives each request more to choose from.
    pub eager_requests: u32,
    /// Streams keep their frees even when nothing fits, until a trim passes them on.
    pub keeps_streams_apart: bool,
    /// The device's alignment, less one. Every offset and size is a multiple of that alignment.
    round: u64,
    regions: Vec<Option<Region>>,
    vacant: Vec<u32>,
    pub quick: QuickLists,
}

/// How hard a search tries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    /// It takes constant time, and may miss a range that only just fits.
    Usual,
    /// The request fails otherwise, so it misses nothing, and takes any spare.
    LastResort,
}

impl Heap {
    pub fn new(alignment: u64, spares: Spares) -> Self {
        let mut ranges = Ranges::new(spares);
        Self {
            lanes: Lanes::new(&mut ranges),
            ranges,
            spare_excess: u64::MAX,
            eager_requests: 0,
            keeps_streams_apart: false,
            round: alignment - 1,
            regions: Vec::new(),
            vacant: Vec::new(),
            quick: QuickLists::EMPTY,
        }
    }

    #[inline(always)]
    pub fn rounded(&self, size: u64) -> u64 {
        (size + self.round) & !self.round
    }

    /// The fast path: a block at the device's own alignment, from the range that fits best.
    #[inline(always)]
    pub fn take(&mut self, size: u64, stream: StreamId) -> Option<NodeId> {
        let rounded = self.rounded(size);
        match self.quick.pop(rounded, stream) {
            None if self.lanes.is_divided => self.take_from_any_lane(rounded, stream),
            None => self.take_from_own_lane(rounded, stream),
            cached => cached,
        }
    }

    #[inline(always)]
    fn take_from_own_lane(&mut self, rounded: u64, stream: StreamId) -> Option<NodeId> {
        let own = self.lanes.of(stream)?;
        let mut lane = self.ranges.lane(own.open);
        let free = lane.best_fit(rounded, self.spare_excess)?;
        let range = lane.get(free);
        if range.offset + rounded > range.readiness.backed_to || !lane.has_unused_node() {
            return None;
        }
        own.pending = (own.pending).saturating_sub(dirty_bytes(range, range.offset, rounded));
        Some(lane.cut(free, rounded))
    }

    #[inline(never)]
    fn take_from_any_lane(&mut self, size: u64, stream: StreamId) -> Option<NodeId> {
        self.eager_requests = self.eager_requests.saturating_sub(1);
        if self.is_time_to_settle() {
            return None;
        }
        let clean = self.lanes.clean();
        let (own, ranges) = (self.lanes.of(stream)?, &self.ranges);
        let lanes = [
            Some(own.open),
            own.sealed.map(|sealed| sealed.lane),
            Some(clean),
        ];
        let best = |list: fn(Lane) -> List| {
            let lists = lanes.into_iter().flatten().map(list);
            (lists.filter(|&list| !ranges.is_empty(list)))
                .filter_map(|list| ranges.find(list, size))
                .min_by_key(|&node| ranges.get(node).size)
        };
        let is_near = |&spare: &NodeId| ranges.get(spare).size - size <= self.spare_excess;
        let free = best(Lane::holes).or_else(|| best(Lane::spares).filter(is_near))?;
        let range = ranges.get(free);
        if range.offset + size > range.readiness.backed_to {
            return None;
        }
        own.reuse(dirty_bytes(range, range.offset, size));
        Some(self.ranges.cut(free, size))
    }

    pub fn is_time_to_settle(&self) -> bool {
        self.eager_requests % EAGER_INTERVAL == 1 && self.lanes.has_several_streams()
    }

    /// The fast path: takes a block's node back.
    #[inline(always)]
    pub fn put(&mut self, node: NodeId, stream: StreamId) {
        match self.quick.push(self.ranges.get(node).size, stream, node) {
            None => put_dirty(&mut self.ranges, &mut self.lanes, node, stream),
            Some(()) if self.quick.are_full() => self.flush(),
            Some(()) => {}
        }
    }

    /// Frees a used node that `stream` may still have work on.
    pub fn put_dirty(&mut self, node: NodeId, stream: StreamId) {
        put_dirty(&mut self.ranges, &mut self.lanes, node, stream);
    }

    /// Frees a used node that no stream has work on, and that is backed up to `backed_to`.
    pub fn put_clean(&mut self, node: NodeId, backed_to: u64) -> NodeId {
        self.lanes.is_divided |= !self.lanes.streams().is_empty();
        let readiness = Readiness {
            backed_to,
            ..Readiness::CLEAN
        };
        self.ranges.free(self.lanes.clean(), node, readiness)
    }

    /// Frees a used node that was never handed out, and so adds nothing to what is pending.
    pub fn put_back(&mut self, node: NodeId, stream: StreamId, readiness: Readiness) {
        if readiness.clean_from == 0 {
            self.put_clean(node, readiness.backed_to);
        } else {
            let lane = self.lanes.open(&mut self.ranges, stream).open;
            self.ranges.free(lane, node, readiness);
        }
    }

    /// Sets how far the free range after a node is backed, which cutting may have left too low.
    pub fn refresh_after(&mut self, node: NodeId, backed_to: impl Fn(&Node) -> u64) {
        let after = self.ranges.after(node);
        if let Some(offset) = self.ranges.get_if_free(after).map(backed_to) {
            self.ranges.set_backed_to(after, offset);
        }
    }

    /// Coalesces the quick lists. Whatever seals lanes or calls a request unserved does this first.
    #[inline(never)]
    pub fn flush(&mut self) {
        let stream = self.quick.stream;
        (self.quick).drain(|node| put_dirty(&mut self.ranges, &mut self.lanes, node, stream));
    }

    /// The free ranges that fit a request and that its stream may use, the best first. They need
    /// not be backed.
    pub fn candidates(&self, need: &Need<'_>, effort: Effort) -> impl Iterator<Item = NodeId> {
        let (size, lanes) = (self.rounded(need.size), self.lanes.usable_by(need.stream));
        let (depth, excess) = match effort {
            Effort::Usual => (1, self.spare_excess),
            Effort::LastResort => (usize::MAX, u64::MAX),
        };
        let alignment = need.alignment;
        let fitting = move |list: fn(Lane) -> List| {
            let fits =
                |&node: &NodeId| self.padding(node, alignment) + size <= self.ranges.get(node).size;
            let mut nodes = Vec::new();
            for (at, &lane) in lanes.iter().enumerate() {
                if !lanes[..at].contains(&lane) {
                    nodes.extend(
                        self.ranges
                            .at_least(list(lane), size, depth)
                            .filter(fits)
                            .take(SAMPLE),
                    );
                }
            }
            nodes.sort_by_key(|&node| self.ranges.get(node).size);
            nodes
        };
        let is_near = move |&spare: &NodeId| self.ranges.get(spare).size - size <= excess;
        let spares = std::iter::once_with(move || fitting(Lane::spares)).flatten();
        fitting(Lane::holes)
            .into_iter()
            .chain(spares.filter(is_near))
    }

    /// Serves a request from the range that fits best, if that is backed.
    pub fn reuse(&mut self, need: &Need<'_>, effort: Effort) -> Option<Block> {
        let best = self.candidates(need, effort).next()?;
        self.cut(best, need)
    }

    /// Cuts a block from a free range that fits it, if that is backed.
    pub fn cut(&mut self, free: NodeId, need: &Need<'_>) -> Option<Block> {
        let (range, size) = (*self.ranges.get(free), self.rounded(need.size));
        let offset = range.offset + self.padding(free, need.alignment);
        if offset + size > range.readiness.backed_to {
            return None;
        }
        self.note_reuse(need.stream, dirty_bytes(&range, offset, size));
        let node = self.ranges.carve(free, offset, size);
        self.block(node, 0, need.size)
    }

    /// Counts bytes that `stream` had freed as in use again.
    pub fn note_reuse(&mut self, stream: StreamId, bytes: u64) {
        self.lanes.open(&mut self.ranges, stream).reuse(bytes);
    }

    /// Adds a region as one used node. One that is `kept` never becomes a spare.
    pub fn add_region(&mut self, region: Region, kept: bool) -> NodeId {
        let slot = self.vacant.pop().unwrap_or_else(|| {
            self.regions.push(None);
            self.regions.len() as u32 - 1
        });
        let node = self
            .ranges
            .add_region(slot, region.size() & !self.round, kept);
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
    pub fn region(&self, slot: u32) -> Option<&Region> {
        self.regions.get(slot as usize)?.as_ref()
    }

    /// The block of `size` bytes that starts `padding` bytes into a used node.
    #[inline(always)]
    pub fn block(&self, node: NodeId, padding: u64, size: u64) -> Option<Block> {
        let range = self.ranges.get(node);
        Some(Block::new(
            self.region(range.region)?,
            range.offset + padding,
            size,
            node.0,
        ))
    }

    /// The bytes to skip in a node to reach `alignment`.
    pub fn padding(&self, node: NodeId, alignment: u64) -> u64 {
        let range = self.ranges.get(node);
        self.padding_at(range.region, range.offset, alignment)
    }

    pub fn padding_at(&self, region: u32, offset: u64, alignment: u64) -> u64 {
        (self.region(region)).map_or(0, |region| self.rounded(region.padding(offset, alignment)))
    }

    /// Whether no stream has work on a free range from `offset` on.
    pub fn is_clean(&self, free: &Node, offset: u64) -> bool {
        free.readiness.clean_from <= offset || free.lane() == Some(self.lanes.clean())
    }

    pub fn pending_bytes(&self) -> u64 {
        let is_dirty = self.quick.stream != StreamId::NONE;
        self.lanes.pending_bytes() + self.quick.bytes * u64::from(is_dirty)
    }

    pub fn all_lanes(&self) -> impl Iterator<Item = Lane> {
        let of_streams = (self.lanes.streams().iter())
            .flat_map(|own| [Some(own.open), own.sealed.map(|sealed| sealed.lane)]);
        of_streams.flatten().chain([self.lanes.clean()])
    }

    pub fn all_lists(&self) -> impl Iterator<Item = List> {
        (self.all_lanes()).flat_map(|lane| [lane.holes(), lane.spares()])
    }

    /// A sample of the largest free ranges.
    pub fn largest(&self) -> impl Iterator<Item = &Node> {
        self.all_lists()
            .flat_map(|list| self.ranges.largest_first(list).take(SAMPLE))
            .chain(self.quick.nodes().last())
            .map(|node| self.ranges.get(node))
    }

    /// Every range. `parts` gives the offsets and sizes of what is backed in a node.
    pub fn spans(&self, parts: impl Fn(&Node) -> Vec<(u64, u64)>) -> Vec<Span> {
        let (quick, mut spans) = (self.quick.nodes().collect::<Vec<_>>(), Vec::new());
        for id in self.ranges.all() {
            let node = self.ranges.get(id);
            let Some(region) = self.region(node.region) else {
                continue;
            };
            let mut add = |start: u64, end: u64, state| {
                spans.extend((start < end).then(|| Span::new(region, start, end - start, state)));
            };
            if node.lane().is_none() {
                let state = match quick.contains(&id) {
                    true if self.quick.stream == StreamId::NONE => SpanState::Free,
                    true => SpanState::Pending,
                    false => SpanState::Live,
                };
                (parts(node).into_iter()).for_each(|(start, size)| add(start, start + size, state));
                continue;
            }
            for (start, size) in parts(node) {
                let clean_from = match self.is_clean(node, start) {
                    true => start,
                    false => node.readiness.clean_from.min(start + size),
                };
                add(start, clean_from, SpanState::Pending);
                add(clean_from, start + size, SpanState::Free);
            }
        }
        spans
    }

    /// The id of each block that has a label, and that label.
    pub fn labelled(&self) -> impl Iterator<Item = (u64, u32)> {
        let nodes = self.ranges.all().map(|id| self.ranges.get(id));
        let with_id =
            |node: &Node| Some((self.region(node.region)?.id() + node.offset, node.label));
        nodes.filter(|node| node.label != 0).filter_map(with_id)
    }

    /// Frees the bookkeeping that a past spike left behind.
    pub fn shrink(&mut self, has_time: bool) {
        // With a region left, looking would make every refusal take time for each range.
        let is_empty = self.vacant.len() == self.regions.len();
        if self.ranges.capacity() > SMALL_TABLE && (is_empty || has_time) {
            self.ranges.shrink();
        }
    }
}

#[inline(always)]
fn put_dirty(ranges: &mut Ranges, lanes: &mut Lanes, node: NodeId, stream: StreamId) {
    let own = lanes.open(ranges, stream);
    let range = ranges.get(node);
    own.pending += range.size;
    let readiness = Readiness::dirty_to(range.end());
    ranges.lane(own.open).free(node, readiness);
}

/// How many of the `size` bytes at `offset` in a free range a stream may have work on.
#[inline(always)]
fn dirty_bytes(free: &Node, offset: u64, size: u64) -> u64 {
    free.readiness.clean_from.saturating_sub(offset).min(size)
}
