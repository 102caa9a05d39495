//! The state behind a pool's handles and buffers, and what can be read from it or trimmed off it.

use super::allocator::{Allocator, Block, Span, SpanState};
use super::cache::Caches;
use super::counters::Counters;
use super::deferred::Deferred;
use super::graph_hold::GraphHold;
use super::growable_memory::GrowableMemory;
use super::names::{Label, Names};
use super::observer::{Event, Observer};
use super::stats::Stats;
use crate::device::{
    Account, Activity, Breakdown, Client, Coverage, Ledger, Mutex, RegionCore, StreamId, Supply,
};
use crate::driver::{Holder, Result};
use crate::sync::{AtomicBool, Process, background};
use once_cell::race::OnceBox;
use std::collections::HashSet;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

const NO_PROCESS: u32 = u32::MAX;

/// What a pool is built with, besides its allocator.
#[derive(Clone, Default)]
pub(super) struct Options {
    pub max_idle: Option<u64>,
    pub debug: bool,
    pub observer: Option<Arc<dyn Observer>>,
}

/// The fast paths, compiled for the type of the pool's allocator.
pub(super) struct Entries {
    pub allocate: AllocateEntry,
    pub free: FreeEntry,
}

/// A region and an offset in it.
type Place = (NonNull<RegionCore>, u64);
type AllocateEntry =
    unsafe fn(&Shared, u64, StreamId, Order, &mut Answer, Option<&str>) -> Option<Place>;
type FreeEntry =
    unsafe fn(*const Shared, Place, u64, (u32, StreamId), Option<NonNull<Label>>) -> Result<()>;

/// The options of a request that the fast path passes on.
#[derive(Clone, Copy)]
pub(super) struct Order {
    pub patience_micros: u16,
    pub has_own_timeout: bool,
    pub long_lived: bool,
}

/// What the fast path has to say besides the place.
#[derive(Default)]
pub(super) struct Answer {
    pub token: u32,
    pub label: Option<NonNull<Label>>,
    /// If it gives no place: what the allocator answered, if that was asked.
    pub otherwise: ManuallyDrop<Option<Result<Block>>>,
}

pub(super) struct Shared {
    pub entries: Entries,
    pub allocator: Box<dyn Allocator>,
    pub supply: Supply,
    pub options: Options,
    pub alignment: u64,
    /// What the blocks of the device's default stream carry.
    pub default_stream: StreamId,
    /// Whether a free can go to the allocator while the buffer's own stream is running.
    pub frees_at_once: bool,
    /// The last process to have used the pool.
    process: AtomicU32,
    /// The same if calls need nothing but counting and the allocator, and otherwise no process. So
    /// one comparison also sends a forked child's first call down the slow path.
    plain_in: AtomicU32,
    pub has_idle_timeout: AtomicBool,
    /// Held while the idle timer trims.
    pub timer_trim: Mutex<()>,
    /// The last handle is gone, and the last buffer will tear the pool down.
    pub is_orphaned: AtomicBool,
    pub is_torn_down: AtomicBool,
    pub deferred: Deferred,
    pub caches: Caches,
    pub graph_hold: GraphHold,
    pub counters: Counters,
    pub names: Names,
    growables: OnceBox<Arc<GrowableMemory>>,
}

impl Shared {
    pub fn new(
        allocator: Box<dyn Allocator>,
        entries: Entries,
        supply: Supply,
        options: Options,
    ) -> Arc<Self> {
        let device = supply.device().clone();
        let frees_at_once = allocator.orders_streams() || device.info().synchronous;
        let is_plain = frees_at_once && options.observer.is_none() && !options.debug;
        let Process(process) = Process::current();
        let pool = Arc::new(Self {
            alignment: device.info().alignment,
            default_stream: device.order_of(device.0.default_stream),
            frees_at_once,
            process: process.into(),
            plain_in: if is_plain { process } else { NO_PROCESS }.into(),
            timer_trim: Mutex::default(),
            has_idle_timeout: AtomicBool::new(false),
            is_orphaned: AtomicBool::new(false),
            is_torn_down: AtomicBool::new(false),
            deferred: Deferred::default(),
            caches: Caches::default(),
            graph_hold: GraphHold::default(),
            counters: Counters::default(),
            names: Names::default(),
            growables: OnceBox::new(),
            entries,
            allocator,
            supply,
            options,
        });
        let client = Arc::downgrade(&pool);
        (device.0.connection.clients).add(client, &pool.account().ledger);
        pool
    }

    #[inline(always)]
    pub fn is_plain(&self) -> bool {
        Process(self.plain_in.load(Relaxed)).is_current()
    }

    /// Starts the background thread again at a forked child's first call. The fork itself does not,
    /// since many children only go on to `exec`, or need to be left with one thread.
    pub fn notice_fork(&self) {
        let Process(process) = Process::current();
        if self.process.load(Relaxed) != process {
            self.process.store(process, Relaxed);
            if self.plain_in.load(Relaxed) != NO_PROCESS {
                self.plain_in.store(process, Relaxed);
            }
            background::wake();
        }
    }

    #[inline(always)]
    pub fn account(&self) -> &Account {
        &self.supply.0
    }

    /// # Safety
    /// The allocator is an `A`.
    #[inline(always)]
    pub unsafe fn allocator_as<A: Allocator>(&self) -> &A {
        // SAFETY: the caller's promise.
        unsafe { &*std::ptr::from_ref(&*self.allocator).cast() }
    }

    pub fn observe<'a>(&self, event: impl FnOnce() -> Event<'a>) {
        if let Some(observer) = &self.options.observer {
            observer.observe(event());
        }
    }

    pub fn log_failure(&self, result: Result<()>) {
        self.account().device.0.connection.log_failure(result);
    }

    /// Deallocates the deferred blocks whose streams have passed, waiting up to `patience` in all.
    pub fn collect(&self, patience: Duration) -> Result<()> {
        let mut failure = None;
        self.deferred
            .collect(self.supply.device(), patience, |block| {
                // SAFETY: it was freed, and every stream that the allocator does not track has passed.
                let result = unsafe { self.allocator.deallocate(block) };
                failure = failure.take().or(result.err());
                self.account().device.0.connection.note_progress();
            });
        failure.map_or(Ok(()), Err)
    }

    pub fn trim_allocator(&self, target: u64, patience: Duration) -> Result<()> {
        if !(self.graph_hold.has_ended(self.account(), patience) && self.supply.may_release()) {
            return Ok(());
        }
        let trimmed = self.allocator.trim(target, patience);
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

    /// Trims the pool if it has the `max_idle` option, and holds more than that allows.
    #[inline(always)]
    pub fn keep_max_idle(&self) -> Result<()> {
        match self.options.max_idle {
            Some(max_idle) if self.ledger().held() > max_idle || self.growables.get().is_some() => {
                self.trim_beyond_live(max_idle)
            }
            _ => Ok(()),
        }
    }

    fn trim_beyond_live(&self, max_idle: u64) -> Result<()> {
        let growable = self
            .growables_if_any()
            .map(|memory| memory.activity().live_bytes);
        let target = (self.counters.live_bytes() + growable.unwrap_or(0)).saturating_add(max_idle);
        let stored = self.supply.device().ledger(self.supply.space()).stored();
        match self.held_bytes() + stored > target {
            true => self.trim_to(target, Duration::ZERO),
            false => Ok(()),
        }
    }

    pub fn stats(&self) -> Stats {
        let idle = self.allocator.idle();
        let pending_bytes = idle.pending_bytes + self.deferred.bytes();
        let mut stats = Stats::of(self, self.counters.peak(), pending_bytes);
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
        let mut spans = self.allocator.spans();
        spans.sort_by_key(|span| (span.region, span.offset));
        let (deferred, mut names) = (
            HashSet::<u64>::from_iter(self.deferred.ids()),
            self.names.by_block(),
        );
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
            self.counters.note_trim();
        }
        let collected = self.collect(patience);
        collected.and(self.trim_allocator(target, patience.saturating_sub(start.elapsed())))
    }

    fn activity(&self) -> Activity {
        self.counters.activity()
    }

    fn breakdown(&self) -> Breakdown {
        let (live_bytes, idle, ledger) = (
            self.counters.live_bytes(),
            self.allocator.idle(),
            self.ledger(),
        );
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
            named_bytes: self.names.bytes(),
            pending_bytes,
            padding_bytes: idle.padding_bytes,
            graph_bytes,
        }
    }

    fn holders(&self, coverage: Coverage) -> Vec<Holder> {
        self.names.holders(coverage)
    }

    fn idle_ranges(&self) -> Vec<Range<u64>> {
        let idle = (self.spans().into_iter()).filter(|span| span.state != SpanState::Live);
        idle.map(|span| span.region + span.offset..span.region + span.offset + span.size)
            .collect()
    }
}
