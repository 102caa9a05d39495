//! Works out where a block goes, and the driver calls that would put memory behind it.

use super::idle::IdlePiece;
use super::marks::Marks;
use super::table::{Address, Role, Slot, Table};
use crate::arena::{Effort, Heap};
use crate::ranges::{Lane, NodeId};
use std::cmp::Ordering;
use stowage_core::{Mark, Need, Paging};

/// The steps are in this order, so that addresses and bytes are free before they are needed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Unalias(Address, u64),
    Release(Address, u64),
    /// From, to, size: the old mapping stays as an alias if the device can do that.
    Move(Address, Address, u64),
    Create(Address, u64),
}

#[derive(Default)]
pub struct Plan {
    /// The free range, and the start and end of the block in it.
    pub free: Option<NodeId>,
    pub block: (u64, u64),
    /// The block, and the rest of the new homes that it reaches into.
    pub window: (u64, u64),
    /// From, to: aliases that become their pieces' homes again, with no driver call.
    pub returns: Vec<(Address, Address)>,
    pub steps: Vec<Step>,
    /// The idle pieces that it returns, moves or releases.
    pub donors: Vec<IdlePiece>,
    pub created: u64,
    pub released: u64,
    /// It takes more than was allowed, while idle pieces are waiting for some stream.
    pub could_wait: bool,
}

/// What a plan may do.
#[derive(Clone, Copy)]
pub struct Terms {
    pub paging: Paging,
    pub piece_size: u64,
    /// How much more the pool may hold before idle pieces are used instead.
    pub growth: u64,
    /// Memory is short, so no new piece reaches further past the block than it must.
    pub is_tight: bool,
    /// Idle pieces will not become clean, so small ones cannot make way for large ones.
    pub pieces_stay_dirty: bool,
    pub may_release: bool,
    /// The lanes of the request's stream.
    pub lanes: [Lane; 3],
}

enum Obstacle {
    /// Up to this offset, the addresses cannot be used now.
    Until(u64),
    /// The driver must be asked whether the work at an alias has finished.
    Unknown(Mark),
}

pub struct Planner<'a> {
    pub heap: &'a Heap,
    pub table: &'a mut Table,
    pub terms: Terms,
    /// The last that are known to have passed, and the first that are known not to have.
    pub passed: &'a Marks,
    pub unpassed: &'a Marks,
    /// The number of the last plan.
    pub plans: &'a mut u64,
}

impl Planner<'_> {
    /// Plans for the range that fits best or, when memory is short, for the one that takes the
    /// least. The error is a mark to ask the driver about first.
    pub fn place(&mut self, need: &Need<'_>) -> Result<Option<Plan>, Mark> {
        let effort = if self.terms.is_tight {
            Effort::LastResort
        } else {
            Effort::Usual
        };
        let mut best: Option<Plan> = None;
        for free in self.heap.candidates(need, effort) {
            let Some(plan) = self.first_place_in(free, need)? else {
                continue;
            };
            if !self.terms.is_tight || plan.growth() == 0 {
                return Ok(Some(plan));
            }
            best = best
                .filter(|best| best.growth() <= plan.growth())
                .or(Some(plan));
        }
        Ok(best)
    }

    fn first_place_in(&mut self, free: NodeId, need: &Need<'_>) -> Result<Option<Plan>, Mark> {
        let (range, size) = (self.heap.ranges.get(free), self.heap.rounded(need.size));
        let mut from = range.offset;
        loop {
            let start = from + self.heap.padding_at(range.region, from, need.alignment);
            if start + size > range.end() {
                return Ok(None);
            }
            let block = (start, start + size);
            let mut plan = Plan {
                free: Some(free),
                block,
                window: block,
                ..Plan::default()
            };
            *self.plans += 1;
            match self.lay_out(&mut plan, free) {
                Ok(homes) => {
                    self.fill(&mut plan, &homes, range.region);
                    return Ok(Some(plan));
                }
                Err(Obstacle::Until(end)) => from = end,
                Err(Obstacle::Unknown(mark)) => return Err(mark),
            }
        }
    }

    /// Divides what is not backed into homes for pieces. Each is a power of two at a multiple of its
    /// size, so that pieces fit each other's places. It returns those that no alias serves.
    fn lay_out(&mut self, plan: &mut Plan, free: NodeId) -> Result<Vec<(Address, u64)>, Obstacle> {
        let (heap, terms, (start, end)) = (self.heap, self.terms, plan.block);
        let (range, page) = (heap.ranges.get(free), terms.paging.page_size);
        let (region, mut at, mut homes) = (range.region, start / page * page, Vec::new());
        let mut index = self.table.of(region).len() - self.table.from((region, at)).len();
        while at < end {
            if let Some(&slot) = self
                .table
                .of(region)
                .get(index)
                .filter(|slot| slot.offset <= at)
            {
                let is_inside = range.offset <= slot.offset && slot.end() <= range.end();
                if slot.role == Role::Home || is_inside && self.take_back(plan, region, slot, free)
                {
                    (at, index) = (slot.end(), index + 1);
                    continue;
                }
            }
            let slots = &self.table.of(region)[index..];
            let near = || {
                slots
                    .iter()
                    .take_while(|slot| slot.offset < at + terms.piece_size)
            };
            let next_home = near()
                .find(|slot| slot.role == Role::Home)
                .map(|slot| slot.offset);
            let mut most = next_home.unwrap_or(u64::MAX).min(range.end());
            if terms.is_tight {
                most = most.min(end.next_multiple_of(page));
            }
            let size = (terms.piece_size).min(1 << (most - at).ilog2().min(at.trailing_zeros()));
            for alias in near().take_while(|slot| slot.offset < at + size) {
                self.check_can_unmap(alias)?;
                plan.steps
                    .push(Step::Unalias((region, alias.offset), alias.size));
                index += 1;
            }
            homes.push(((region, at), size));
            plan.widen(at, size);
            at += size;
        }
        Ok(homes)
    }

    fn check_can_unmap(&self, alias: &Slot) -> Result<(), Obstacle> {
        match alias.role {
            Role::Alias(None) if self.terms.may_release => Ok(()),
            Role::Alias(Some(mark)) if self.terms.may_release => {
                if self.passed.compare(mark).is_some_and(Ordering::is_le) {
                    return Ok(());
                }
                Err(
                    match self.unpassed.compare(mark).is_some_and(Ordering::is_ge) {
                        true => Obstacle::Until(alias.end()),
                        false => Obstacle::Unknown(mark),
                    },
                )
            }
            _ => Err(Obstacle::Until(alias.end())),
        }
    }

    /// Plans to use an alias as its piece's home again, if that piece is idle.
    fn take_back(&mut self, plan: &mut Plan, region: u32, alias: Slot, free: NodeId) -> bool {
        let near = plan.donors.last().map_or(free, |last| last.node);
        let piece = IdlePiece::find(self.heap, self.table, alias.piece, alias.size, near);
        let is_usable = |piece: &IdlePiece| {
            self.is_unspoken_for(piece, plan, region) && self.terms.may_move(piece)
        };
        let Some(piece) = piece.filter(is_usable) else {
            return false;
        };
        self.table.pieces[piece.number].plan = *self.plans;
        plan.returns.push((piece.home, (region, alias.offset)));
        plan.donors.push(piece);
        plan.widen(alias.offset, alias.size);
        true
    }

    fn is_unspoken_for(&self, piece: &IdlePiece, plan: &Plan, region: u32) -> bool {
        let ((start, end), (own_region, offset)) = (plan.block, piece.home);
        let is_in_block = own_region == region && offset < end && start < offset + piece.size;
        !is_in_block && self.table.pieces[piece.number].plan != *self.plans
    }

    /// Finds a piece for each home: a new one while the pool may grow, and then an idle one.
    fn fill(&mut self, plan: &mut Plan, homes: &[(Address, u64)], region: u32) {
        let (terms, mut donors) = (self.terms, Vec::new());
        if homes.iter().map(|home| home.1).sum::<u64>() > terms.growth && terms.may_release {
            donors = IdlePiece::all(self.heap, self.table, terms.is_tight);
            donors.retain(|piece| self.is_unspoken_for(piece, plan, region));
        }
        let is_withheld = donors.iter().any(|piece| !piece.is_clean);
        donors.retain(|piece| terms.may_move(piece));
        let (mut moves, mut homes) = (Vec::new(), Vec::from_iter(homes.iter().rev().copied()));
        while let Some((home, size)) = homes.pop() {
            let may_create = plan.created + size <= terms.growth;
            let donor = donors
                .iter()
                .position(|piece| !may_create && piece.size == size);
            if let Some(donor) = donor.map(|at| donors.remove(at)) {
                moves.push((size, donor.home, home));
                plan.donors.push(donor);
            } else if terms.pieces_stay_dirty
                && !may_create
                && donors.iter().any(|piece| piece.size < size)
            {
                homes.extend([((home.0, home.1 + size / 2), size / 2), (home, size / 2)]);
            } else {
                plan.created += size;
                plan.steps.push(Step::Create(home, size));
            }
        }
        keep_order(&mut moves);
        (plan.steps).extend(
            moves
                .into_iter()
                .map(|(size, from, to)| Step::Move(from, to, size)),
        );
        // Pieces of other sizes make way for new ones.
        plan.release(
            self.table,
            donors,
            plan.created.saturating_sub(terms.growth),
        );
        plan.could_wait = is_withheld && plan.growth() > terms.growth;
    }
}

impl Terms {
    /// Stream order keeps work at an alias ahead of the same stream's work at the new home.
    fn may_move(&self, piece: &IdlePiece) -> bool {
        let is_own = piece.lane.is_some_and(|lane| self.lanes.contains(&lane));
        self.may_release && (piece.is_clean || self.paging.aliasing && is_own)
    }
}

impl Plan {
    pub fn growth(&self) -> u64 {
        self.created.saturating_sub(self.released)
    }

    /// Adds the release of clean pieces, of at least `bytes` in all, and sorts the steps. No work is
    /// left at the aliases of a clean piece: it has been dirty or in use ever since it left them.
    pub fn release(&mut self, table: &Table, pieces: Vec<IdlePiece>, bytes: u64) {
        let mut numbers = Vec::new();
        for piece in pieces {
            if piece.is_clean && self.released < bytes {
                self.steps.push(Step::Release(piece.home, piece.size));
                self.donors.push(piece);
                self.released += piece.size;
                numbers.push(piece.number);
            }
        }
        if !numbers.is_empty() {
            numbers.sort_unstable();
            let is_theirs =
                |slot: &Slot| slot.role != Role::Home && numbers.binary_search(&slot.piece).is_ok();
            let aliases = table.all().filter(|(_, slot)| is_theirs(slot));
            (self.steps).extend(
                aliases.map(|(region, slot)| Step::Unalias((region, slot.offset), slot.size)),
            );
        }
        self.steps.sort_unstable();
        self.steps.dedup();
    }

    fn widen(&mut self, offset: u64, size: u64) {
        self.window = (self.window.0.min(offset), self.window.1.max(offset + size));
    }
}

/// Pairs the pieces of each size with their new homes in the same order, so that neighbours stay
/// neighbours and can move in one call. A move is a size, an old home and a new one.
fn keep_order(moves: &mut [(u64, Address, Address)]) {
    let mut homes: Vec<_> = moves.iter().map(|&(size, _, to)| (size, to)).collect();
    homes.sort_unstable();
    moves.sort_unstable();
    (moves.iter_mut().zip(homes)).for_each(|(step, (_, to))| step.2 = to);
}
