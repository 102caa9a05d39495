//! Gives each item in turn the lowest gap that is free for its whole life.
//!
//! A segment tree over time keeps the taken addresses as merged ranges, so an item is compared
//! with O(log n) short lists, and not with every item that it overlaps.

use std::ops::Range;

use crate::budget::{Budget, Spent};
use crate::part::Part;

/// Sorted ranges of addresses that do not touch.
#[derive(Clone, Default)]
struct Taken(Vec<(u64, u64)>);

impl Taken {
    fn insert(&mut self, low: u64, high: u64) {
        let first = self.0.partition_point(|range| range.1 < low);
        let touching = self.0[first..]
            .iter()
            .take_while(|range| range.0 <= high)
            .count();
        if touching == 0 {
            self.0.insert(first, (low, high));
        } else {
            self.0[first] = (
                low.min(self.0[first].0),
                high.max(self.0[first + touching - 1].1),
            );
            self.0.drain(first + 1..first + touching);
        }
    }
}

#[derive(Clone, Default)]
struct Node {
    /// By the items that last through this node's time, but not through its parent's.
    throughout: Taken,
    /// By those, and by the items of every node below.
    at_some_time: Taken,
}

/// Lists the nodes that `span` meets, and whether it covers each. None is below a covered one.
fn visit(node: usize, time: Range<usize>, span: &Range<usize>, met: &mut Vec<(usize, bool)>) {
    if time.end <= span.start || span.end <= time.start {
        return;
    }
    let covered = span.start <= time.start && time.end <= span.end;
    met.push((node, covered));
    if !covered {
        let middle = time.start.midpoint(time.end);
        visit(2 * node, time.start..middle, span, met);
        visit(2 * node + 1, middle..time.end, span, met);
    }
}

/// An address for every item, placing them in `order`.
pub(super) fn place(part: &Part, order: &[usize], budget: &mut Budget) -> Result<Vec<u64>, Spent> {
    let leaves = part.sections().next_power_of_two();
    let mut nodes = vec![Node::default(); 2 * leaves];
    let mut addresses = vec![0; order.len()];
    let mut met = Vec::new();
    for &index in order {
        budget.step()?;
        let item = &part.items[index];
        met.clear();
        visit(1, 0..leaves, &item.span(), &mut met);
        let mut lists: Vec<&[(u64, u64)]> = met
            .iter()
            .map(|&(node, covered)| {
                if covered {
                    &nodes[node].at_some_time
                } else {
                    &nodes[node].throughout
                }
            })
            .map(|taken| taken.0.as_slice())
            .collect();

        let mut address = 0u64;
        loop {
            let before = address;
            lists.retain_mut(|list| {
                while let Some(&(low, high)) = list.first()
                    && low < address.saturating_add(item.padded)
                {
                    if high > address {
                        address = part.space.settle(high, item);
                    }
                    *list = &list[1..];
                }
                !list.is_empty()
            });
            if address == before {
                break;
            }
        }

        addresses[index] = address;
        let top = address.saturating_add(item.padded);
        for &(node, covered) in &met {
            nodes[node].at_some_time.insert(address, top);
            if covered {
                nodes[node].throughout.insert(address, top);
            }
        }
    }
    Ok(addresses)
}
