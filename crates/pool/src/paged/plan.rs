//! Works out where a block goes, and the driver calls that would put memory behind it.

use super::idle::{IdlePiece, IdleRanges};
use super::marks::Marks;
use super::rules::MOVES_WORTH_A_WORSE_FIT;
use super::table::{Address, Role, Slot, Table};
use crate::arena::{Effort, Heap};
use crate::ranges::{Lane, NodeId};
use foldhash::HashSet;
use std::cmp::Ordering;
use stowage_core::{Mark, Need};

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
    pub moved: u64,
    /// It takes more than was allowed, while idle pieces are waiting for some stream.
    pub could_wait: bool,
}

/// What a plan may do.
#[derive(Clone, Copy)]
pub struct Terms {
    pub aliasing: bool,
    pub piece_size: u64,
    /// How much more the pool may hold before idle pieces are used instead.
    pub growth: u64,
    /// Memory is short, so the place that takes the least of it is better than the best fit.
    pub is_tight: bool,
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
    pub idle_ranges: &'a mut IdleRanges,
}

impl Planner<'_> {
    /// Plans for the range that fits best, unless another spares many moves or, when memory is short,
    /// takes less. The error is a mark to ask the driver about first.
    pub fn place(&mut self, need: &Need<'_>) -> Result<Option<Plan>, Mark> {
        let effort = if self.terms.is_tight {
            Effort::LastResort
        } else {
            Effort::Usual
        };
        let mut best: Option<Plan> = None;
        let mut candidates = Vec::from_iter(self.heap.candidates(need, effort));
        // Among several streams, a worse fit takes room that another would have had to itself.
        if !self.heap.lanes.has_several_streams() {
            candidates.sort_by_key(|&free| self.moves_for(free, need) / MOVES_WORTH_A_WORSE_FIT);
        }
        for free in candidates {
            let Some(plan) = self.first_place_in(free, need)? else {
                continue;
            };
            if !self.terms.is_tight || plan.created == 0 {
                return Ok(Some(plan));
            }
            best = best
                .filter(|best| best.created <= plan.created)
                .or(Some(plan));
        }
        Ok(best)
    }

    /// About how many pieces would move for a block at the start of a free range.
    fn moves_for(&self, free: NodeId, need: &Need<'_>) -> u64 {
        let (range, size) = (self.heap.ranges.get(free), self.terms.piece_size);
        let (start, end) = (range.offset / size * size, range.offset + need.size);
        let slots = self.table.within((range.region, start), end);
        let homes = slots.iter().filter(|slot| slot.role == Role::Home).count();
        (end - start)
            .div_ceil(size)
            .saturating_sub(homes as u64 + self.terms.growth / size)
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

    /// Finds the homes that the block lacks, and returns those that no alias serves.
    fn lay_out(&mut self, plan: &mut Plan, free: NodeId) -> Result<Vec<u64>, Obstacle> {
        let (range, size) = (self.heap.ranges.get(free), self.terms.piece_size);
        let (region, start, mut homes) = (range.region, plan.block.0 / size * size, Vec::new());
        let mut index = self.table.of(region).len() - self.table.from((region, start)).len();
        for at in (start..plan.block.1).step_by(size as usize) {
            let slot = self
                .table
                .of(region)
                .get(index)
                .copied()
                .filter(|slot| slot.offset == at);
            index += usize::from(slot.is_some());
            match slot {
                Some(slot) if slot.role == Role::Home => continue,
                // Another thread has claimed a part of it.
                _ if at < range.offset || at + size > range.end() => {
                    return Err(Obstacle::Until(at + size));
                }
                Some(alias) if self.take_back(plan, region, alias, free) => {}
                Some(alias) => {
                    self.check_can_unmap(&alias)?;
                    plan.steps.push(Step::Unalias((region, at), size));
                    homes.push(at);
                }
                None => homes.push(at),
            }
            plan.window = (plan.window.0.min(at), plan.window.1.max(at + size));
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
        true
    }

    fn is_unspoken_for(&self, piece: &IdlePiece, plan: &Plan, region: u32) -> bool {
        let ((start, end), (own_region, offset)) = (plan.block, piece.home);
        let is_in_block = own_region == region && offset < end && start < offset + piece.size;
        !is_in_block && self.table.pieces[piece.number].plan != *self.plans
    }

    /// Finds a piece for each home: a new one while the pool may grow, and then an idle one.
    fn fill(&mut self, plan: &mut Plan, homes: &[u64], region: u32) {
        let (terms, size, mut donors) = (self.terms, self.terms.piece_size, Vec::new());
        let wanted = homes.len().saturating_sub((terms.growth / size) as usize);
        let mut is_withheld = false;
        if wanted != 0 && terms.may_release {
            let urgency = if terms.is_tight { usize::MAX } else { wanted };
            (self.idle_ranges).refresh(self.heap, self.table, size, urgency);
            let idle = self.idle_ranges.pieces(self.heap, self.table);
            donors.extend(
                idle.filter(|piece| self.is_unspoken_for(piece, plan, region))
                    .inspect(|piece| is_withheld |= !piece.is_clean)
                    .filter(|piece| terms.may_move(piece))
                    .take(wanted),
            );
        }
        let (new, moved) = homes.split_at(homes.len() - donors.len());
        // In rising order, neighbours stay neighbours and can move in one call.
        let moves = donors.iter().rev().zip(moved);
        (plan.steps).extend(moves.map(|(donor, &to)| Step::Move(donor.home, (region, to), size)));
        (plan.steps).extend(new.iter().map(|&at| Step::Create((region, at), size)));
        (plan.created, plan.moved) = (new.len() as u64 * size, moved.len() as u64 * size);
        plan.could_wait = is_withheld && plan.created > terms.growth;
        plan.donors.extend(donors);
    }
}

impl Terms {
    /// Stream order keeps work at an alias ahead of the same stream's work at the new home.
    fn may_move(&self, piece: &IdlePiece) -> bool {
        let is_own = piece.lane.is_some_and(|lane| self.lanes.contains(&lane));
        self.may_release && (piece.is_clean || self.aliasing && is_own)
    }
}

impl Plan {
    /// Plans the release of clean pieces. No work is left at the aliases of such a piece: it has
    /// been dirty or in use ever since it left them.
    pub fn release(table: &Table, pieces: Vec<IdlePiece>) -> Self {
        let Some(size) = pieces.first().map(|piece| piece.size) else {
            return Self::default();
        };
        let numbers: HashSet<_> = pieces.iter().map(|piece| piece.number).collect();
        let slots = table
            .all()
            .filter(|(_, slot)| numbers.contains(&slot.piece));
        let step = |(region, slot): (u32, &Slot)| match slot.role {
            Role::Home => Step::Release((region, slot.offset), size),
            _ => Step::Unalias((region, slot.offset), size),
        };
        let mut steps: Vec<_> = slots.map(step).collect();
        steps.sort_unstable();
        Self {
            steps,
            donors: pieces,
            ..Self::default()
        }
    }
}
