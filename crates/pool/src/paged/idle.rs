//! Finds the pieces that lie wholly in free ranges.

use super::table::{Address, Role, Table};
use crate::arena::Heap;
use crate::ranges::{Lane, NodeId};

/// Listing so many free ranges takes less time than the driver does to move one piece.
const RANGES_LISTED_FOR_A_PIECE: usize = 256;

#[derive(Clone, Copy)]
pub struct IdlePiece {
    pub home: Address,
    pub size: u64,
    pub number: usize,
    /// The free range that it lies in, and that range's lane.
    pub node: NodeId,
    pub lane: Option<Lane>,
    pub is_clean: bool,
}

/// The free ranges that had idle pieces when they were last listed, by address.
#[derive(Default)]
pub struct IdleRanges {
    nodes: Vec<NodeId>,
    /// How many pieces must be wanted before another listing is worth its time.
    pieces_until_next: usize,
}

impl IdlePiece {
    fn within(heap: &Heap, node: NodeId, home: Address, size: u64, number: usize) -> Option<Self> {
        let free = heap.ranges.get(node);
        let is_inside =
            free.region == home.0 && free.offset <= home.1 && home.1 + size <= free.end();
        is_inside.then(|| Self {
            home,
            size,
            number,
            node,
            lane: free.lane(),
            is_clean: heap.is_clean(free, home.1),
        })
    }

    /// The piece of a number and size, if it is idle. It is looked for first in the free range `near`.
    pub fn find(
        heap: &Heap,
        table: &Table,
        number: usize,
        size: u64,
        near: NodeId,
    ) -> Option<Self> {
        let piece = Some(table.pieces[number]).filter(|piece| piece.busy_slots == 0)?;
        let within = |node| Self::within(heap, node, piece.home, size, number);
        within(near).or_else(|| free_ranges(heap, size).find_map(within))
    }

    /// Those of a node, if that is still free, from the highest address down.
    fn all_in(heap: &Heap, table: &Table, node: NodeId) -> impl Iterator<Item = Self> {
        let (region, slots) = heap.ranges.get_if_free(node).map_or((0, &[][..]), |free| {
            (
                free.region,
                table.within((free.region, free.offset), free.end()),
            )
        });
        slots.iter().rev().filter_map(move |slot| {
            let is_home = slot.role == Role::Home && table.pieces[slot.piece].busy_slots == 0;
            is_home
                .then(|| Self::within(heap, node, (region, slot.offset), slot.size, slot.piece))?
        })
    }
}

/// The free ranges of at least `size`.
fn free_ranges(heap: &Heap, size: u64) -> impl Iterator<Item = NodeId> {
    (heap.all_lists()).flat_map(move |list| heap.ranges.at_least(list, size, usize::MAX))
}

impl IdleRanges {
    pub fn list(&mut self, heap: &Heap, table: &Table, piece_size: u64) {
        self.nodes.clear();
        free_ranges(heap, piece_size).for_each(|node| self.nodes.push(node));
        self.pieces_until_next = self.nodes.len() / RANGES_LISTED_FOR_A_PIECE;
        (self.nodes).retain(|&node| IdlePiece::all_in(heap, table, node).next().is_some());
        let address = |&node: &NodeId| (heap.ranges.get(node).region, heap.ranges.get(node).offset);
        self.nodes.sort_unstable_by_key(address);
    }

    /// Lists them again for a plan that wants so many pieces, unless they are too many for that.
    /// The pool then grows by at most one piece for every 256 ranges before it sees the newest.
    pub fn refresh(&mut self, heap: &Heap, table: &Table, piece_size: u64, wanted: usize) {
        if wanted > self.pieces_until_next {
            return self.list(heap, table, piece_size);
        }
        self.pieces_until_next -= wanted;
        let is_bare =
            |&mut node: &mut NodeId| IdlePiece::all_in(heap, table, node).next().is_none();
        while self.nodes.pop_if(is_bare).is_some() {}
    }

    /// Their idle pieces, from the highest address down.
    pub fn pieces(&self, heap: &Heap, table: &Table) -> impl Iterator<Item = IdlePiece> {
        (self.nodes.iter().rev()).flat_map(|&node| IdlePiece::all_in(heap, table, node))
    }
}
