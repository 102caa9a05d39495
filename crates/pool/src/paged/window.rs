//! The place chosen for a block that no hole could take, while its gaps are being backed.

use super::map::{self, Piece};
use super::rules::Rules;
use crate::ranges::{Lane, NodeId, Ranges};
use crate::stock::Stock;
use stowage_core::{Block, Need};

/// Ranges held as used nodes, so that no other thread takes them while the lock is released.
pub struct Window {
    offset: u64,
    /// The parts that are backed already, and the lanes that they came from.
    backed: Vec<(NodeId, Lane)>,
    /// The pieces to map.
    pub gaps: Vec<Piece>,
    /// The idle pieces to give up for them.
    pub donors: Vec<Piece>,
}

impl Window {
    pub fn open(stock: &mut Stock, need: &Need<'_>, rules: &Rules) -> Option<Self> {
        let unmapped = stock.pages.as_ref()?.unmapped;
        let (first, offset) = choose(stock, need, unmapped, rules.page)?;
        let end = offset + stock.rounded(need.size);
        let parts: Vec<_> = covering(&stock.ranges, first, end).collect();
        let missing: u64 = parts
            .iter()
            .map(|&part| gap(&stock.ranges, part, unmapped, offset, end, rules.page))
            .map(|(from, to)| to - from)
            .sum();
        let mut window = Self {
            offset,
            backed: Vec::new(),
            gaps: Vec::new(),
            donors: Vec::new(),
        };
        for part in parts {
            let range = *stock.ranges.get(part);
            let lane = range.lane()?;
            if lane != unmapped {
                let from = range.offset.max(offset);
                window.backed.push((
                    stock.ranges.carve(part, from, range.end().min(end) - from),
                    lane,
                ));
                continue;
            }
            let (mut from, mut to) = gap(&stock.ranges, part, unmapped, offset, end, rules.page);
            if to >= end && missing + rules.stretch <= rules.room {
                to = to.max(from + rules.stretch).min(range.end());
            }
            while from < to {
                // Equal pieces, each ending on a page even if the gap does not start on one.
                let start = from / rules.page * rules.page;
                let share = (to - start) / (to - start).div_ceil(rules.piece);
                let next = (start + share).next_multiple_of(rules.page).min(to);
                let node = stock.ranges.carve(part, from, next - from);
                window.gaps.push(Piece {
                    node,
                    offset: from,
                    size: next - from,
                    mapped: false,
                });
                from = next;
            }
        }
        if rules.may_release {
            let wanted: u64 = window.gaps.iter().map(|gap| gap.size).sum();
            window.donors = map::take_idle(stock, wanted.saturating_sub(rules.allowance));
        }
        Some(window)
    }

    /// Puts everything back as the driver calls left it, and cuts the block if all gaps are mapped.
    pub fn close(self, stock: &mut Stock, need: &Need<'_>, rules: &Rules) -> Option<Block> {
        let clean = stock.lanes.clean;
        self.donors
            .iter()
            .for_each(|donor| _ = donor.put_back(stock, clean));
        let given_up = self
            .donors
            .iter()
            .filter(|donor| !donor.mapped)
            .map(|donor| donor.size);
        let mapped = self
            .gaps
            .iter()
            .filter(|gap| gap.mapped)
            .map(|gap| gap.size)
            .sum();
        stock
            .pages
            .as_mut()?
            .slack
            .note(rules, need, given_up, mapped);
        // A dirty lane may have been sealed meanwhile, and its number given to another stream.
        let own = stock.lanes.open(&mut stock.ranges, need.stream);
        let complete = self.gaps.iter().all(|gap| gap.mapped);
        for &(node, lane) in &self.backed {
            stock.ranges.free(
                if lane == clean && !complete {
                    clean
                } else {
                    own
                },
                node,
            );
        }
        let (last, others) = self.gaps.split_last()?;
        if !complete {
            self.gaps
                .iter()
                .for_each(|gap| _ = gap.put_back(stock, clean));
            return None;
        }
        others.iter().for_each(|gap| _ = gap.put_back(stock, own));
        let joined = last.put_back(stock, own)?;
        let node = stock
            .ranges
            .carve(joined, self.offset, stock.rounded(need.size));
        Some(stock.block(node, 0, need.size))
    }
}

/// The first node and the offset of the place that needs the fewest new pages.
fn choose(stock: &Stock, need: &Need<'_>, unmapped: Lane, page: u64) -> Option<(NodeId, u64)> {
    let (ranges, size) = (&stock.ranges, stock.rounded(need.size));
    let lanes = stock.lanes.usable_by(need.stream);
    let usable = |node: &NodeId| {
        ranges
            .get(*node)
            .lane()
            .is_some_and(|lane| lane == unmapped || lanes.contains(&lane))
    };
    let mut best = None;
    for void in ranges.at_least(unmapped.holes(), 0) {
        let earlier = || {
            std::iter::successors(ranges.before(void).filter(usable), |&node| {
                ranges.before(node).filter(usable)
            })
        };
        // Each run of usable nodes is looked at once, from its first unmapped one.
        if earlier().any(|node| ranges.get(node).lane() == Some(unmapped)) {
            continue;
        }
        let start = earlier().last().unwrap_or(void);
        let run: Vec<_> =
            std::iter::successors(Some(start), |&node| ranges.after(node).filter(usable)).collect();
        let (run_start, run_end) = (ranges.get(start).offset, ranges.get(*run.last()?).end());
        for &first in &run {
            let offset = ranges.get(first).offset + stock.padding(first, need.alignment);
            if offset + size > run_end {
                break;
            }
            if offset >= ranges.get(first).end() {
                continue;
            }
            let gaps = covering(ranges, first, offset + size)
                .map(|node| gap(ranges, node, unmapped, offset, offset + size, page));
            let missing: u64 = gaps.map(|(from, to)| to - from).sum();
            let score = (missing, run_end - run_start, offset);
            if missing != 0 && best.is_none_or(|(least, _, _)| score < least) {
                best = Some((score, first, offset));
            }
        }
    }
    best.map(|(_, first, offset)| (first, offset))
}

/// The nodes from `first` that start below `end`.
fn covering(ranges: &Ranges, first: NodeId, end: u64) -> impl Iterator<Item = NodeId> {
    std::iter::successors(Some(first), |&node| ranges.after(node))
        .take_while(move |&node| ranges.get(node).offset < end)
}

/// The part of a node that must be mapped to back the range from `offset` to `end`.
fn gap(
    ranges: &Ranges,
    node: NodeId,
    unmapped: Lane,
    offset: u64,
    end: u64,
    page: u64,
) -> (u64, u64) {
    let range = ranges.get(node);
    match range.lane() == Some(unmapped) {
        true => (
            range.offset.max(offset / page * page),
            range.end().min(end.next_multiple_of(page)),
        ),
        false => (0, 0),
    }
}
