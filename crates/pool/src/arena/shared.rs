//! An arena as a policy sees it, with the steps that call the driver and so run outside it.

use super::free_lists::{Effort, Heap};
use super::locked::Arena;
use crate::ranges::{NodeId, Spares};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use stowage_core::{Block, Error, ErrorKind, Lock, Need, Region, Result, Size, StreamId, Supply};

/// Waiting long for other streams would make them take turns. This share of a request's patience
/// is enough to notice those that are idle.
pub const PATIENCE_FOR_OTHERS: u32 = 10;
/// Retired streams are first looked for among this many.
const MANY_STREAMS: usize = 64;

pub struct SharedHeap<S> {
    pub arena: Arc<Arena>,
    /// The policy's own. Its lock is taken before the arena's.
    state: Lock<S>,
    pub supply: Supply,
    /// The number of streams at which the retired ones are next looked for.
    sweep_at: AtomicUsize,
}

pub fn is_refusal<T>(result: &Result<T>) -> bool {
    (result.as_ref()).is_err_and(|error| error.kind() == ErrorKind::OutOfMemory)
}

/// The answer to a request that [may be declined](Need::may_decline).
pub fn decline() -> Error {
    Error::new(ErrorKind::OutOfMemory, "freed memory is on its way back")
}

/// Refuses what the pool never asks for, but a wrapper that changes a [`Need`] could.
pub fn check(need: &Need<'_>, supply: &Supply) -> Result<()> {
    let (size, alignment) = (need.size, need.alignment);
    if size == 0 || !alignment.is_power_of_two() || alignment > 1 << 30 {
        let message = format!("an allocator cannot give {size} bytes aligned to {alignment}");
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    if size > supply.largest_region() {
        let (size, largest) = (Size(size), Size(supply.largest_region()));
        let message = format!("{size} can never fit: the largest allocation is {largest}");
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    Ok(())
}

impl<S> SharedHeap<S> {
    pub fn new(supply: Supply, spares: Spares, state: S) -> Self {
        Self {
            arena: Arena::new(supply.device().info().alignment, spares),
            state: Lock::new(state),
            supply,
            sweep_at: MANY_STREAMS.into(),
        }
    }

    /// Runs `step` under the lock. It makes no driver call, and drops no region.
    pub fn with<T>(&self, step: impl FnOnce(&mut Heap, &mut S) -> T) -> T {
        let (state, heap) = (
            &mut *self.state.lock(),
            &mut self.arena.contents.lock().heap,
        );
        heap.flush();
        step(heap, state)
    }

    /// As [`with`](Self::with), for a step that must change nothing.
    pub fn look<T>(&self, step: impl FnOnce(&Heap, &S) -> T) -> T {
        let (state, heap) = (&*self.state.lock(), &self.arena.contents.lock().heap);
        step(heap, state)
    }

    /// The arena's fast path, for a request that the pool's own could not take.
    fn take(&self, need: &Need<'_>) -> Option<Block> {
        let heap = &mut self.arena.contents.lock().heap;
        if need.alignment != heap.rounded(1) || heap.lanes.is_divided {
            return None;
        }
        let node = heap.take(need.size, need.stream)?;
        heap.block(node, 0, need.size)
    }

    /// Serves a request that the fast path declined, from what is free in any lane that its stream
    /// may use, or that other streams have just finished with.
    pub fn reuse(&self, need: &Need<'_>) -> Result<Option<Block>> {
        if let Some(block) = self.take(need) {
            return Ok(Some(block));
        }
        self.sweep_retired_streams();
        let (found, should_settle) = self.with(|heap, _| {
            if !heap.ranges.has_room() {
                return Err(Error::new(
                    ErrorKind::OutOfMemory,
                    "an arena has at most 2^25 ranges",
                ));
            }
            heap.quick.scale_to(need.peak_live_bytes);
            heap.lanes.open(&mut heap.ranges, need.stream);
            if heap.is_time_to_settle() {
                return Ok((None, true));
            }
            let found = heap.reuse(need, Effort::Usual).or_else(|| {
                heap.lanes.note_miss(&mut heap.ranges, need.stream);
                heap.reuse(need, Effort::Usual)
            });
            let is_shared = found.is_none() && heap.lanes.has_several_streams();
            Ok((found, is_shared && !heap.keeps_streams_apart))
        })?;
        if !should_settle {
            return Ok(found);
        }
        self.settle(Duration::ZERO);
        Ok(self.with(|heap, _| heap.reuse(need, Effort::Usual)))
    }

    /// Makes clean whatever the streams have finished with, waiting up to `patience` for them.
    pub fn settle(&self, patience: Duration) {
        self.settle_streams(|_| true, patience);
    }

    /// Settles for a request that would otherwise take more memory.
    pub fn settle_for(&self, need: &Need<'_>) {
        let is_shared =
            self.look(|heap, _| heap.lanes.others_have_ranges(&heap.ranges, need.stream));
        self.settle(need.patience / if is_shared { PATIENCE_FOR_OTHERS } else { 1 });
    }

    fn settle_streams(&self, chosen: impl Fn(StreamId) -> bool, patience: Duration) {
        if self.supply.device().info().synchronous {
            return;
        }
        let start = Instant::now();
        // A stream's newer frees are sealed only once its older ones have passed.
        for _ in 0..2 {
            let mark = |stream| self.supply.mark(stream);
            let mut marks = self.with(|heap, _| heap.lanes.seal(&mut heap.ranges, &chosen, mark));
            let sealed = marks.len();
            // All fences are recorded before any is waited for.
            for patience in [Duration::ZERO]
                .into_iter()
                .chain((!patience.is_zero()).then_some(patience))
            {
                marks.retain(|&(stream, mark)| {
                    let passed = self
                        .supply
                        .has_passed(mark, patience.saturating_sub(start.elapsed()));
                    if passed {
                        self.with(|heap, _| heap.lanes.pass(&mut heap.ranges, stream, mark));
                    }
                    !passed
                });
            }
            if marks.len() == sealed {
                break;
            }
        }
    }

    /// Keeps streams that come and go from leaving their lanes behind.
    pub fn sweep_retired_streams(&self) {
        let mut streams = self.look(|heap, _| match heap.lanes.streams() {
            all if all.len() >= self.sweep_at.load(Relaxed) => {
                all.iter().map(|own| own.id).collect()
            }
            _ => Vec::new(),
        });
        if streams.is_empty() {
            return;
        }
        streams.retain(|&stream| self.supply.is_retired(stream));
        streams.sort_unstable();
        let is_retired = |stream| streams.binary_search(&stream).is_ok();
        self.settle_streams(is_retired, Duration::ZERO);
        self.with(|heap, _| {
            heap.lanes.forget(&heap.ranges, |own| is_retired(own.id));
            (self.sweep_at).store(MANY_STREAMS.max(2 * heap.lanes.streams().len()), Relaxed);
        });
    }

    /// Releases clean spares, largest first, while `too_much` says so of the bytes held.
    pub fn release_spares(&self, too_much: impl FnMut(u64) -> bool) -> Result<()> {
        self.release_spares_below(u64::MAX, too_much)
    }

    /// The same, of those that are smaller than `size`.
    pub fn release_spares_below(&self, size: u64, too_much: impl FnMut(u64) -> bool) -> Result<()> {
        self.release_regions(too_much, |heap| {
            let is_clean = |&spare: &NodeId| heap.is_clean(heap.ranges.get(spare), 0);
            let largest = |lane: crate::ranges::Lane| {
                heap.ranges
                    .largest_below(lane.spares(), size)
                    .find(is_clean)
            };
            (heap.all_lanes().filter_map(largest)).max_by_key(|&spare| heap.ranges.get(spare).size)
        })
    }

    /// Releases the clean, wholly free regions that `choose` gives, while `too_much` says so.
    pub fn release_regions(
        &self,
        mut too_much: impl FnMut(u64) -> bool,
        choose: impl Fn(&Heap) -> Option<NodeId>,
    ) -> Result<()> {
        let mut result = Ok(());
        while too_much(self.supply.held_bytes()) && self.supply.may_release() {
            let Some(region) = self.with(|heap, _| heap.remove_region(choose(heap)?)) else {
                break;
            };
            result = result.and(region.release());
        }
        result
    }

    /// The smallest region that is sure to hold a request at its alignment.
    pub fn region_size_for(&self, need: &Need<'_>) -> Result<u64> {
        let info = self.supply.device().info();
        let slack = (need.alignment).saturating_sub(info.region_alignment.max(info.alignment));
        let size = need.size.next_multiple_of(info.alignment) + slack;
        let most = (self.supply.largest_region()).min(self.supply.limit().unwrap_or(u64::MAX));
        if size > most {
            let [wanted, alignment, size, most] = [need.size, need.alignment, size, most].map(Size);
            let message = format!(
                "{wanted} aligned to {alignment} can never fit on {info}: it takes {size}, and {most} is the most"
            );
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        Ok(size)
    }

    /// Takes a region of `size` bytes, or of `exact` if that is refused.
    pub fn acquire(&self, size: u64, exact: u64) -> Result<Region> {
        let region = self.supply.acquire(size);
        match is_refusal(&region) && self.supply.round_size(exact) < self.supply.round_size(size) {
            true => self.supply.acquire(exact),
            false => region,
        }
    }
}
