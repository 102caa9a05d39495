//! The memory of a pool's growable buffers, and its counters.
//!
//! A page is *claimed* while its buffer may touch it. After that it is *spare*: it stays mapped for
//! that buffer to claim again, until a trim or another request needs it. The pages of a dropped
//! buffer go to the device's page store. Both happen only once the buffer's streams have passed.

use crate::arena::Names;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Bound::{Excluded, Unbounded};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use stowage_core::internal::{
    Account, Activity, Breakdown, Client, Coverage, Ledger, Mutex, StreamQueue,
};
use stowage_core::{AddressSpace, Holder, Lock, Mark, Result};

pub struct GrowableMemory {
    pub account: Account,
    counts: Lock<Counts>,
    /// Each with the bytes that no fork shares.
    dropped: StreamQueue<(AddressSpace, u64)>,
}

#[derive(Default)]
struct Counts {
    activity: Activity,
    peak_live_bytes: u64,
    /// The most that growth has reached since the last call of `trim_unneeded`, and whether there has been one.
    recent_peak: u64,
    is_room_wanted: bool,
    /// Of spare pages and dropped buffers, which streams may still be touching.
    pending_bytes: u64,
    dropped_buffers: u64,
    names: Names,
    /// By region id.
    with_spares: BTreeMap<u64, Weak<Pages>>,
}

/// The pages of one buffer.
pub struct Pages {
    pub memory: Arc<GrowableMemory>,
    pub page_size: u64,
    region_id: u64,
    state: Lock<State>,
    /// Held across driver calls, so that one thread at a time maps and unmaps. `None` once dropped.
    space: Mutex<Option<AddressSpace>>,
}

/// Pages go by their offsets.
#[derive(Default)]
struct State {
    claimed: BTreeSet<u64>,
    spare: BTreeSet<u64>,
    /// The work that may still touch the spare pages.
    marks: Vec<Mark>,
}

impl GrowableMemory {
    pub fn new(account: Account) -> Arc<Self> {
        let memory = Arc::new(Self {
            account,
            counts: Lock::default(),
            dropped: StreamQueue::default(),
        });
        let (client, account) = (Arc::downgrade(&memory), &memory.account);
        (account.core().connection.clients).add(client, &account.ledger);
        memory
    }

    /// Counts a buffer of no bytes in, and returns the label of its name.
    pub fn add_buffer(&self, name: Option<&str>) -> u32 {
        let counts = &mut *self.counts.lock();
        counts.activity.allocations += 1;
        name.map_or(0, |name| counts.names.add(name, 0))
    }

    /// Counts a buffer out, once no fork has a page of it.
    pub fn remove_buffer(&self, label: u32) {
        let counts = &mut *self.counts.lock();
        counts.activity.frees += 1;
        if label != 0 {
            counts.names.remove(label, 0);
        }
    }

    /// Counts more or fewer bytes as live, for a buffer that has been counted in.
    pub fn count_bytes(&self, label: u32, change: i64) {
        let counts = &mut *self.counts.lock();
        let live = &mut counts.activity.live_bytes;
        *live = live.wrapping_add_signed(change);
        counts.peak_live_bytes = counts.peak_live_bytes.max(*live);
        if change > 0 {
            counts.recent_peak = counts.recent_peak.max(*live);
        }
        match change {
            _ if label == 0 => {}
            0.. => counts.names.grow(label, change as u64),
            _ => counts.names.shrink(label, change.unsigned_abs()),
        }
    }

    pub fn peak_live_bytes(&self) -> u64 {
        self.counts.lock().peak_live_bytes
    }

    pub fn reset_peaks(&self) {
        self.account.ledger.reset_peak();
        let counts = &mut *self.counts.lock();
        counts.peak_live_bytes = counts.activity.live_bytes;
    }

    pub fn has_dropped_buffers(&self) -> bool {
        self.counts.lock().dropped_buffers != 0
    }

    /// Recycles the dropped buffers whose streams have passed, waiting up to `patience` in all.
    pub fn collect(&self, patience: Duration) {
        let device = self.account.core();
        (self.dropped).collect(&device.timelines, patience, |(space, bytes)| {
            // SAFETY: the buffer is gone, and its streams have passed.
            device.connection.log_failure(unsafe { space.recycle() });
            let counts = &mut *self.counts.lock();
            counts.pending_bytes -= bytes;
            counts.dropped_buffers -= 1;
        });
    }
}

impl Pages {
    pub fn new(memory: &Arc<GrowableMemory>, space: AddressSpace, page_size: u64) -> Arc<Self> {
        Arc::new(Self {
            memory: memory.clone(),
            page_size,
            region_id: space.region().id(),
            state: Lock::default(),
            space: Mutex::new(Some(space)),
        })
    }

    /// Changes the state, and keeps the pool's view of the spare pages right.
    fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut State) -> T) -> T {
        let pending = |state: &State| {
            state.spare.len() as u64 * self.page_size * u64::from(!state.marks.is_empty())
        };
        let state = &mut *self.state.lock();
        let (before, result) = (pending(state), change(state));
        let counts = &mut *self.memory.counts.lock();
        counts.pending_bytes = counts.pending_bytes + pending(state) - before;
        match state.spare.is_empty() {
            true => counts.with_spares.remove(&self.region_id),
            false => (counts.with_spares).insert(self.region_id, Arc::downgrade(self)),
        };
        result
    }

    /// The offset of the first page from `start` on that has no memory.
    pub fn backed_to(&self, start: u64) -> u64 {
        let (state, mut offset) = (self.state.lock(), start);
        while state.claimed.contains(&offset) || state.spare.contains(&offset) {
            offset += self.page_size;
        }
        offset
    }

    /// Claims pages if all are spare, and otherwise says how many bytes are missing.
    pub fn claim_spares(self: &Arc<Self>, pages: &[u64]) -> Result<(), u64> {
        self.change(|state| {
            let missing = pages.iter().filter(|page| !state.spare.contains(page));
            if let missing @ 1.. = missing.count() as u64 {
                return Err(missing * self.page_size);
            }
            pages.iter().for_each(|page| _ = state.spare.remove(page));
            state.claimed.extend(pages);
            Ok(())
        })
    }

    /// Gives memory to those of the pages that lack it. With `claim`, it claims all before they can
    /// be trimmed, and otherwise leaves them spare.
    ///
    /// # Safety
    /// The pages lie within the buffer's capacity, each once.
    pub unsafe fn back(self: &Arc<Self>, pages: &[u64], claim: bool) -> Result<()> {
        self.memory.collect(Duration::ZERO);
        let Some(space) = &*self.space.lock()? else {
            return Ok(());
        };
        let missing: Vec<_> = {
            let State { claimed, spare, .. } = &*self.state.lock();
            let lacks_memory = |page: &&u64| !claimed.contains(page) && !spare.contains(page);
            (pages
                .iter()
                .filter(lacks_memory)
                .map(|&page| (page, self.page_size)))
            .collect()
        };
        let mapped = |at: usize| _ = self.change(|state| state.spare.insert(missing[at].0));
        // SAFETY: the caller's promise, and the mutex keeps others from mapping these pages.
        unsafe { space.map(&missing, mapped) }?;
        if claim {
            _ = self.claim_spares(pages);
        }
        Ok(())
    }

    /// Makes claimed pages spare. The marks cover all the buffer's streams.
    pub fn unclaim(self: &Arc<Self>, pages: &[u64], marks: Vec<Mark>) {
        let is_room_wanted = self.memory.counts.lock().is_room_wanted;
        if is_room_wanted {
            // A fence that is recorded only at the next look would cover the pass under way too.
            (self.memory.account.core().timelines).all_pass(&marks, Duration::ZERO);
        }
        self.change(|state| {
            pages.iter().for_each(|page| _ = state.claimed.remove(page));
            state.spare.extend(pages);
            state.marks = marks;
        });
        self.memory.account.core().connection.note_progress();
    }

    /// Maps the first `len` bytes of `source` here too, and claims them.
    ///
    /// # Safety
    /// `self` has no pages and room for these. They are whole pages that `source` has claimed, and
    /// that nothing writes from now on.
    pub unsafe fn share(&self, source: &Self, len: u64) -> Result<()> {
        if let (Some(from), Some(to)) = (&*source.space.lock()?, &*self.space.lock()?) {
            // SAFETY: the caller's promise.
            unsafe { from.alias(0, (to, 0), len) }?;
            (self.state.lock().claimed).extend((0..len).step_by(self.page_size as usize));
        }
        Ok(())
    }

    /// Ends the buffer. `own_bytes` of its claimed pages are shared with no fork.
    pub fn retire(self: &Arc<Self>, own_bytes: u64, marks: Vec<Mark>) {
        // After a fork in the middle of a call, the child leaves the pages alone.
        let Ok(Some(space)) = self.space.lock().map(|mut space| space.take()) else {
            return;
        };
        let spare = self.change(std::mem::take).spare.len() as u64;
        let (memory, bytes) = (&self.memory, own_bytes + spare * self.page_size);
        {
            let counts = &mut *memory.counts.lock();
            counts.pending_bytes += bytes;
            counts.dropped_buffers += 1;
        }
        memory.dropped.push((space, bytes), marks);
        memory.collect(Duration::ZERO);
    }

    /// Unmaps spare pages, the last first, while `too_much` says so. `has_passed` asks about a mark.
    pub fn release_spares(
        self: &Arc<Self>,
        too_much: impl Fn() -> bool,
        mut has_passed: impl FnMut(Mark) -> bool,
        patience: Duration,
    ) -> Result<()> {
        let marks = self.state.lock().marks.clone();
        if !marks.iter().all(|&mark| has_passed(mark)) {
            return Ok(());
        }
        let Some(space) = self.space.lock_within(patience)? else {
            return Ok(());
        };
        let next_idle = |state: &mut State| {
            // Other marks mean that the owner has used and given up pages again meanwhile.
            state.marks.retain(|mark| !marks.contains(mark));
            (state.marks.is_empty() && too_much()).then(|| state.spare.pop_last())?
        };
        while let Some(space) = &*space
            && let Some(page) = self.change(next_idle)
        {
            // SAFETY: the page is a whole range, which is idle and can no longer be claimed.
            if let Err(error) = unsafe { space.unmap(page, self.page_size) } {
                self.change(|state| state.spare.insert(page));
                return match self.memory.account.may_release() {
                    true => Err(error),
                    false => Ok(()),
                };
            }
        }
        Ok(())
    }
}

impl Client for GrowableMemory {
    fn ledger(&self) -> &Ledger {
        &self.account.ledger
    }

    fn trim(&self, target: u64, patience: Duration) -> Result<()> {
        let (start, timelines) = (Instant::now(), &self.account.core().timelines);
        self.collect(patience);
        let left = || patience.saturating_sub(start.elapsed());
        let too_much = || self.account.held_awake() > target;
        // A stream's later marks need no look once one has not passed.
        let mut unpassed = HashMap::new();
        let mut has_passed = |mark: Mark| {
            let (stream, tick) = mark.position();
            let first_unpassed = unpassed.entry(stream).or_insert(u64::MAX);
            if tick < *first_unpassed && !timelines.all_pass(&[mark], left()) {
                *first_unpassed = tick;
            }
            tick < *first_unpassed
        };
        let next = |after| {
            let counts = self.counts.lock();
            let (&id, pages) = counts.with_spares.range((after, Unbounded)).next()?;
            Some((id, pages.upgrade()))
        };
        let mut after = Unbounded;
        while too_much()
            && let Some((id, pages)) = next(after)
        {
            after = Excluded(id);
            if let Some(pages) = pages {
                pages.release_spares(too_much, &mut has_passed, left())?;
            }
        }
        Ok(())
    }

    fn trim_unneeded(&self) -> Result<u64> {
        let peak = {
            let counts = &mut *self.counts.lock();
            counts.is_room_wanted = true;
            std::mem::take(&mut counts.recent_peak).max(counts.activity.live_bytes)
        };
        self.trim(peak, Duration::ZERO)?;
        Ok(peak.saturating_sub(self.ledger().held()))
    }

    fn activity(&self) -> Activity {
        self.counts.lock().activity
    }

    fn breakdown(&self) -> Breakdown {
        let counts = self.counts.lock();
        Breakdown {
            live_bytes: counts.activity.live_bytes,
            named_bytes: counts.names.bytes,
            pending_bytes: counts.pending_bytes,
            ..Breakdown::default()
        }
    }

    fn holders(&self, coverage: Coverage) -> Vec<Holder> {
        self.counts.lock().names.holders(coverage)
    }
}
