//! The allocator of `paged` and of `bfc`: arenas that are made as requests need them.

use super::routes::{CLASSES, LONG_LIVED, MOST_ARENAS, Routes, UNMAPPED};
use super::routes::{group_of, is_unmapped, parts_of, token_of};
use crate::arena::{Arena, Refill, check, is_refusal};
use crate::bfc::{self, Bfc};
use crate::paged::{self, Paged, Slack};
use crate::ranges::NodeId;
use once_cell::race::OnceBox;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;
use stowage_core::{Allocator, Block, Error, ErrorKind, Idle, Need, Paging, Result, Span, Supply};

/// The class of `bfc`'s small requests. Its others have class 0.
const SMALL: usize = 1;

pub struct Arenas {
    pub routes: Routes,
    members: [OnceBox<Member>; MOST_ARENAS],
    /// A bit for each member that exists, or is being made.
    present: AtomicU64,
    kind: Kind,
    supply: Supply,
}

enum Kind {
    Paged(Paging, Arc<Slack>),
    Bfc { is_preallocated: bool },
}

/// The arena is the policy's, and is here too so that the fast path makes no virtual call.
struct Member(Arc<Arena>, Box<dyn Refill>);

impl Member {
    fn new(policy: impl Refill + 'static) -> Box<Self> {
        Box::new(Self(policy.arena().clone(), Box::new(policy)))
    }
}

impl Arenas {
    pub fn bfc(supply: Supply, preallocate: u64) -> Result<Self> {
        let main = Member::new(Bfc::preallocating(supply.clone(), preallocate)?);
        let arenas = Self::new(
            supply,
            Kind::Bfc {
                is_preallocated: preallocate != 0,
            },
        );
        _ = arenas.members[0].set(main);
        arenas.present.store(1, SeqCst);
        Ok(arenas)
    }

    pub fn paged(supply: Supply) -> Result<Self> {
        let Some(paging) = supply.paging() else {
            let (space, device) = (supply.space(), supply.device().info());
            let message = format!(
                "the paged pool needs virtual memory, which the {space} memory of {device} lacks; use bfc"
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        };
        Ok(Self::new(supply, Kind::Paged(paging, Arc::default())))
    }

    fn new(supply: Supply, kind: Kind) -> Self {
        let is_preallocated = matches!(
            kind,
            Kind::Bfc {
                is_preallocated: true
            }
        );
        Self {
            routes: Routes::new(!is_preallocated || supply.is_for_graphs()),
            members: [const { OnceBox::new() }; MOST_ARENAS],
            present: 0.into(),
            kind,
            supply,
        }
    }

    #[inline(always)]
    pub fn get(&self, number: usize) -> Option<&Arena> {
        Some(&self.members[number % MOST_ARENAS].get()?.0)
    }

    /// The arena of a block that this has given.
    #[inline(always)]
    pub fn of(&self, token: u32) -> &Arena {
        let number = parts_of(token).0;
        (self.get(number)).unwrap_or_else(|| self.member(number).arena())
    }

    /// The numbers of the arenas, lowest first.
    #[inline(always)]
    pub fn numbers(&self) -> impl Iterator<Item = usize> + Clone + use<> {
        let mut left = self.present.load(SeqCst);
        std::iter::from_fn(move || {
            let number = (left != 0).then(|| left.trailing_zeros() as usize);
            left &= left.wrapping_sub(1);
            number
        })
    }

    #[cold]
    pub fn note_contention(&self, number: usize) {
        // An engine's allocator has one cache for all threads, and programs count on that room.
        let is_shared = self.supply.is_for_graphs() || self.supply.device().tracks_all_work();
        if matches!(self.kind, Kind::Paged(..)) && !is_shared {
            self.routes.note_contention(number);
        }
    }

    fn members(&self) -> impl Iterator<Item = (usize, &dyn Refill)> {
        (self.numbers()).filter_map(|number| Some((number, &*self.members[number].get()?.1)))
    }

    fn member(&self, number: usize) -> &dyn Refill {
        let make = || {
            self.present.fetch_or(1 << number, SeqCst);
            let supply = &self.supply;
            match &self.kind {
                Kind::Paged(paging, slack) if !is_unmapped(number) => {
                    Member::new(Paged::new(supply, *paging, number % CLASSES, slack.clone()))
                }
                _ => Member::new(Bfc::new(supply.clone())),
            }
        };
        &*self.members[number].get_or_init(make).1
    }

    /// The classes follow the pool's peak.
    fn route(&self, need: &Need<'_>) -> usize {
        match self.kind {
            Kind::Paged(..) if need.unmapped => return self.route_unmapped(need),
            Kind::Paged(paging, _) => {
                let (large, small, largest_small) =
                    paged::classes(paging.page_size, need.peak_live_bytes);
                self.routes.set_classes(large, small, largest_small);
            }
            Kind::Bfc {
                is_preallocated: false,
            } => {
                self.routes.set_classes(0, SMALL, self.largest_small(need));
            }
            Kind::Bfc { .. } => {}
        }
        self.routes.of(need.size, need.long_lived)
    }

    fn route_unmapped(&self, need: &Need<'_>) -> usize {
        let is_small = need.size <= self.largest_small(need);
        UNMAPPED + LONG_LIVED * usize::from(need.long_lived) + SMALL * usize::from(is_small)
    }

    fn largest_small(&self, need: &Need<'_>) -> u64 {
        bfc::largest_small(need.peak_live_bytes, self.may_trade(UNMAPPED))
    }

    fn is_bfc(&self, number: usize) -> bool {
        matches!(self.kind, Kind::Bfc { .. }) || is_unmapped(number)
    }

    /// Whether giving an arena's idle memory back is sure not to wait for the device.
    fn may_trade(&self, number: usize) -> bool {
        !(self.is_bfc(number) && self.supply.device().info().free_may_wait)
    }

    /// Whether an arena keeps small requests from pinning large regions.
    fn is_for_small(&self, number: usize) -> bool {
        self.is_bfc(number) && number % CLASSES == SMALL
    }

    /// Whether two arenas have the same kind of memory.
    fn are_rivals(&self, one: usize, other: usize) -> bool {
        let kind = |number| (is_unmapped(number), self.is_for_small(number));
        one != other && kind(one) == kind(other)
    }

    fn serve(&self, number: usize, need: &Need<'_>) -> Result<Block> {
        let (own, mut need) = (self.member(number), *need);
        if self.is_for_small(number) {
            // With no peak to scale with, its regions are the smallest.
            need.peak_live_bytes = 0;
        }
        let refill = || own.refill(&need, &|bytes| self.make_room(number, bytes, &need));
        let block = (own.reuse(&need)?).map_or_else(refill, Ok)?;
        Ok(block.with_token(token_of(number, NodeId(block.token()))))
    }

    /// Trims an arena's rivals, so that the pool's peak need not rise when it takes `bytes` more.
    fn make_room(&self, number: usize, bytes: u64, need: &Need<'_>) -> Result<()> {
        let (supply, held) = (&self.supply, self.supply.held_bytes());
        let ceiling = supply.peak_held_bytes().max(need.peak_live_bytes);
        let target = ceiling
            .min(held.saturating_add(supply.room()))
            .saturating_sub(bytes);
        if self.may_trade(number) {
            self.trim_rivals(number, target, need)?;
        }
        if let Kind::Paged(_, slack) = &self.kind {
            slack.earn(held.saturating_sub(supply.held_bytes()));
        }
        Ok(())
    }

    fn trim_rivals(&self, number: usize, target: u64, need: &Need<'_>) -> Result<()> {
        let mut rivals = self
            .members()
            .filter(|&(other, _)| self.are_rivals(number, other));
        // A target of zero would also give back their addresses.
        rivals.try_for_each(|(_, rival)| rival.trim(target.max(1), need.patience))
    }

    /// The arenas that may still serve a request which its own has refused, in the order to try them.
    fn last_resorts(&self, own: usize, need: &Need<'_>) -> Vec<usize> {
        let is_for_graphs = self.supply.is_for_graphs();
        let may_serve = |&(other, member): &(usize, &dyn Refill)| {
            // Each graph overwrites the temporaries of all. Pinning a large region comes after a trim.
            (!is_for_graphs || group_of(other) == group_of(own))
                && other != own
                && is_unmapped(own) == is_unmapped(other)
                && (self.is_for_small(own) == self.is_for_small(other) || need.exact)
                && member
                    .arena()
                    .contents
                    .lock()
                    .heap
                    .largest()
                    .next()
                    .is_some()
        };
        let mut numbers = Vec::new();
        if let (Kind::Paged(paging, _), false) = (&self.kind, is_unmapped(own)) {
            // Smaller pieces may fit where a large one does not.
            numbers.extend((group_of(own) + paged::classes(paging.page_size, 0).0..own).rev());
        }
        let others = Vec::from_iter(self.members().filter(may_serve).map(|(other, _)| other));
        numbers.extend(Vec::from_iter(
            others.into_iter().filter(|other| !numbers.contains(other)),
        ));
        if matches!(self.kind, Kind::Paged(paging, _) if !paging.textures) && !is_unmapped(own) {
            // Ordinary memory may be there when the device's few sparse addresses have run out.
            numbers.push(self.route_unmapped(need));
        }
        numbers
    }
}

// SAFETY: a heap hands out disjoint ranges, each only to a stream whose lane it is in or once it is
// clean, and a block goes back to the heap that its token names. The rest is `Refill`'s contract.
unsafe impl Allocator for Arenas {
    fn name(&self) -> &str {
        match self.kind {
            Kind::Paged(..) => "paged",
            Kind::Bfc { .. } => "bfc",
        }
    }

    fn allocate(&self, need: &Need<'_>) -> Result<Block> {
        check(need, &self.supply)?;
        let own = self.route(need);
        let mut found = self.serve(own, need);
        if !is_refusal(&found) || need.may_decline {
            return found;
        }
        for number in std::iter::once(own).chain(self.last_resorts(own, need)) {
            let held = self.supply.held_bytes();
            self.trim_rivals(number, held.saturating_sub(need.size), need)?;
            if number != own || self.supply.held_bytes() < held {
                found = self.serve(number, need);
            }
            if !is_refusal(&found) {
                break;
            }
        }
        found
    }

    unsafe fn deallocate(&self, block: Block) -> Result<()> {
        let (number, node) = parts_of(block.token());
        let heap = &mut self.member(number).arena().contents.lock().heap;
        heap.put(node, block.stream());
        Ok(())
    }

    fn trim(&self, target: u64, patience: Duration) -> Result<()> {
        if let (0, Kind::Paged(_, slack)) = (target, &self.kind) {
            self.routes.gather_threads();
            slack.forget();
        }
        let members: Vec<_> = self.members().map(|(_, member)| member).collect();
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
        for (_, member) in self.members() {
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
        for (_, member) in self.members() {
            member.look(&mut |heap, backed_parts| spans.extend(heap.spans(backed_parts)));
        }
        spans
    }
}
