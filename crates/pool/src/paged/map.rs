//! Which addresses are mapped, and which pieces are idle.

use super::rules::Slack;
use crate::ranges::{Lane, NodeId};
use crate::stock::Stock;
use std::collections::BTreeMap;
use std::sync::Arc;
use stowage_core::AddressSpace;

pub struct PageMap {
    pub space: Arc<AddressSpace>,
    /// The lane of the addresses with nothing behind them.
    pub unmapped: Lane,
    /// The offsets and sizes of the driver's pieces, but for those taken out as a [`Piece`].
    pieces: BTreeMap<u64, u64>,
    /// No piece has ever been smaller.
    smallest: u64,
    pub slack: Slack,
}

/// The range of one piece, held as a used node while the driver is called.
pub struct Piece {
    pub node: NodeId,
    pub offset: u64,
    pub size: u64,
    pub mapped: bool,
}

impl PageMap {
    /// Makes `space` the stock's, unless a racing thread was first, and returns the one that is.
    pub fn install(stock: &mut Stock, space: &Arc<AddressSpace>) -> Arc<AddressSpace> {
        if let Some(pages) = &stock.pages {
            return pages.space.clone();
        }
        let (unmapped, all) = (
            stock.ranges.add_lane(),
            stock.add_region(space.region().clone(), true),
        );
        stock.ranges.free(unmapped, all);
        stock.pages = Some(Self {
            space: space.clone(),
            unmapped,
            pieces: BTreeMap::new(),
            smallest: u64::MAX,
            slack: Slack::default(),
        });
        space.clone()
    }
}

impl Piece {
    /// Frees the range, to `lane` if it is mapped, and returns the node that it is then part of.
    pub fn put_back(&self, stock: &mut Stock, mut lane: Lane) -> Option<NodeId> {
        let pages = stock.pages.as_mut()?;
        if self.mapped {
            pages.pieces.insert(self.offset, self.size);
            pages.smallest = pages.smallest.min(self.size);
        } else {
            lane = pages.unmapped;
        }
        Some(stock.ranges.free(lane, self.node))
    }
}

/// Takes whole pieces out of clean holes until they come to `bytes`, or there are no more.
pub fn take_idle(stock: &mut Stock, bytes: u64) -> Vec<Piece> {
    let (Some(pages), ranges) = (&mut stock.pages, &mut stock.ranges) else {
        return Vec::new();
    };
    if bytes == 0 || pages.pieces.is_empty() {
        return Vec::new();
    }
    let mut idle = Vec::new();
    for hole in ranges.at_least(stock.lanes.clean.holes(), pages.smallest) {
        let range = ranges.get(hole);
        let inside = pages
            .pieces
            .range(range.offset..range.end())
            .filter(|&(offset, size)| offset + size <= range.end());
        idle.extend(inside.map(|(&offset, &size)| (offset, size, hole)));
    }
    // The highest go first, which keeps the backed addresses together.
    idle.sort_by_key(|&(offset, _, _)| std::cmp::Reverse(offset));
    let mut total = 0;
    idle.retain(|&(_, size, _)| {
        let wanted = total < bytes;
        total += size;
        wanted
    });
    let take = |(offset, size, hole)| {
        pages.pieces.remove(&offset);
        Piece {
            node: ranges.carve(hole, offset, size),
            offset,
            size,
            mapped: true,
        }
    };
    // Upwards, because what follows a carved range keeps the hole's id.
    idle.into_iter().rev().map(take).collect()
}
