//! Makes the trace of one device from its final state and its history.

use std::collections::BTreeMap;
use std::ops::Range;

use hashbrown::HashMap;

use super::names::Names;
use super::pickle::Value;
use super::private::PrivatePools;
use super::segments::{Idle, Segments};
use crate::{Error, Failure, Format, PrivatePool, PyTorchRun, Trace, TraceBuilder};

const NO_HISTORY: &str = "The snapshot has no history, so it shows only what was live when it was taken: no \
    failed request, no earlier peak and no growth. To record one, call \
    torch.cuda.memory._record_memory_history() at the start of the job.";
const SHORT_HISTORY: &str = "The snapshot's history is too short to tell anything: it has one entry, which is \
    all that _record_memory_history(True) keeps. An earlier peak, a failed request or growth would not \
    show. Call torch.cuda.memory._record_memory_history() with no argument at the start of the job.";

#[derive(Clone, Copy)]
pub(super) struct Block<'a> {
    pub(super) address: u64,
    pub(super) size: u64,
    pub(super) stream: u64,
    pub(super) frames: Option<Value<'a>>,
    /// The program has freed it, but a stream may still use it.
    pub(super) pending: bool,
    pub(super) pool: Option<PrivatePool>,
}

impl Block<'_> {
    fn span(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size)
    }
}

pub(super) enum Change<'a> {
    Alloc(Block<'a>),
    FreeRequested {
        address: u64,
    },
    Free(Block<'a>),
    Take(Block<'a>),
    Give {
        range: Block<'a>,
        pages: bool,
    },
    Fail {
        request: Block<'a>,
        device_free: Option<u64>,
    },
}

/// A device when the snapshot was taken, and what led there.
#[derive(Default)]
pub(super) struct Device<'a> {
    pub(super) held: i128,
    pub(super) segments: Segments<u64>,
    pub(super) private: Segments<PrivatePool>,
    pub(super) live: BTreeMap<u64, Block<'a>>,
    pub(super) changes: Vec<Change<'a>>,
    pub(super) expandable: bool,
    pub(super) is_on_stowage: bool,
}

impl Device<'_> {
    /// `None` if nothing was ever asked of the device.
    pub(super) fn into_trace(
        mut self,
        ordinal: u32,
        names: &mut Names,
    ) -> Result<Option<Trace>, Error> {
        let last_state = (self.changes.len() == 1).then(|| (self.live.clone(), self.held));
        let idle_at_failure = self.undo();
        let is_short = self.changes.len() == 1 && self.held > 0;
        if let Some(state) = last_state.filter(|_| is_short && !self.has_failure()) {
            (self.live, self.held) = state;
            self.changes.clear();
        }
        let mut builder = TraceBuilder::new();
        let mut private = PrivatePools::default();
        for (range, pool) in self.private.iter() {
            private.take(0, range, pool);
        }
        let mut alloc = |builder: &mut TraceBuilder, private: &mut PrivatePools, block: &Block| {
            private.alloc(builder.event_count(), block.address);
            let name = names.of(block.frames);
            builder.alloc_on(block.address, block.size, block.stream, name.as_deref())
        };
        for block in self.live.values() {
            alloc(&mut builder, &mut private, block)?;
        }
        builder.step()?;

        // The size of each live block, and of each that is pending.
        let mut live: HashMap<u64, u64> = self
            .live
            .values()
            .map(|block| (block.address, block.size))
            .collect();
        let mut pending = Pending::default();
        for block in self.live.values().filter(|block| block.pending) {
            pending.add(block.address, block.size);
        }
        let (mut held, mut peak) = (self.held, self.held);
        let (mut failure, mut failures) = (None, 0);
        // A history that was switched off for a while has gaps: a free without its alloc, or the reverse.
        for change in &self.changes {
            match *change {
                Change::Alloc(block) => {
                    if live.insert(block.address, block.size).is_some() {
                        pending.remove(block.address);
                        builder.free(block.address)?;
                    }
                    alloc(&mut builder, &mut private, &block)?;
                }
                Change::FreeRequested { address } => {
                    if let Some(&size) = live.get(&address) {
                        pending.add(address, size);
                    }
                }
                Change::Free(block) => {
                    if live.remove(&block.address).is_some() {
                        pending.remove(block.address);
                        builder.free(block.address)?;
                    }
                }
                Change::Take(range) => {
                    held += i128::from(range.size);
                    peak = peak.max(held);
                    if let Some(pool) = range.pool {
                        private.take(builder.event_count(), range.span(), pool);
                    }
                }
                Change::Give { range, .. } => {
                    held -= i128::from(range.size);
                    private.give_back(builder.event_count(), range.span());
                }
                Change::Fail {
                    request,
                    device_free,
                } => {
                    let found = Failure {
                        earlier_failures: failures,
                        held_bytes: held.try_into().ok(),
                        earlier_peak_held_bytes: peak.try_into().ok(),
                        device_free_bytes: device_free,
                        pending_bytes: pending.bytes,
                        private_pool: request.pool,
                        largest_free_range: idle_at_failure.map(|idle| idle.largest_of_stream),
                        largest_range_of_other_streams: idle_at_failure
                            .map(|idle| idle.largest_of_others),
                        idle_bytes_of_other_streams: idle_at_failure.map(|idle| idle.of_others),
                        empty_segment_bytes: idle_at_failure.map(|idle| idle.in_empty_segments),
                        ..Failure::default()
                    };
                    failure = Some((builder.failed_now(request.size, found), request));
                    failures += 1;
                }
            }
        }
        if let Some((failure, request)) = &mut failure {
            failure.name = names.of(request.frames);
            failure.stream = builder.stream(request.stream)?;
        }

        let mut trace = builder.finish();
        if trace.event_count() == 0 && failure.is_none() {
            return Ok(None);
        }
        let peak_held_bytes = peak
            .try_into()
            .map_err(|_| Error::new("the snapshot's segments overflow 64 bits"))?;
        trace.pytorch = Some(PyTorchRun {
            device: ordinal,
            peak_held_bytes,
            live_before: self.live.len(),
        });
        let origin = &mut trace.origin;
        origin.format = Format::PyTorchSnapshot;
        origin.device = Some(format!("cuda:{ordinal}"));
        origin.lacks_history = is_short || self.changes.is_empty();
        origin.held_before_bytes = self.held.try_into().ok();
        (origin.private_segments, origin.private_buffers) = (private.segments, private.buffers);
        origin.live_before = self.live.len();
        origin.sites_in_setup = std::mem::take(&mut names.in_setup);
        origin.sites_in_model = std::mem::take(&mut names.in_model);
        // Stowage shows the memory of its `paged` pool as expandable segments.
        origin.expandable_segments = self.expandable && !self.is_on_stowage;
        let pool = if self.expandable { "paged" } else { "bfc" };
        origin.stowage_pool = self.is_on_stowage.then_some(pool);
        origin.failure = failure.map(|(failure, _)| failure);
        let note = if is_short { SHORT_HISTORY } else { NO_HISTORY };
        (origin.notes).extend(origin.lacks_history.then(|| note.into()));
        origin.set_peak_held(peak_held_bytes, trace.peak_live_bytes);
        Ok(Some(trace))
    }

    fn has_failure(&self) -> bool {
        (self.changes.iter()).any(|change| matches!(change, Change::Fail { .. }))
    }

    /// Undoes the history, which leaves the first state. On the way it finds what was idle at
    /// the last failure.
    fn undo(&mut self) -> Option<Idle> {
        let (mut segments, mut idle) = (Some(std::mem::take(&mut self.segments)), None);
        for change in self.changes.iter_mut().rev() {
            match *change {
                Change::Alloc(block) => drop(self.live.remove(&block.address)),
                Change::FreeRequested { address } => {
                    if let Some(block) = self.live.get_mut(&address) {
                        block.pending = false;
                    }
                }
                Change::Free(block) => drop(self.live.insert(block.address, block)),
                Change::Take(ref mut range) => {
                    self.held -= i128::from(range.size);
                    // Older releases name the pool only in the final segments.
                    range.pool = range.pool.or(self.private.owner_at(range.address));
                    self.private.remove(range.span());
                    if let Some(segments) = &mut segments {
                        segments.remove(range.span());
                    }
                }
                Change::Give { range, pages } => {
                    self.held += i128::from(range.size);
                    if let Some(pool) = range.pool {
                        self.private.insert(range.span(), pool, pages);
                    }
                    if let Some(segments) = &mut segments {
                        segments.insert(range.span(), range.stream, pages);
                    }
                }
                Change::Fail { request, .. } => {
                    if let Some(mut segments) = segments.take() {
                        (self.private.iter()).for_each(|(range, _)| segments.remove(range));
                        let blocks = (self.live.values())
                            .filter(|block| self.private.owner_at(block.address).is_none())
                            .map(|block| (block.address, block.size));
                        idle = segments.idle(blocks, request.stream);
                    }
                }
            }
        }
        idle
    }
}

/// The live blocks that the program has freed. Their sum is below the trace's, which fits 64 bits.
#[derive(Default)]
struct Pending {
    sizes: HashMap<u64, u64>,
    bytes: u64,
}

impl Pending {
    fn add(&mut self, address: u64, size: u64) {
        self.remove(address);
        self.sizes.insert(address, size);
        self.bytes += size;
    }

    fn remove(&mut self, address: u64) {
        self.bytes -= self.sizes.remove(&address).unwrap_or(0);
    }
}
