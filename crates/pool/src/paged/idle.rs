//! Finds the pieces that lie wholly in free ranges.

use super::table::{Address, Role, Table};
use crate::arena::Heap;
use crate::ranges::{Lane, Node, NodeId};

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
        within(near).or_else(|| {
            let mut lists = heap.all_lists();
            lists.find_map(|list| {
                heap.ranges
                    .at_least(list, size, usize::MAX)
                    .find_map(within)
            })
        })
    }

    /// All of them, from the highest address down.
    pub fn all(heap: &Heap, table: &Table, piece_size: u64) -> Vec<Self> {
        let mut pieces = Vec::new();
        for list in heap.all_lists() {
            for node in heap.ranges.at_least(list, piece_size, usize::MAX) {
                let &Node {
                    region,
                    offset,
                    size,
                    ..
                } = heap.ranges.get(node);
                let slots = table
                    .from((region, offset))
                    .iter()
                    .take_while(|slot| slot.offset < offset + size);
                let homes = slots.filter(|slot| {
                    slot.role == Role::Home && table.pieces[slot.piece].busy_slots == 0
                });
                pieces.extend(homes.filter_map(|slot| {
                    Self::within(heap, node, (region, slot.offset), slot.size, slot.piece)
                }));
            }
        }
        pieces.sort_by_key(|piece| std::cmp::Reverse(piece.home));
        pieces
    }
}
