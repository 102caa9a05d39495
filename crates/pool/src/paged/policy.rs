//! What the paged pool does when the best place for a block has no memory behind it.

use super::claim::{Claim, Pages};
use super::marks::Marks;
use super::plan::{Plan, Planner, Step, Terms};
use super::rules::{Slack, piece_size};
use super::table::Role;
use crate::arena::{Arena, BackedParts, Heap, MakeRoom, Refill, SharedHeap, decline, is_refusal};
use crate::ranges::{Node, NodeId, Spares};
use std::cmp::Ordering;
use std::sync::Arc;
use std::time::Duration;
use stowage_core::{Block, Error, ErrorKind, Mark, Need, Paging, Result, StreamId, Supply};

pub struct Paged {
    heap: SharedHeap<Pages>,
    paging: Paging,
    piece_size: u64,
    /// That of the whole pool.
    slack: Arc<Slack>,
}

/// What a request has tried so far.
#[derive(Default)]
struct Tried {
    unpassed: Marks,
    waiting_for_streams: bool,
    making_room: bool,
    /// A move or release has failed, perhaps because a capture has just opened.
    moving: bool,
    /// The bytes that it was refused, and the refusal.
    growing: Option<(u64, Error)>,
}

/// What a request does next.
enum Next {
    Return(Result<Block>),
    Run(Box<Claim>),
    AskAbout(Mark),
    WaitForStreams,
    MakeRoom(u64),
    Reserve,
    BeRefused(u64),
}

impl Paged {
    pub fn new(supply: &Supply, paging: Paging, class: usize, slack: Arc<Slack>) -> Self {
        let heap = SharedHeap::new(supply.clone(), Spares::EndsOfRegions, Pages::default());
        Self {
            heap,
            paging,
            piece_size: piece_size(paging.page_size, class),
            slack,
        }
    }

    fn back_a_block(&self, need: &Need<'_>, make_room: MakeRoom<'_>) -> Result<Block> {
        let mut tried = Tried::default();
        loop {
            let (growth, result) = match self
                .heap
                .with(|heap, pages| self.decide(heap, pages, need, &tried))
            {
                Next::Return(result) => return result,
                Next::Run(mut claim) => {
                    let result = self.run(&mut claim, need);
                    if claim
                        .failed_step()
                        .is_some_and(|step| !matches!(step, Step::Create(..)))
                        && !tried.moving
                    {
                        tried.moving = true;
                        continue;
                    }
                    (claim.plan.created, result)
                }
                Next::BeRefused(growth) => match self.heap.supply.check_room(growth) {
                    Ok(()) => continue,
                    Err(refusal) => (growth, Err(refusal)),
                },
                Next::AskAbout(mark) => {
                    if !self.ask_about(mark) {
                        tried.unpassed.set(mark);
                    }
                    continue;
                }
                Next::WaitForStreams => {
                    tried.waiting_for_streams = true;
                    self.heap.settle_for(need);
                    continue;
                }
                Next::MakeRoom(growth) => {
                    tried.making_room = true;
                    make_room(growth)?;
                    continue;
                }
                Next::Reserve => {
                    self.reserve(need)?;
                    continue;
                }
            };
            match result {
                Err(refusal)
                    if refusal.kind() == ErrorKind::OutOfMemory && tried.growing.is_none() =>
                {
                    tried.growing = Some((growth, refusal));
                }
                result => return result,
            }
        }
    }

    fn decide(&self, heap: &mut Heap, pages: &mut Pages, need: &Need<'_>, tried: &Tried) -> Next {
        let supply = &self.heap.supply;
        let is_tight = tried.growing.is_some();
        match is_tight {
            // The rest of a stream's last piece then joins the addresses after it.
            _ if heap.keeps_streams_apart => {
                heap.lanes.gather_from_all(&mut heap.ranges, need.stream)
            }
            true => heap.lanes.gather(&mut heap.ranges, need.stream),
            false => heap.lanes.gather_if_alone(&mut heap.ranges, need.stream),
        }
        let (allowance, room) = (self.slack.allowance(need.peak_since_trim), supply.room());
        let (paging, is_shared) = (self.paging, heap.lanes.has_several_streams());
        let were_apart = is_shared && heap.keeps_streams_apart;
        let terms = Terms {
            aliasing: paging.aliasing,
            piece_size: self.piece_size,
            growth: allowance.saturating_sub(supply.held_bytes()).min(room)
                * u64::from(!(is_tight || need.exact || tried.making_room)),
            is_tight,
            may_release: !tried.moving && supply.may_release(),
            lanes: heap.lanes.usable_by(need.stream),
        };
        let mut planner = Planner {
            heap,
            table: &mut pages.table,
            terms,
            passed: &pages.passed,
            unpassed: &tried.unpassed,
            plans: &mut pages.plans,
            idle_ranges: &mut pages.idle_ranges,
        };
        let plan = match planner.place(need) {
            Ok(Some(plan)) => plan,
            Ok(None) => return Next::Reserve,
            Err(mark) => return Next::AskAbout(mark),
        };
        let growth = plan.created;
        // On a device that is behind, what a stream gives away comes back too late, and both grow.
        let is_behind = plan.could_wait && tried.waiting_for_streams;
        heap.keeps_streams_apart |= is_behind && is_shared && supply.device().tracks_all_work();
        let should_wait = plan.could_wait && !were_apart;
        match &tried.growing {
            _ if need.may_decline && growth > terms.growth => Next::Return(Err(decline())),
            _ if should_wait && !tried.waiting_for_streams => Next::WaitForStreams,
            _ if growth > terms.growth && !tried.making_room => Next::MakeRoom(growth),
            Some((refused, refusal)) if growth >= *refused && growth != 0 => {
                Next::Return(Err(refusal.clone()))
            }
            _ if growth > room => Next::BeRefused(growth),
            _ => {
                self.slack.earn(plan.moved);
                let owner = (need.stream, supply.mark(need.stream));
                let claim = Claim::new(heap, pages, plan, paging.aliasing, owner);
                match claim.plan.steps.is_empty() {
                    true => Next::Return(Self::finish(&claim, heap, pages, need)),
                    false => Next::Run(Box::new(claim)),
                }
            }
        }
    }

    fn run(&self, claim: &mut Claim, need: &Need<'_>) -> Result<Block> {
        let result = claim.run();
        let block = (self.heap).with(|heap, pages| Self::finish(claim, heap, pages, need));
        // The fence is recorded now, so that it has passed by the time the old addresses are wanted.
        if let Some(mark) = claim.left_behind {
            self.ask_about(mark);
        }
        result.and(block)
    }

    fn finish(claim: &Claim, heap: &mut Heap, pages: &mut Pages, need: &Need<'_>) -> Result<Block> {
        let node = claim.finish(heap, &mut pages.table);
        heap.lanes.gather_if_alone(&mut heap.ranges, need.stream);
        (node.and_then(|node| heap.block(node, 0, need.size)))
            .ok_or_else(|| Error::new(ErrorKind::Driver, "pages were left unmapped"))
    }

    /// Finds out whether the work at some aliases has finished.
    fn ask_about(&self, mark: Mark) -> bool {
        let has_passed = self.heap.supply.has_passed(mark, Duration::ZERO);
        self.heap.with(|_, pages| {
            if has_passed && pages.passed.compare(mark).is_none_or(Ordering::is_gt) {
                pages.passed.set(mark);
            }
        });
        has_passed
    }

    fn reserve(&self, need: &Need<'_>) -> Result<()> {
        let (supply, spaces) = (
            &self.heap.supply,
            self.heap.look(|_, pages| pages.spaces.clone()),
        );
        let padding = need.alignment * u64::from(need.alignment > supply.device().info().alignment);
        let space = spaces.reserve(supply, need.size + padding, self.piece_size)?;
        let surplus = self.heap.with(|heap, pages| {
            // Another thread has reserved meanwhile, and that may serve this request too.
            if !Arc::ptr_eq(&spaces, &pages.spaces) {
                return Some(space);
            }
            let node = heap.add_region(space.region().clone(), false);
            Arc::make_mut(&mut pages.spaces).insert(heap.ranges.get(node).region, space);
            heap.put_clean(node, 0);
            None
        });
        drop(surplus);
        Ok(())
    }

    /// Releases clean pieces down to `target`, and says whether others are waiting for a stream.
    fn release_pieces(&self, target: u64) -> Result<bool> {
        let supply = &self.heap.supply;
        let excess = supply.held_bytes().saturating_sub(target);
        if excess == 0 {
            return Ok(false);
        }
        let claim = self.heap.with(|heap, pages| {
            pages.idle_ranges.list(heap, &pages.table, self.piece_size);
            let pieces = || pages.idle_ranges.pieces(heap, &pages.table);
            let count = excess.div_ceil(self.piece_size) as usize;
            let clean = pieces().filter(|piece| piece.is_clean).take(count);
            let plan = Plan::release(&pages.table, clean.collect());
            let owner = (StreamId::NONE, supply.mark(StreamId::NONE));
            match plan.steps.is_empty() {
                true => Err(heap.lanes.is_divided || pieces().next().is_some()),
                false => Ok(Claim::new(heap, pages, plan, self.paging.aliasing, owner)),
            }
        });
        let mut claim = match claim {
            Ok(claim) => claim,
            Err(could_wait) => return Ok(could_wait),
        };
        let result = claim.run();
        self.heap
            .with(|heap, pages| claim.finish(heap, &mut pages.table));
        // A capture has opened meanwhile, and the pieces stay.
        if is_refusal(&result) {
            Ok(false)
        } else {
            result.map(|()| true)
        }
    }

    fn release_empty_reservations(&self) -> Result<()> {
        let mut result = Ok(());
        while let Some((space, region)) = self.heap.with(|heap, pages| {
            let is_empty = |&node: &NodeId| {
                let free = heap.ranges.get(node);
                free.is_whole_region() && pages.table.of(free.region).is_empty()
            };
            let empty = heap
                .all_lanes()
                .find_map(|lane| heap.ranges.largest_first(lane.spares()).find(is_empty))?;
            let space = Arc::make_mut(&mut pages.spaces).remove(heap.ranges.get(empty).region);
            Some((space, heap.remove_region(empty)?))
        }) {
            drop(space);
            result = result.and(region.release());
        }
        result
    }
}

// SAFETY: a range is marked as backed only where the table has a piece's home, a piece has one home,
// and a piece that a stream may have work on moves only within that stream's lanes.
unsafe impl Refill for Paged {
    fn arena(&self) -> &Arc<Arena> {
        &self.heap.arena
    }

    fn reuse(&self, need: &Need<'_>) -> Result<Option<Block>> {
        self.heap.reuse(need)
    }

    fn refill(&self, need: &Need<'_>, make_room: MakeRoom<'_>) -> Result<Block> {
        let held = self.heap.supply.held_bytes();
        // Pieces that were made for a request which then failed would only starve other programs.
        self.back_a_block(need, make_room)
            .inspect_err(|_| _ = self.release_pieces(held))
    }

    fn trim(&self, target: u64, patience: Duration) -> Result<()> {
        let mut released = self.release_pieces(target);
        if target == 0 || matches!(released, Ok(true)) && self.heap.supply.held_bytes() > target {
            self.heap.settle(patience);
            released = released.and(self.release_pieces(target));
        }
        if target != 0 {
            return released.map(drop);
        }
        self.heap.with(|heap, _| heap.keeps_streams_apart = false);
        released.and(self.release_empty_reservations())
    }

    fn look(&self, look: &mut dyn FnMut(&Heap, BackedParts<'_>)) {
        (self.heap).look(|heap, pages| look(heap, &|free| Self::backed_parts(pages, free)));
    }
}

impl Paged {
    fn backed_parts(pages: &Pages, free: &Node) -> Vec<(u64, u64)> {
        if free.lane().is_some() && free.readiness.backed_to >= free.end() {
            return vec![(free.offset, free.size)];
        }
        let mut parts = Vec::<(u64, u64)>::new();
        let slots = pages.table.within((free.region, free.offset), free.end());
        for home in slots.iter().filter(|slot| slot.role == Role::Home) {
            let (start, end) = (home.offset.max(free.offset), home.end().min(free.end()));
            match parts.last_mut().filter(|last| last.0 + last.1 == start) {
                Some(last) => last.1 += end - start,
                None => parts.push((start, end - start)),
            }
        }
        parts
    }
}
