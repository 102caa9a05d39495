//! Fills from the bottom up: the lowest stretch of the skyline takes the first item that lies
//! within it, or else rises to its lower neighbour.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::waiting::Waiting;
use crate::budget::{Budget, Spent};
use crate::part::Part;

/// Stretches of equal height, each known by its first section. Neighbours differ in height.
struct Skyline {
    /// `None` where no stretch starts.
    heights: Vec<Option<u64>>,
    ends: Vec<usize>,
    /// The start of the stretch that ends at each section.
    starts: Vec<usize>,
    /// May hold stretches that have since changed.
    lowest: BinaryHeap<Reverse<(u64, usize)>>,
}

impl Skyline {
    fn left_of(&self, start: usize) -> Option<u64> {
        self.heights[self.starts[start]].filter(|_| start > 0)
    }

    fn set(&mut self, start: usize, end: usize, height: u64) {
        if start < end {
            (self.heights[start], self.ends[start], self.starts[end]) = (Some(height), end, start);
            self.lowest.push(Reverse((height, start)));
        }
    }

    fn set_and_merge(&mut self, mut start: usize, mut end: usize, height: u64) {
        if self.left_of(start) == Some(height) {
            self.heights[start] = None;
            start = self.starts[start];
        }
        if self.heights[end] == Some(height) {
            self.heights[end] = None;
            end = self.ends[end];
        }
        self.set(start, end, height);
    }
}

/// An address for every item, preferring those early in `order`.
pub(super) fn place(part: &Part, order: &[usize], budget: &mut Budget) -> Result<Vec<u64>, Spent> {
    let edges = part.sections() + 1;
    let mut skyline = Skyline {
        heights: vec![None; edges],
        ends: vec![0; edges],
        starts: vec![0; edges],
        lowest: BinaryHeap::new(),
    };
    skyline.set(0, part.sections(), 0);
    let mut waiting = Waiting::new(order.iter().map(|&index| part.items[index].span()));
    // Whatever is never placed has overflowed.
    let mut addresses = vec![u64::MAX; order.len()];

    while let Some(Reverse((height, start))) = skyline.lowest.pop() {
        if height == u64::MAX {
            break;
        }
        if skyline.heights[start] != Some(height) {
            continue;
        }
        let end = skyline.ends[start];
        if let Some(rank) = waiting.take_first_within(start..end) {
            budget.step()?;
            let item = &part.items[order[rank]];
            let address = part.space.settle(height, item);
            addresses[order[rank]] = address;
            skyline.set(start, item.start, height);
            skyline.set(item.end, end, height);
            skyline.set_and_merge(item.start, item.end, address.saturating_add(item.padded));
        } else if let Some(neighbour) = skyline
            .left_of(start)
            .into_iter()
            .chain(skyline.heights[end])
            .min()
        {
            skyline.set_and_merge(start, end, neighbour);
        }
    }
    Ok(addresses)
}
