//! Which move to try next.
//!
//! A valley is a level run of sections whose neighbours are higher. Only items that lie within it
//! can cover its floor, so valleys may be filled in any order. The search starts with the section
//! that has the fewest ways to be filled and has failed most often.

use std::ops::Range;

use super::state::{DONE, State};

pub(super) enum Move {
    Place(usize),
    Defer(usize),
    Flood { valley: Range<usize>, rim: u64 },
}

pub(super) struct Brancher {
    /// Whether only the lowest valleys compete.
    pub bottom_up: bool,
    /// The recent dead ends in each section, plus one.
    failures: Vec<u64>,
    /// Scratch: how the number of ready items changes at each section.
    changes: Vec<i64>,
}

impl Brancher {
    pub fn new(sections: usize) -> Self {
        Self {
            bottom_up: false,
            failures: vec![1; sections],
            changes: vec![0; sections + 1],
        }
    }

    pub fn blame(&mut self, sections: Range<usize>) {
        self.failures[sections]
            .iter_mut()
            .for_each(|count| *count += 1);
    }

    /// Lets old dead ends count for less.
    pub fn fade(&mut self) {
        self.failures
            .iter_mut()
            .for_each(|count| *count -= *count / 4);
    }

    /// The next move, or `None` once everything is placed.
    pub fn choose(&mut self, state: &State<'_>) -> Option<Move> {
        let mut best = None;
        for (valley, rim) in valleys(state) {
            if !self.count_ready(state, &valley) {
                return Some(Move::Flood { valley, rim });
            }
            let mut ready = 0;
            for section in valley {
                ready += self.changes[section];
                if ready == 0 {
                    continue;
                }
                let (floor, slack) = (state.floors[section], state.slack(section));
                // With slack, leaving the floor bare is one more way.
                let ways = ready.unsigned_abs() + u64::from(slack > 0);
                let ease = (ways << 32) / self.failures[section];
                let key = if self.bottom_up {
                    (floor, ease, slack)
                } else {
                    (ease, slack, floor)
                };
                let candidate = (ways > 1, key, section);
                if best.is_none_or(|best| candidate < best) {
                    best = Some(candidate);
                }
            }
        }
        let (.., section) = best?;
        let on_floor = |&index: &usize| {
            let bound = state.bounds[index];
            bound.ready && bound.low == state.floors[section]
        };
        let candidates = state.cover.live[section].iter().copied().filter(on_floor);
        candidates
            .min_by_key(|&index| state.ranks[index])
            .map(Move::Place)
    }

    /// Fills in `changes` for a valley, and says whether any item within it is ready.
    fn count_ready(&mut self, state: &State<'_>, valley: &Range<usize>) -> bool {
        self.changes[valley.start..=valley.end].fill(0);
        let mut any = false;
        for index in state.cover.first[valley.start]..state.cover.first[valley.end] {
            let item = &state.part.items[index];
            if state.bounds[index].ready && item.end <= valley.end {
                self.changes[item.start] += 1;
                self.changes[item.end] -= 1;
                any = true;
            }
        }
        any
    }
}

/// Each valley, with the floor of its lower neighbour. A border that no unplaced item crosses is
/// a wall: the two sides no longer affect each other.
fn valleys(state: &State<'_>) -> impl Iterator<Item = (Range<usize>, u64)> {
    let (floors, joins) = (&state.floors, &state.joins);
    let mut end = 0;
    std::iter::from_fn(move || {
        loop {
            let (start, floor) = (end, *floors.get(end)?);
            end += 1;
            while joins[end] > 0 && floors[end] == floor {
                end += 1;
            }
            let left = if joins[start] > 0 {
                floors[start - 1]
            } else {
                DONE
            };
            let right = if joins[end] > 0 { floors[end] } else { DONE };
            if floor < left.min(right) {
                return Some((start..end, left.min(right)));
            }
        }
    })
}
