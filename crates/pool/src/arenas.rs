//! A pool's arenas: which of them serves a request, and what they owe each other.
//!
//! Most pools only ever have the main one. Long-lived buffers get their own, and so pin none of the
//! temporaries' memory. So do requests that do not suit the main policy, and threads that keep
//! meeting at its lock. An arena gives up its idle memory before another makes the pool's peak rise.

use crate::arena::{Arena, Refill, check, is_refusal};
use crate::bfc::{Bfc, SMALL_REQUEST};
use crate::paged::{Paged, Slack};
use crate::ranges::{MAX_NODES, NodeId};
use once_cell::race::{OnceBox, OnceNonZeroUsize};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize};
use std::time::Duration;
use stowage_core::{Allocator, Block, Error, ErrorKind, Idle, Need, Paging, Result, Span, Supply};

/// The arenas' numbers. The first two combine, and threads' arenas are those from `THREADS` up.
const LONG_LIVED: usize = 1;
const SIDE: usize = 2;
const THREADS: usize = 4;
const MOST_ARENAS: usize = (u32::MAX / MAX_NODES) as usize + 1;
/// More threads than this share routes.
const ROUTES: usize = 64;
/// A thread moves on when the loser of its arena's lock has changed this often. Once is no pattern.
const MEETINGS: usize = 4;

/// Which requests go to `bfc` arenas on the side.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Nothing,
    /// Where regions cannot be traded, a small block must not pin a large one.
    SmallRequests,
    /// Images cannot lie over mapped pages on Vulkan.
    Textures,
}

pub struct Arenas {
    /// A request of at most this size may belong in another arena than the main one, even if it
    /// has no option.
    routed_up_to: AtomicU64,
    members: [OnceBox<Member>; MOST_ARENAS],
    /// No member from this number up exists.
    end: AtomicUsize,
    /// By thread: the number of the arena for its temporaries.
    routes: [AtomicU8; ROUTES],
    /// By arena: the thread that last found its lock held, and how often that has been another one.
    meetings: [(AtomicUsize, AtomicUsize); MOST_ARENAS],
    /// How memory is mapped, unless the main policy is `bfc`.
    paged: Option<Paging>,
    slack: Arc<Slack>,
    side: Side,
    /// Otherwise long-lived buffers and threads stay in the main arena, whose memory was set aside.
    may_spread: bool,
    supply: Supply,
}

/// The arena is the policy's, and is here too so that the fast path makes no virtual call.
struct Member(Arc<Arena>, Box<dyn Refill>);

impl Member {
    fn new(policy: impl Refill + 'static) -> Box<Self> {
        Box::new(Self(policy.arena().clone(), Box::new(policy)))
    }
}

/// The number of a block's arena, and its node there.
#[inline(always)]
pub fn parts_of(token: u32) -> (usize, NodeId) {
    ((token / MAX_NODES) as usize, NodeId(token % MAX_NODES))
}

#[inline(always)]
pub fn token_of(arena: usize, node: NodeId) -> u32 {
    arena as u32 * MAX_NODES + node.0
}

#[inline]
fn thread_number() -> usize {
    static THREADS_SEEN: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static NUMBER: usize = THREADS_SEEN.fetch_add(1, Relaxed) + 1);
    NUMBER.with(|&number| number)
}

impl Arenas {
    pub fn bfc(supply: Supply, preallocate: u64) -> Result<Self> {
        let side = match preallocate == 0 && supply.device().info().free_may_wait {
            true => Side::SmallRequests,
            false => Side::Nothing,
        };
        let main = Bfc::preallocating(supply.clone(), preallocate)?;
        Ok(Self {
            may_spread: preallocate == 0,
            ..Self::new(supply, Member::new(main), side)
        })
    }

    pub fn paged(supply: Supply) -> Result<Self> {
        let Some(paging) = supply.paging() else {
            let (space, device) = (supply.space(), supply.device().info());
            let message = format!(
                "the paged pool needs virtual memory, which the {space} memory of {device} lacks; use bfc"
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        };
        let side = if paging.textures {
            Side::Nothing
        } else {
            Side::Textures
        };
        let slack = Arc::<Slack>::default();
        let main = Paged::new(&supply, paging, slack.clone());
        Ok(Self {
            paged: Some(paging),
            slack,
            ..Self::new(supply, Member::new(main), side)
        })
    }

    fn new(supply: Supply, main: Box<Member>, side: Side) -> Self {
        let arenas = Self {
            routed_up_to: (SMALL_REQUEST * u64::from(side == Side::SmallRequests)).into(),
            members: Default::default(),
            end: 1.into(),
            routes: [const { AtomicU8::new(0) }; ROUTES],
            meetings: Default::default(),
            paged: None,
            slack: Arc::default(),
            side,
            may_spread: true,
            supply,
        };
        _ = arenas.members[0].set(main);
        arenas
    }

    #[inline(always)]
    pub fn is_for_main(&self, size: u64) -> bool {
        size > self.routed_up_to.load(Relaxed)
    }

    /// The number of the arena for a request that has no textures.
    #[inline]
    pub fn route(&self, size: u64, long_lived: bool) -> usize {
        let is_long_lived = long_lived && (self.may_spread || self.supply.is_for_graphs());
        match (
            size <= SMALL_REQUEST && self.side == Side::SmallRequests,
            is_long_lived,
        ) {
            (false, false) if self.is_for_main(size) => 0,
            (false, false) => self.routes[thread_number() % ROUTES].load(Relaxed).into(),
            (is_small, _) => SIDE * usize::from(is_small) + LONG_LIVED * usize::from(is_long_lived),
        }
    }

    #[inline(always)]
    pub fn get(&self, number: usize) -> Option<&Arc<Arena>> {
        Some(&self.members[number % MOST_ARENAS].get()?.0)
    }

    /// No arena has this number or a higher one.
    #[inline]
    pub fn end(&self) -> usize {
        self.end.load(SeqCst)
    }

    /// A request has found its arena's lock held. If other threads' requests do so too, this thread
    /// moves on to the next arena, of which there is one for each processor.
    #[cold]
    pub fn note_contention(&self, number: usize) {
        static PROCESSORS: OnceNonZeroUsize = OnceNonZeroUsize::new();
        let ((last_loser, count), thread) = (&self.meetings[number], thread_number());
        // An engine's allocator has one cache for all threads, and programs count on that room.
        let may_move = self.may_spread
            && self.paged.is_some()
            && !(self.supply.is_for_graphs() || self.supply.device().tracks_all_work());
        if !may_move
            || (1..THREADS).contains(&number)
            || last_loser.swap(thread, Relaxed) == thread
            || !(count.fetch_add(1, Relaxed) + 1).is_multiple_of(MEETINGS)
        {
            return;
        }
        let processors = || std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN);
        let end = (THREADS + PROCESSORS.get_or_init(processors).get() - 1).min(MOST_ARENAS);
        let next = Some((number + 1).max(THREADS)).filter(|&next| next < end);
        self.routes[thread % ROUTES].store(next.unwrap_or(0) as u8, Relaxed);
        self.routed_up_to.store(u64::MAX, Relaxed);
    }

    #[inline]
    fn numbered(&self) -> impl Iterator<Item = (usize, &dyn Refill)> {
        let members = self.members.iter().take(self.end.load(SeqCst)).enumerate();
        members.filter_map(|(number, member)| Some((number, &*member.get()?.1)))
    }

    fn member(&self, number: usize) -> &dyn Refill {
        let make = || {
            self.end.fetch_max(number + 1, SeqCst);
            match &self.paged {
                Some(paging) if !is_side(number) => {
                    Member::new(Paged::new(&self.supply, *paging, self.slack.clone()))
                }
                _ => Member::new(Bfc::new(self.supply.clone())),
            }
        };
        &*self.members[number].get_or_init(make).1
    }

    fn serve(&self, number: usize, need: &Need<'_>) -> Result<Block> {
        let (own, mut need) = (self.member(number), *need);
        if is_side(number) && self.side == Side::SmallRequests {
            // With no peak to scale with, its regions are the smallest.
            need.peak_live_bytes = 0;
        }
        let block = match own.reuse(&need)? {
            Some(block) => block,
            None => self.refill(number, &need)?,
        };
        Ok(block.with_token(token_of(number, NodeId(block.token()))))
    }

    fn refill(&self, number: usize, need: &Need<'_>) -> Result<Block> {
        let (own, supply) = (self.member(number), &self.supply);
        let rivals = || {
            (self.numbered())
                .filter(|&(other, _)| other != number && is_side(other) == is_side(number))
        };
        let may_trade = self.paged.is_some() || !supply.device().info().free_may_wait;
        if !may_trade || rivals().next().is_none() {
            return own.refill(need);
        }
        let mut without_growing = *need;
        without_growing.may_decline = true;
        let found = own.refill(&without_growing);
        if !is_refusal(&found) {
            return found;
        }
        let ceiling = (supply.peak_held_bytes().max(need.peak_live_bytes))
            .min(supply.held_bytes().saturating_add(supply.room()));
        let target = ceiling.saturating_sub(need.size);
        rivals().try_for_each(|(_, rival)| rival.trim(target, need.patience))?;
        own.refill(need)
    }

    /// Serves a request that its own arena has refused, from any that can have it.
    fn serve_anywhere(
        &self,
        number: usize,
        need: &Need<'_>,
        mut found: Result<Block>,
    ) -> Result<Block> {
        let has_room = |&(other, member): &(usize, &dyn Refill)| {
            other != number
                && member
                    .arena()
                    .contents
                    .lock()
                    .heap
                    .largest()
                    .next()
                    .is_some()
        };
        let mut others: Vec<_> = self
            .numbered()
            .filter(has_room)
            .map(|(other, _)| other)
            .collect();
        // Each graph overwrites the temporaries of all, and textures need their own kind of memory.
        others.retain(|&other| {
            (!self.supply.is_for_graphs() || other == number ^ SIDE)
                && (is_side(other) == is_side(number) || self.side == Side::SmallRequests)
        });
        if self.side == Side::SmallRequests && !need.exact {
            // Pinning a large region is the last resort, after a trim.
            others.retain(|&other| is_side(other) == is_side(number));
        }
        if others
            .iter()
            .any(|&other| is_side(other) == is_side(number))
        {
            (others.iter()).try_for_each(|&other| self.member(other).trim(0, need.patience))?;
            others.insert(0, number);
        }
        if self.side == Side::Textures && !is_side(number) {
            // Ordinary memory may be there when the device's few sparse addresses have run out.
            others.push(SIDE + usize::from(number == LONG_LIVED));
        }
        for other in others {
            if is_refusal(&found) {
                found = self.serve(other, need);
            }
        }
        found
    }
}

fn is_side(number: usize) -> bool {
    (SIDE..THREADS).contains(&number)
}

// SAFETY: a heap hands out disjoint ranges, each only to a stream whose lane it is in or once it is
// clean, and a block goes back to the heap that its token names. The rest is `Refill`'s contract.
unsafe impl Allocator for Arenas {
    fn name(&self) -> &str {
        if self.paged.is_some() { "paged" } else { "bfc" }
    }

    fn allocate(&self, need: &Need<'_>) -> Result<Block> {
        check(need, &self.supply)?;
        let number = match need.for_textures && self.side == Side::Textures {
            true => SIDE + usize::from(need.long_lived),
            false => self.route(need.size, need.long_lived),
        };
        let found = self.serve(number, need);
        match is_refusal(&found) && !need.may_decline {
            true => self.serve_anywhere(number, need, found),
            false => found,
        }
    }

    unsafe fn deallocate(&self, block: Block) -> Result<()> {
        let (number, node) = parts_of(block.token());
        let heap = &mut self.member(number).arena().contents.lock().heap;
        heap.put(node, block.stream());
        Ok(())
    }

    fn trim(&self, target: u64, patience: Duration) -> Result<()> {
        if target == 0 && self.paged.is_some() {
            self.routes.iter().for_each(|route| route.store(0, Relaxed));
            self.routed_up_to.store(0, Relaxed);
        }
        let members: Vec<_> = self.numbered().map(|(_, member)| member).collect();
        let trim = |member: &&dyn Refill| {
            let trimmed = member.trim(target, patience / members.len() as u32);
            if target == 0 {
                member
                    .arena()
                    .contents
                    .lock()
                    .heap
                    .shrink(!patience.is_zero());
            }
            trimmed
        };
        members.iter().rev().map(trim).fold(Ok(()), Result::and)
    }

    fn orders_streams(&self) -> bool {
        true
    }

    fn idle(&self) -> Idle {
        let mut idle = Idle::default();
        for (_, member) in self.numbered() {
            member.look(&mut |heap, backed_parts| {
                idle.pending_bytes += heap.pending_bytes();
                for free in heap.largest() {
                    if free.size > idle.largest_range {
                        let sizes = backed_parts(free).into_iter().map(|part| part.1);
                        idle.largest_range = sizes.fold(idle.largest_range, u64::max);
                    }
                }
            });
        }
        idle
    }

    fn spans(&self) -> Vec<Span> {
        let mut spans = Vec::new();
        for (_, member) in self.numbered() {
            member.look(&mut |heap, backed_parts| spans.extend(heap.spans(backed_parts)));
        }
        spans
    }
}
