//! What the paged pool does when the best place for a block has no memory behind it.

use super::claim::{Claim, Pages};
use super::place::{Place, place};
use super::plan::{Blocked, Planner, Step, Terms};
use super::rules::{allowance, piece_size};
use crate::arena::{Arena, BackedParts, Heap, Refill, SharedHeap, decline, is_refusal};
use crate::ranges::{Node, NodeId, Spares};
use std::sync::Arc;
use std::time::Duration;
use stowage_core::{Block, Error, ErrorKind, Need, Paging, Result, StreamId, Supply};

/// Moves that need no driver call are not asked about, until this many have piled up.
const MOVES_UNASKED: usize = 256;

pub struct Paged {
    heap: SharedHeap<Pages>,
    paging: Paging,
}

/// What a request has tried so far.
#[derive(Default)]
struct Tried {
    asking_about_aliases: bool,
    waiting_for_streams: bool,
    /// A move or release has failed, perhaps because a capture has just opened.
    moving: bool,
    /// The bytes that it was refused, and the refusal.
    growing: Option<(u64, Error)>,
}

/// What a request does next.
enum Next {
    Return(Result<Block>),
    Run(Box<Claim>, (u64, u64)),
    AskAboutAliases,
    WaitForStreams,
    Reserve,
    BeRefused(u64),
}

impl Paged {
    pub fn new(supply: &Supply, paging: Paging) -> Self {
        let heap = SharedHeap::new(supply.clone(), Spares::EndsOfRegions, Pages::default());
        Self { heap, paging }
    }

    fn back_a_block(&self, need: &Need<'_>) -> Result<Block> {
        let mut tried = Tried::default();
        loop {
            let (growth, result) = match self
                .heap
                .with(|heap, pages| self.decide(heap, pages, need, &tried))
            {
                Next::Return(result) => return result,
                Next::Run(mut claim, block) => {
                    let result = self.run(&mut claim, need, block);
                    if claim
                        .failed_step()
                        .is_some_and(|step| !matches!(step, Step::Create(..)))
                        && !tried.moving
                    {
                        tried.moving = true;
                        continue;
                    }
                    (claim.plan.growth(), result)
                }
                Next::BeRefused(growth) => match self.heap.supply.check_room(growth) {
                    Ok(()) => continue,
                    Err(refusal) => (growth, Err(refusal)),
                },
                Next::AskAboutAliases => {
                    tried.asking_about_aliases = true;
                    self.ask_about_aliases();
                    continue;
                }
                Next::WaitForStreams => {
                    tried.waiting_for_streams = true;
                    self.heap.settle_for(need);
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
        let (allowance, room) = (allowance(need.peak_since_trim), supply.room());
        let (paging, is_shared) = (self.paging, heap.lanes.has_several_streams());
        let terms = Terms {
            paging,
            piece_size: piece_size(self.paging.page_size, need.peak_live_bytes),
            growth: allowance.saturating_sub(supply.held_bytes()).min(room)
                * u64::from(!is_tight && !need.exact),
            is_tight,
            pieces_stay_dirty: is_shared && heap.keeps_streams_apart,
            may_call_driver: true,
            may_release: !tried.moving && supply.may_release(),
            lanes: heap.lanes.usable_by(need.stream),
        };
        pages.idle.update(heap, &pages.table, self.paging.page_size);
        let (table, idle) = (&pages.table, &mut pages.idle);
        let planner = Planner {
            heap,
            table,
            idle,
            terms,
        };
        let Place { free, block, plan } = match place(planner, need, tried.asking_about_aliases) {
            Ok(Some(place)) => place,
            Ok(None) => return Next::Reserve,
            Err(Blocked(_)) => return Next::AskAboutAliases,
        };
        let growth = plan.growth();
        // On a device that is behind, what a stream gives away comes back too late, and both grow.
        let is_behind = plan.could_wait && tried.waiting_for_streams;
        heap.keeps_streams_apart |= is_behind && is_shared && supply.device().tracks_all_work();
        let should_wait = plan.could_wait && !terms.pieces_stay_dirty;
        match &tried.growing {
            _ if need.may_decline && growth > terms.growth => Next::Return(Err(decline())),
            _ if should_wait && !tried.waiting_for_streams => Next::WaitForStreams,
            Some((refused, refusal)) if growth >= *refused && growth != 0 => {
                Next::Return(Err(refusal.clone()))
            }
            _ if growth > room => Next::BeRefused(growth),
            _ => Next::Run(
                Box::new(Claim::new(
                    heap,
                    pages,
                    plan,
                    Some(free),
                    paging,
                    need.stream,
                )),
                block,
            ),
        }
    }

    fn run(&self, claim: &mut Claim, need: &Need<'_>, block: (u64, u64)) -> Result<Block> {
        let (result, mark) = (claim.run(), self.heap.supply.mark(need.stream));
        let (block, moves) = self.heap.with(|heap, pages| {
            let node = claim.finish(heap, pages, mark, block);
            heap.lanes.gather_if_alone(&mut heap.ranges, need.stream);
            (
                node.and_then(|node| heap.block(node, 0, need.size)),
                pages.table.unfinished_moves(need.stream),
            )
        });
        // The fence is recorded now, so that it has passed by the time the old addresses are wanted.
        if claim.has_dirty_donors() && claim.plan.calls_driver() {
            self.heap.supply.has_passed(mark, Duration::ZERO);
            self.ask_about_aliases();
        } else if moves > MOVES_UNASKED {
            self.ask_about_aliases();
        }
        result.and_then(|()| {
            block.ok_or_else(|| Error::new(ErrorKind::Driver, "pages were left unmapped"))
        })
    }

    /// Finds out which aliases their streams have finished with.
    fn ask_about_aliases(&self) {
        for (stream, mark) in self.heap.look(|_, pages| pages.table.oldest_unfinished()) {
            let mut next = Some(mark);
            while let Some(mark) =
                next.filter(|&mark| self.heap.supply.has_passed(mark, Duration::ZERO))
            {
                next = self.heap.with(|_, pages| pages.table.finish(stream, mark));
            }
        }
    }

    fn reserve(&self, need: &Need<'_>) -> Result<()> {
        let (supply, spaces) = (
            &self.heap.supply,
            self.heap.look(|_, pages| pages.spaces.clone()),
        );
        let padding = need.alignment * u64::from(need.alignment > supply.device().info().alignment);
        let space = spaces.reserve(supply, need.size + padding)?;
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
            pages.idle.update(heap, &pages.table, self.paging.page_size);
            let plan = Planner::release(heap, &pages.table, &mut pages.idle, excess);
            match plan.steps.is_empty() {
                true => Err(plan.could_wait || heap.lanes.is_divided),
                false => Ok(Claim::new(
                    heap,
                    pages,
                    plan,
                    None,
                    self.paging,
                    StreamId::NONE,
                )),
            }
        });
        let mut claim = match claim {
            Ok(claim) => claim,
            Err(could_wait) => return Ok(could_wait),
        };
        let (result, mark) = (claim.run(), supply.mark(StreamId::NONE));
        self.heap
            .with(|heap, pages| claim.finish(heap, pages, mark, (0, 0)));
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
                free.is_whole_region() && !pages.table.has_mappings(free.region)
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

    fn refill(&self, need: &Need<'_>) -> Result<Block> {
        let held = self.heap.supply.held_bytes();
        // Pieces that were made for a request which then failed would only starve other programs.
        self.back_a_block(need)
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
        for (offset, size) in pages.table.homes_in((free.region, free.offset), free.end()) {
            let (start, end) = (offset.max(free.offset), (offset + size).min(free.end()));
            match parts.last_mut().filter(|later| later.0 == end) {
                Some(later) => *later = (start, later.1 + end - start),
                None => parts.push((start, end - start)),
            }
        }
        parts
    }
}
