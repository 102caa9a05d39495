//! Finds the pieces that lie wholly in free ranges, without looking at the ranges that have none.

use super::table::{Address, Table};
use crate::arena::Heap;
use crate::ranges::{Lane, Node, NodeId};
use foldhash::HashMap;
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};

/// Every free range with a whole piece in it, and some that once were such ranges.
#[derive(Default)]
pub struct IdleIndex {
    /// A range keeps its end and its id when blocks are cut from it.
    by_end: BTreeMap<Address, NodeId>,
    ends: HashMap<NodeId, Address>,
}

#[derive(Clone, Copy)]
pub struct IdlePiece {
    pub home: Address,
    pub size: u64,
    pub is_clean: bool,
    pub lane: Option<Lane>,
}

fn pieces_in<'a>(table: &'a Table, free: &'a Node) -> impl Iterator<Item = (u64, u64)> {
    (table.homes_in((free.region, free.offset), free.end()))
        .filter(|&(offset, size)| free.offset <= offset && offset + size <= free.end())
}

fn idle_piece(heap: &Heap, free: &Node, (offset, size): (u64, u64)) -> IdlePiece {
    IdlePiece {
        home: (free.region, offset),
        size,
        is_clean: heap.is_clean(free, offset),
        lane: free.lane(),
    }
}

impl IdleIndex {
    /// Takes in the heap's changes. `page` is the smallest that a piece can be.
    pub fn update(&mut self, heap: &mut Heap, table: &Table, page: u64) {
        for node in heap.ranges.take_changed() {
            if let Some(end) = self
                .ends
                .remove(&node)
                .filter(|end| self.by_end.get(end) == Some(&node))
            {
                self.by_end.remove(&end);
            }
            if let Some(free) = heap
                .ranges
                .get_if_free(node)
                .filter(|free| free.size >= page)
                && pieces_in(table, free).next().is_some()
            {
                self.by_end.insert((free.region, free.end()), node);
                self.ends.insert(node, (free.region, free.end()));
            }
        }
    }

    /// Gives the idle pieces to `visit`, from the highest address down, while it returns true.
    pub fn visit(&mut self, heap: &Heap, table: &Table, mut visit: impl FnMut(IdlePiece) -> bool) {
        let mut spent = Vec::new();
        'ranges: for (&end, &node) in self.by_end.iter().rev() {
            spent.push(end);
            if let Some(free) = still_free(heap, end, node) {
                for piece in pieces_in(table, free) {
                    spent.pop_if(|last| *last == end);
                    if !visit(idle_piece(heap, free, piece)) {
                        break 'ranges;
                    }
                }
            }
        }
        spent.iter().for_each(|end| _ = self.by_end.remove(end));
    }

    /// The piece of this home and size, with the free range that it lies in, if it is idle.
    pub fn find(&self, heap: &Heap, home: Address, size: u64) -> Option<(NodeId, IdlePiece)> {
        let mut later = self.by_end.range((Excluded(home), Unbounded));
        let (node, free) =
            later.find_map(|(&end, &node)| Some((node, still_free(heap, end, node)?)))?;
        let is_inside =
            free.region == home.0 && free.offset <= home.1 && home.1 + size <= free.end();
        is_inside.then(|| (node, idle_piece(heap, free, (home.1, size))))
    }
}

fn still_free(heap: &Heap, end: Address, node: NodeId) -> Option<&Node> {
    (heap.ranges.get_if_free(node)).filter(|free| (free.region, free.end()) == end)
}
