//! The state behind a pool's handles and buffers, and what can be read from it or trimmed off it.

use super::cache::Caches;
use super::deferred::Deferred;
use super::graph_hold::GraphHold;
use super::observer::{Event, Observer};
use super::peaks::{AllCounts, Peaks};
use super::stats::Stats;
use crate::arena::{Arena, Counts, Names};
use crate::arenas::Arenas;
use crate::growable_memory::GrowableMemory;
use crate::ranges::Spares;
use foldhash::{HashMap, HashSet};
use once_cell::race::OnceBox;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};
use stowage_core::internal::{
    Account, Activity, Breakdown, Client, Coverage, Ledger, Mutex, Process, background,
};
use stowage_core::{Allocator, Block, Holder, Lock, Result, Span, SpanState, StreamId, Supply};

const NO_PROCESS: u32 = u32::MAX;

/// What a pool is built with, besides its allocator.
#[derive(Clone, Default)]
pub(super) struct Options {
    pub max_idle: Option<u64>,
    pub debug: bool,
    pub observer: Option<Arc<dyn Observer>>,
}

/// Where a pool's blocks come from.
pub enum Source {
    /// Its buffers are counted and named in the arena that they lie in.
    Arenas(Box<Arenas>),
    /// They are counted in an arena of the pool's own, which has no memory.
    Other(Box<dyn Allocator>, Arc<Arena>),
}

impl Source {
    pub fn other(allocator: Box<dyn Allocator>) -> Self {
        Self::Other(allocator, Arena::new(1, Spares::WholeRegions))
    }
}

/// What the pool knows of a block of another allocator, which has no node to note it in.
#[derive(Clone, Copy, Default)]
pub(super) struct Remarks {
    pub label: u32,
    /// The bytes on each side, and whether they hold the pattern.
    pub guard: u64,
    pub is_guarded: bool,
}

pub struct Shared {
    pub(super) source: Source,
    /// By the id of the buffer. Those that have none are left out.
    pub(super) remarks: Lock<HashMap<u64, Remarks>>,
    pub supply: Supply,
    pub(super) options: Options,
    pub alignment: u64,
    /// What the blocks of the device's default stream carry.
    pub default_stream: StreamId,
    /// Whether a free can go to the allocator while the buffer's own stream is running.
    pub(super) frees_at_once: bool,
    /// The last process to have used the pool.
    process: AtomicU32,
    /// The same if calls need nothing but an arena, and otherwise no process. So one comparison
    /// also sends a forked child's first call down the slow path.
    fast_in: AtomicU32,
    pub(super) has_idle_timeout: AtomicBool,
    /// Held while the idle timer trims.
    pub(super) timer_trim: Mutex<()>,
    pub(super) deferred: Deferred,
    pub(super) caches: Caches,
    pub(super) graph_hold: GraphHold,
    pub(super) peaks: Peaks,
    growables: OnceBox<Arc<GrowableMemory>>,
}

impl Shared {
    pub(super) fn new(source: Source, supply: Supply, options: Options) -> Arc<Self> {
        let (account, Process(process)) = (Account::of(&supply).clone(), Process::current());
        let (device, alignment) = (&account.device, account.device.info().alignment);
        let source = match source {
            // A node has no room for a guard.
            Source::Arenas(arenas) if options.debug => Source::other(arenas),
            source => source,
        };
        let (is_fast, orders_streams) = match &source {
            Source::Arenas(_) => (options.observer.is_none(), true),
            Source::Other(allocator, _) => (false, allocator.orders_streams()),
        };
        let pool = Arc::new(Self {
            remarks: Lock::default(),
            alignment,
            default_stream: device.order_of(account.core().default_stream),
            frees_at_once: orders_streams || device.info().synchronous,
            process: process.into(),
            fast_in: if is_fast { process } else { NO_PROCESS }.into(),
            timer_trim: Mutex::default(),
            has_idle_timeout: AtomicBool::new(false),
            deferred: Deferred::default(),
            caches: Caches::default(),
            graph_hold: GraphHold::default(),
            peaks: Peaks::default(),
            growables: OnceBox::new(),
            source,
            supply,
            options,
        });
        let client = Arc::downgrade(&pool);
        (account.core().connection.clients).add(client, &account.ledger);
        pool
    }

    /// The pool's arenas, if a call needs nothing else.
    #[inline(always)]
    pub(super) fn fast_arenas(&self) -> Option<&Arenas> {
        match &self.source {
            Source::Arenas(arenas) if Process(self.fast_in.load(Relaxed)).is_current() => {
                Some(arenas)
            }
            _ => None,
        }
    }

    /// Starts the background thread again at a forked child's first call. The fork itself does not,
    /// since many children only go on to `exec`, or need to be left with one thread.
    pub fn notice_fork(&self) {
        let Process(process) = Process::current();
        if self.process.load(Relaxed) != process {
            self.process.store(process, Relaxed);
            if self.fast_in.load(Relaxed) != NO_PROCESS {
                self.fast_in.store(process, Relaxed);
            }
            background::wake();
        }
    }

    #[inline(always)]
    pub fn account(&self) -> &Account {
        Account::of(&self.supply)
    }

    pub(super) fn allocator(&self) -> &dyn Allocator {
        match &self.source {
            Source::Arenas(arenas) => &**arenas,
            Source::Other(allocator, _) => &**allocator,
        }
    }

    /// The arena that counts a live block.
    #[inline(always)]
    pub(super) fn arena_of(&self, block: &Block) -> &Arena {
        match &self.source {
            Source::Arenas(arenas) => arenas.of(block.token()),
            Source::Other(_, arena) => arena,
        }
    }

    #[inline(always)]
    pub(super) fn all_arenas(&self) -> impl Iterator<Item = &Arena> + Clone {
        let (arenas, own) = match &self.source {
            Source::Arenas(arenas) => (Some(arenas), None),
            Source::Other(_, own) => (None, Some(&**own)),
        };
        let all = arenas.map(|arenas| arenas.numbers().filter_map(|number| arenas.get(number)));
        own.into_iter().chain(all.into_iter().flatten())
    }

    #[inline]
    pub(super) fn all_counts(&self) -> impl AllCounts<'_> {
        self.all_arenas().map(|arena| &arena.counts)
    }

    #[inline]
    pub(super) fn live_bytes(&self) -> u64 {
        self.all_counts().map(Counts::live_bytes).sum()
    }

    #[cold]
    pub(super) fn note_peak(&self, own: &Counts) {
        (self.peaks).note(self.all_counts(), own, self.ledger().held());
    }

    /// Frees the tables of names that no buffer has any more.
    pub(super) fn forget_names(&self) {
        for arena in self.all_arenas() {
            let names = &mut arena.contents.lock().names;
            if names.bytes == 0 {
                *names = Names::default();
            }
        }
    }

    pub fn observe<'a>(&self, event: impl FnOnce() -> Event<'a>) {
        if let Some(observer) = &self.options.observer {
            observer.observe(event());
        }
    }

    pub fn log_failure(&self, result: Result<()>) {
        self.account().core().connection.log_failure(result);
    }

    /// Deallocates the deferred blocks whose streams have passed, waiting up to `patience` in all.
    pub fn collect(&self, patience: Duration) -> Result<()> {
        let mut failure = None;
        self.deferred
            .collect(self.supply.device(), patience, |block| {
                // SAFETY: it was freed, and every stream that the allocator does not track has passed.
                let result = unsafe { self.allocator().deallocate(block) };
                failure = failure.take().or(result.err());
                self.account().core().connection.note_progress();
            });
        failure.map_or(Ok(()), Err)
    }

    pub fn trim_allocator(&self, target: u64, patience: Duration) -> Result<()> {
        if !(self.graph_hold.has_ended(self.account(), patience) && self.supply.may_release()) {
            return Ok(());
        }
        let trimmed = self.allocator().trim(target, patience);
        if !background::is_this_thread() {
            // What the timer is releasing is out of the heap, and still counts against the limit.
            drop(self.timer_trim.lock());
        }
        let excess = || self.supply.held_bytes().saturating_sub(target);
        if excess() != 0 {
            self.caches.trim(excess, patience);
        }
        trimmed
    }

    /// They have an account of their own, so that the allocator's rules see only its own memory.
    pub fn growables(&self) -> &Arc<GrowableMemory> {
        let Account {
            device,
            space,
            parent,
            ..
        } = self.account();
        let new = || GrowableMemory::new(Account::new(device, *space, parent)).into();
        self.growables.get_or_init(new)
    }

    #[inline]
    pub fn growables_if_any(&self) -> Option<&GrowableMemory> {
        self.growables.get().map(|memory| &**memory)
    }

    #[inline]
    pub fn held_bytes(&self) -> u64 {
        let growable = self.growables_if_any().map(|memory| memory.ledger().held());
        self.ledger().held() + growable.unwrap_or(0)
    }

    /// Gives idle memory back to the driver, that of growable buffers too, until `target` is held.
    pub fn trim_to(&self, target: u64, patience: Duration) -> Result<()> {
        let trimmed = match self.growables_if_any() {
            None => self.trim(target, patience),
            Some(memory) => {
                let own = self.trim(target.saturating_sub(memory.ledger().held()), patience / 2);
                own.and(memory.trim(target.saturating_sub(self.ledger().held()), patience / 2))
            }
        };
        trimmed.and(self.supply.device().empty_page_store())
    }

    /// A quick test that nearly every free passes.
    #[inline(always)]
    pub(super) fn is_surely_within_max_idle(&self) -> bool {
        self.options.max_idle.is_none_or(|max_idle| {
            let held = self.held_bytes() + self.account().stored_bytes();
            held <= self.live_bytes().saturating_add(max_idle)
        })
    }

    /// Trims the pool if it has the `max_idle` option, and holds more than that allows.
    pub fn keep_max_idle(&self) -> Result<()> {
        let Some(max_idle) = self.options.max_idle else {
            return Ok(());
        };
        let growable = self
            .growables_if_any()
            .map(|memory| memory.activity().live_bytes);
        let bound = (self.live_bytes() + growable.unwrap_or(0)).saturating_add(max_idle);
        match self.held_bytes() + self.account().stored_bytes() > bound {
            true => self.trim_to(bound, Duration::ZERO),
            false => Ok(()),
        }
    }

    pub fn stats(&self) -> Stats {
        let idle = self.allocator().idle();
        let pending_bytes = idle.pending_bytes + self.deferred.bytes();
        let mut stats = Stats::of(self, self.peaks.ever.load(Relaxed), pending_bytes);
        stats.largest_free_range = idle.largest_range;
        if let Some(memory) = self.growables_if_any() {
            let more = Stats::of(
                memory,
                memory.peak_live_bytes(),
                memory.breakdown().pending_bytes,
            );
            stats = stats.plus(&more, self.account().parent.usage().peak_held_bytes);
        }
        stats
    }

    pub fn spans(&self) -> Vec<Span> {
        let mut spans = self.allocator().spans();
        spans.sort_by_key(|span| (span.region, span.offset));
        let (deferred, mut names) = (
            HashSet::<u64>::from_iter(self.deferred.ids()),
            HashMap::default(),
        );
        for arena in self.all_arenas() {
            let (remarks, contents) = (self.remarks.lock(), arena.contents.lock());
            let of_others = remarks.iter().map(|(id, one)| (id - one.guard, one.label));
            let named = |(id, label)| Some((id, contents.names.text(label)?.to_owned()));
            names.extend(contents.heap.labelled().chain(of_others).filter_map(named));
        }
        for span in spans
            .iter_mut()
            .filter(|span| span.state == SpanState::Live)
        {
            let id = span.region.wrapping_add(span.offset);
            span.name = names.remove(&id);
            if deferred.contains(&id) {
                span.state = SpanState::Pending;
            }
        }
        spans
    }
}

impl Client for Shared {
    #[inline(always)]
    fn ledger(&self) -> &Ledger {
        &self.account().ledger
    }

    fn trim(&self, target: u64, patience: Duration) -> Result<()> {
        let start = Instant::now();
        if target == 0 {
            (self.peaks).restart(self.all_counts(), &self.peaks.since_trim);
        }
        let collected = self.collect(patience);
        collected.and(self.trim_allocator(target, patience.saturating_sub(start.elapsed())))
    }

    /// No policy packs perfectly, so it gives only as much as its peak has fallen.
    fn trim_unneeded(&self) -> Result<u64> {
        let (peaks, held) = (&self.peaks, self.ledger().held());
        let peak = peaks.restart(self.all_counts(), &peaks.since_asked);
        let fall = peaks
            .provided_for
            .load(Relaxed)
            .min(held)
            .saturating_sub(peak);
        let trimmed = (fall != 0).then(|| self.trim(held - fall, Duration::ZERO));
        let given = held.saturating_sub(self.ledger().held());
        (peaks.provided_for).store(peak + fall.saturating_sub(given), Relaxed);
        trimmed.transpose().map(|_| peak.saturating_sub(held))
    }

    fn activity(&self) -> Activity {
        self.all_counts().map(Counts::activity).sum()
    }

    fn breakdown(&self) -> Breakdown {
        let (live_bytes, idle, ledger) =
            (self.live_bytes(), self.allocator().idle(), self.ledger());
        let in_use = live_bytes + idle.padding_bytes + ledger.outside();
        let (unused, hold) = (ledger.held().saturating_sub(in_use), &self.graph_hold);
        let (pending_bytes, graph_bytes) = match hold.is_ending() {
            true => (unused, 0),
            false => (
                idle.pending_bytes + self.deferred.bytes(),
                unused * u64::from(hold.is_held()),
            ),
        };
        Breakdown {
            live_bytes,
            named_bytes: (self
                .all_arenas()
                .map(|arena| arena.contents.lock().names.bytes))
            .sum(),
            pending_bytes,
            padding_bytes: idle.padding_bytes,
            graph_bytes,
        }
    }

    fn holders(&self, coverage: Coverage) -> Vec<Holder> {
        let of_arena = |arena: &Arena| arena.contents.lock().names.holders(coverage);
        self.all_arenas().flat_map(of_arena).collect()
    }

    fn idle_ranges(&self) -> Vec<Range<u64>> {
        let idle = (self.spans().into_iter()).filter(|span| span.state != SpanState::Live);
        idle.map(|span| span.region + span.offset..span.region + span.offset + span.size)
            .collect()
    }
}
