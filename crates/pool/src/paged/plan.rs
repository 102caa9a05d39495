//! Works out the driver calls that would put memory behind a block. It changes nothing.

use super::idle::{IdleIndex, IdlePiece};
use super::table::{Address, Table};
use crate::arena::Heap;
use crate::ranges::{Lane, Node};
use stowage_core::Paging;

/// How many idle pieces are looked at for one of the right size, beyond those that are needed.
const EXTRA_DONORS: usize = 32;
/// A plan starts with room for this many, since growing its lists took a twentieth of a move's time.
const USUAL_STEPS: usize = 16;

/// The steps are in this order, so that addresses and bytes are free before they are needed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    Unalias(Address, u64),
    Release(Address, u64),
    /// From, to, size: the old mapping stays as an alias if the device can do that.
    Move(Address, Address, u64),
    Create(Address, u64),
    /// From, to: an alias becomes the piece's home again, with no driver call.
    Return(Address, Address),
}

#[derive(Default)]
pub struct Plan {
    pub steps: Vec<Step>,
    /// The idle pieces that it moves or releases.
    pub donors: Vec<IdlePiece>,
    /// The block, and the rest of the new homes that it reaches into.
    pub window: (u64, u64),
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
    pub may_call_driver: bool,
    /// The lanes of the request's stream.
    pub lanes: [Lane; 3],
}

/// An alias with unfinished work is in the way, up to this offset.
pub struct Blocked(pub u64);

pub struct Planner<'a> {
    pub heap: &'a Heap,
    pub table: &'a Table,
    pub idle: &'a mut IdleIndex,
    pub terms: Terms,
}

impl Planner<'_> {
    /// Plans for the block from `start` to `end` in a free range. It gives nothing only if the plan
    /// would call the driver, and the terms forbid that.
    pub fn plan(&mut self, free: &Node, start: u64, end: u64) -> Result<Option<Plan>, Blocked> {
        let mut plan = Plan {
            steps: Vec::with_capacity(USUAL_STEPS),
            donors: Vec::with_capacity(USUAL_STEPS),
            window: (start, end),
            ..Plan::default()
        };
        let slots = self.lay_out(&mut plan, free, start, end)?;
        if !(slots.is_empty() || self.terms.may_call_driver) {
            return Ok(None);
        }
        self.fill(&mut plan, &slots, (free.region, start), end);
        plan.steps.sort_unstable();
        plan.steps.dedup();
        Ok(Some(plan))
    }

    /// Plans to release clean pieces of at least `bytes` in all. It also says whether others are
    /// waiting for some stream.
    pub fn release(heap: &Heap, table: &Table, idle: &mut IdleIndex, bytes: u64) -> Plan {
        let mut plan = Plan::default();
        idle.visit(heap, table, |piece| {
            plan.could_wait |= !piece.is_clean;
            release(&mut plan, table, piece);
            plan.released < bytes
        });
        plan.steps.sort_unstable();
        plan
    }

    /// Divides what is not backed into homes for pieces. Each is a power of two at a multiple of its
    /// size, so that pieces fit each other's places. It returns those that no alias serves.
    fn lay_out(
        &self,
        plan: &mut Plan,
        free: &Node,
        start: u64,
        end: u64,
    ) -> Result<Vec<(Address, u64)>, Blocked> {
        let (table, terms, region) = (self.table, self.terms, free.region);
        let (page, mut slots, mut at) = (terms.paging.page_size, Vec::new(), start);
        let mut gap_end = start;
        loop {
            if at >= gap_end.min(end) {
                at = table.backed_to((region, at), end);
                if at >= end {
                    return Ok(slots);
                }
                at = at / page * page;
                gap_end = (table.next_home((region, at)).unwrap_or(u64::MAX)).min(free.end());
            }
            let size = match self.returning_piece((region, at), gap_end, plan, (start, end)) {
                Some(piece) => {
                    plan.steps.push(Step::Return(piece.home, (region, at)));
                    plan.donors.push(piece);
                    piece.size
                }
                None => {
                    let most = if terms.is_tight {
                        gap_end.min(end.next_multiple_of(page))
                    } else {
                        gap_end
                    };
                    let size = terms
                        .piece_size
                        .min(1 << (most - at).ilog2().min(at.trailing_zeros()));
                    for (address, alias) in table.aliases_in((region, at), at + size) {
                        if !(terms.may_release && table.can_unmap(alias)) {
                            return Err(Blocked(address.1 + alias.size));
                        }
                        plan.steps.push(Step::Unalias(address, alias.size));
                    }
                    slots.push(((region, at), size));
                    if !terms.may_call_driver {
                        return Ok(slots);
                    }
                    size
                }
            };
            plan.window = (plan.window.0.min(at), plan.window.1.max(at + size));
            at += size;
        }
    }

    /// The piece that is still mapped at `address`, if it can simply be used there again.
    fn returning_piece(
        &self,
        address: Address,
        gap_end: u64,
        plan: &Plan,
        block: (u64, u64),
    ) -> Option<IdlePiece> {
        let alias = self.table.alias(address)?;
        let (_, piece) = self
            .idle
            .find(self.heap, self.table.home_of(alias)?, alias.size)?;
        let fits = !alias.is_going && address.1 + alias.size <= gap_end;
        let is_spoken_for = overlaps(piece, (address.0, block.0), block.1) || plan.has_donor(piece);
        (fits && !is_spoken_for && self.terms.may_move(piece)).then_some(piece)
    }

    /// Finds a piece for each slot: a new one while the pool may grow, and then an idle one.
    fn fill(&mut self, plan: &mut Plan, slots: &[(Address, u64)], start: Address, end: u64) {
        let (table, terms) = (self.table, self.terms);
        let wanted: u64 = slots.iter().map(|slot| slot.1).sum();
        let paging = terms.paging;
        let (mut donors, mut is_withheld) = (Vec::new(), false);
        if wanted > terms.growth && terms.may_release {
            let (mut found, mut extra) = (0, 0);
            let mut lacking: Vec<_> = slots.iter().map(|slot| slot.1).collect();
            self.idle.visit(self.heap, table, |piece| {
                if !overlaps(piece, start, end) && !plan.has_donor(piece) {
                    is_withheld |= !piece.is_clean;
                    if terms.may_move(piece) {
                        donors.push(piece);
                        extra += usize::from(found >= wanted);
                        found += piece.size
                            * u64::from(piece.is_clean || piece.size == terms.piece_size);
                        let served = lacking.iter().position(|&size| size == piece.size);
                        if let Some(at) = served {
                            lacking.swap_remove(at);
                        }
                    }
                }
                extra < EXTRA_DONORS && !lacking.is_empty()
            });
        }
        let (mut moves, mut unserved) = (Vec::new(), Vec::new());
        let mut halves = Vec::new();
        let mut slots = slots.iter().copied();
        while let Some((home, size)) = halves.pop().or_else(|| slots.next()) {
            let serves = |piece: &IdlePiece| piece.size == size;
            match donors
                .iter()
                .position(serves)
                .filter(|_| plan.created + size > terms.growth)
            {
                Some(at) => {
                    moves.push((size, donors[at].home, home));
                    plan.donors.push(donors.remove(at));
                }
                None if terms.pieces_stay_dirty
                    && plan.created + size > terms.growth
                    && donors.iter().any(|piece| piece.size < size) =>
                {
                    halves.extend([((home.0, home.1 + size / 2), size / 2), (home, size / 2)]);
                }
                None => {
                    plan.created += size;
                    unserved.push(Step::Create(home, size));
                }
            }
        }
        if !paging.aliasing {
            keep_order(&mut moves);
        }
        plan.steps.extend(
            moves
                .into_iter()
                .map(|(size, from, to)| Step::Move(from, to, size)),
        );
        plan.steps.append(&mut unserved);
        // Pieces of other sizes make way for new ones.
        for piece in donors {
            if plan.growth() > terms.growth {
                release(plan, table, piece);
            }
        }
        plan.could_wait = is_withheld && plan.growth() > terms.growth;
    }
}

impl Terms {
    /// Stream order keeps work at an alias ahead of the same stream's work at the new home.
    fn may_move(&self, piece: IdlePiece) -> bool {
        let is_own = piece.lane.is_some_and(|lane| self.lanes.contains(&lane));
        self.may_release && (piece.is_clean || self.paging.aliasing && is_own)
    }
}

impl Plan {
    pub fn growth(&self) -> u64 {
        self.created.saturating_sub(self.released)
    }

    pub fn calls_driver(&self) -> bool {
        self.steps
            .iter()
            .any(|step| !matches!(step, Step::Return(..)))
    }

    fn has_donor(&self, piece: IdlePiece) -> bool {
        self.donors.iter().any(|donor| donor.home == piece.home)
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

fn overlaps(piece: IdlePiece, (region, start): Address, end: u64) -> bool {
    piece.home.0 == region && piece.home.1 < end && start < piece.home.1 + piece.size
}

/// Adds the release of a piece, if it is clean. No work is left at its aliases then: it has been
/// dirty or in use ever since it left them.
fn release(plan: &mut Plan, table: &Table, piece: IdlePiece) {
    let aliases = table
        .piece(piece.home)
        .map_or(&[][..], |piece| &piece.aliases);
    let is_going = |&address: &Address| table.alias(address).is_some_and(|alias| alias.is_going);
    if piece.is_clean && !aliases.iter().any(is_going) {
        plan.steps.extend(
            aliases
                .iter()
                .map(|&address| Step::Unalias(address, piece.size)),
        );
        plan.steps.push(Step::Release(piece.home, piece.size));
        plan.donors.push(piece);
        plan.released += piece.size;
    }
}
