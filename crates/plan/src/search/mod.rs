//! An exact search for a layout within a capacity, run as many short attempts in varied orders.
//!
//! Grounded layouts and the bound for each section come from Moffitt's MiniMalloc (ASPLOS 2023).

mod branch;
mod cover;
mod order;
mod state;

use std::ops::Range;

use fastrand::Rng;

use crate::budget::{Budget, Spent};
use crate::part::Part;
use branch::{Brancher, Move};
use cover::Cover;
use state::{Conflict, State, hull};

/// The search lists every item under each of its sections. This caps that at 32 MiB.
const MAX_CELLS: u64 = 1 << 22;

/// The dead ends that the shortest attempts may meet.
const DEAD_ENDS: u64 = 100;

pub(crate) enum Outcome {
    Found(Vec<u64>),
    /// Every grounded layout was ruled out.
    Impossible,
    GaveUp,
}

/// A move that stands.
struct Frame {
    step: Move,
    mark: usize,
    /// The sections that the move changed.
    touched: Range<usize>,
    /// The sections that led to the move.
    reason: Conflict,
}

/// What carries over from one attempt on a part to the next.
pub(crate) struct Search {
    brancher: Brancher,
    attempts: u64,
    /// Items and sections looked at, starting at an estimate for the first attempt.
    pub work: u64,
}

impl Search {
    /// `None` if the part is too large to search.
    pub fn new(part: &Part) -> Option<Self> {
        let cells: u64 = part.items.iter().map(|item| item.span().len() as u64).sum();
        (cells <= MAX_CELLS).then(|| Self {
            brancher: Brancher::new(part.sections()),
            attempts: 0,
            work: cells + part.items.len() as u64 * part.sections() as u64,
        })
    }

    /// Looks for a layout no higher than `capacity`. Attempts grow without limit, so some attempt
    /// ends in an answer.
    pub fn attempt(
        &mut self,
        part: &Part,
        capacity: u64,
        rng: &mut Rng,
        budget: &mut Budget,
    ) -> Result<Outcome, Spent> {
        self.attempts += 1;
        self.brancher.fade();
        self.brancher.bottom_up = rng.bool();
        let (cover, ranks) = (Cover::new(part), order::draw_ranks(part, rng));
        let mut state = State::new(part, &cover, &ranks, capacity);
        let dead_ends = luby(self.attempts).saturating_mul(DEAD_ENDS);
        let outcome = self.explore(&mut state, dead_ends, budget);
        self.work += state.work;
        outcome
    }

    fn explore(
        &mut self,
        state: &mut State<'_>,
        mut dead_ends: u64,
        budget: &mut Budget,
    ) -> Result<Outcome, Spent> {
        let mut frames = Vec::new();
        let mut retry = None;
        while dead_ends > 0 {
            budget.step()?;
            self.work += 4 * state.part.sections() as u64;
            let Some((step, reason)) = retry.take().or_else(|| self.advance(state)) else {
                return Ok(Outcome::Found(std::mem::take(&mut state.addresses)));
            };
            let mark = state.mark();
            let result = match &step {
                Move::Place(index) => state.place(*index),
                Move::Defer(index) => state.defer(*index),
                Move::Flood { valley, rim } => state.flood(valley.clone(), *rim),
            };
            frames.push(Frame {
                step,
                mark,
                touched: state.touched.clone(),
                reason,
            });
            if let Err(conflict) = result {
                dead_ends -= 1;
                self.brancher.blame(conflict.clone());
                retry = jump_back(state, &mut frames, conflict);
                if retry.is_none() {
                    return Ok(Outcome::Impossible);
                }
            }
        }
        Ok(Outcome::GaveUp)
    }

    /// A new move, and the sections that it depends on.
    fn advance(&mut self, state: &State<'_>) -> Option<(Move, Conflict)> {
        let step = self.brancher.choose(state)?;
        let reason = match &step {
            Move::Place(index) | Move::Defer(index) => state.part.items[*index].span(),
            Move::Flood { valley, .. } => {
                let joined = |border: usize| usize::from(state.joins[border] > 0);
                valley.start - joined(valley.start)..valley.end + joined(valley.end)
            }
        };
        Some((step, reason))
    }
}

/// Undoes moves up to the last placing that bears on a dead end, and returns its alternative.
///
/// Moves elsewhere are not retried, so stretches of time that have come apart add their costs
/// where they would otherwise multiply them.
fn jump_back(
    state: &mut State<'_>,
    frames: &mut Vec<Frame>,
    mut conflict: Conflict,
) -> Option<(Move, Conflict)> {
    loop {
        let frame = frames.pop()?;
        state.undo(frame.mark);
        if frame.touched.start < conflict.end && conflict.start < frame.touched.end {
            conflict = hull(&conflict, &frame.reason);
            if let Move::Place(index) = frame.step {
                return Some((Move::Defer(index), conflict));
            }
        }
    }
}

/// Luby's restart sequence, from `position` 1: 1, 1, 2, 1, 1, 2, 4, 1, …
fn luby(mut position: u64) -> u64 {
    while !(position + 1).is_power_of_two() {
        position -= (1 << position.ilog2()) - 1;
    }
    position.div_ceil(2)
}

#[cfg(test)]
mod tests;
