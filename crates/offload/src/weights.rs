//! Offloaded weights, as an engine holds them.

use crate::graph::is_captured;
use crate::model::Model;
use crate::residency::Residency;
use std::fmt;
use std::ops::{Deref, Range};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use stowage_core::internal::{Ask, Client, Parent, background, obtain_by, wait_until};
use stowage_core::{Block, Buffer, Error, ErrorKind, Result, SharedBuffer, Size, Stream, StreamId};

/// How long a drop waits for streams, before it leaves the waiting to the background thread.
const WAIT_FOR_STREAMS: Duration = Duration::from_secs(1);
const LOOK_EVERY: Duration = Duration::from_millis(5);

/// A model's read-only weights, which have a copy outside the device. As many stay on the device as
/// it has room for, and they give way to any request that needs that room.
///
/// Clones are the same weights, and any thread may use them.
#[derive(Clone)]
pub struct Weights(Arc<Handle>);

struct Handle {
    model: Arc<Model>,
    /// For each unit, where its parts lie in it.
    parts: Vec<Vec<Range<u64>>>,
    has_fixed_addresses: bool,
    pinned_bytes: AtomicU64,
}

/// A unit that is on the device, and stays there until this is dropped. It reads as a slice with a
/// buffer for each part.
///
/// Drop it once its kernels are queued. A kernel on another stream needs [`Buffer::order_on`].
#[derive(Debug)]
#[must_use = "the unit may leave the device when this is dropped"]
pub struct Unit {
    parts: Vec<Buffer>,
    index: usize,
    stream: Stream,
    is_captured: bool,
    weights: Weights,
}

/// The counters of one model's weights. The bytes of a unit include the gaps that align its parts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct WeightsStats {
    /// The bytes of all units.
    pub bytes: u64,
    /// The part of those that is on the device now, in slots too.
    pub resident_bytes: u64,
    /// The device memory that is held for them.
    pub held_bytes: u64,
    /// The pinned memory that is held for them, with the staging ring.
    pub pinned_bytes: u64,
    /// The bytes copied to the device so far. A graph's uploads count once, at its capture.
    pub uploaded_bytes: u64,
}

/// The parts' parent has nothing to do, since the unit's own drop lets go of the memory.
struct View;

impl Parent for View {
    fn take_back(self: Arc<Self>, _: &Block, _: Vec<StreamId>) {}
}

impl Weights {
    pub(crate) fn new(
        name: String,
        parts: Vec<Vec<Range<u64>>>,
        bytes: u64,
        residency: Residency,
    ) -> Self {
        Self(Arc::new(Handle {
            parts,
            has_fixed_addresses: residency.frames.have_fixed_addresses(),
            pinned_bytes: residency.uploader.pinned_bytes().into(),
            model: Model::new(name, bytes, residency),
        }))
    }

    /// Gets a unit for later work on `stream`, and starts the uploads of those that are likely to
    /// follow. Units may come in any order, and several may be held at once.
    ///
    /// The stream waits for the upload, and the host does not, unless the unit is not pinned or its
    /// memory has first to be found. That waits and fails as [`Pool::allocate`](stowage_pool::Pool::allocate) does.
    ///
    /// If the stream is being captured into a graph, the uploads become part of that, and the
    /// weights keep their present memory until [`forget_graphs`](Self::forget_graphs). A launch of
    /// that graph overwrites the slots, so no unit may be held then, and no other use may overlap it.
    pub fn acquire(&self, unit: usize, stream: &Stream) -> Result<Unit> {
        let (model, account) = (&*self.0.model, &self.0.model.account);
        let (ranges, order) = (
            self.parts_of(unit)?,
            stream.checked_order_on(&account.device)?,
        );
        account.core().connection.check_alive()?;
        let is_captured = is_captured(stream)?;
        let is_new = model.note_use(unit, is_captured)?;
        let attempt = || {
            model.with(|residency| {
                residency.hold(unit, stream, is_captured)?;
                let view = |range: &Range<u64>| {
                    let region =
                        (!range.is_empty()).then(|| residency.frames.region_of(unit))??;
                    let block = Block::new(region, range.start, range.end - range.start, 0);
                    // SAFETY: the hold keeps the memory until the unit is dropped, which only
                    // lends the buffer, and only for reading.
                    Some(unsafe { Buffer::with_parent(Arc::new(View), block.with_stream(order)) })
                };
                let parts =
                    Vec::from_iter(ranges.iter().map(|range| view(range).unwrap_or_default()));
                if is_new {
                    residency.prefetch();
                }
                if !residency.uploader.is_pinned(unit) {
                    self.count_pinned(residency);
                }
                Ok(parts)
            })
        };
        let parts = match attempt() {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                let (missing, whole) = model.with(|residency| {
                    let whole = residency.frames.chunks[unit].iter().sum();
                    Ok((residency.missing_bytes(unit), whole))
                })?;
                (account.check_can_fit(whole))
                    .map_err(|error| too_large(&model.name, unit, &error))?;
                let ask = Ask {
                    size: missing.max(1),
                    name: Some(&model.name),
                    retry: true,
                    timeout: None,
                    waits_for_threads: true,
                };
                obtain_by(account, ask, attempt)
            }
            other => other,
        }?;
        Ok(Unit {
            parts,
            index: unit,
            stream: stream.clone(),
            is_captured,
            weights: self.clone(),
        })
    }

    /// Copies a unit to pinned memory, and drops its sources. It returns that memory, in which the
    /// parts lie as they do on the device, or `None` if there is no room or the device has no use for it.
    pub fn pin(&self, unit: usize) -> Result<Option<SharedBuffer>> {
        self.parts_of(unit)?;
        self.0.model.account.core().connection.check_alive()?;
        self.0.model.with(|residency| {
            let pinned = residency.uploader.pin(unit);
            self.count_pinned(residency);
            pinned
        })
    }

    /// Where each part of a unit lies in it.
    pub fn parts_of(&self, unit: usize) -> Result<&[Range<u64>]> {
        let (name, count) = (&self.0.model.name, self.units());
        let unknown =
            || Error::invalid(format!("{name:?} has {count} units, and so no unit {unit}"));
        self.0
            .parts
            .get(unit)
            .map(Vec::as_slice)
            .ok_or_else(unknown)
    }

    /// The number of units.
    pub fn units(&self) -> usize {
        self.0.parts.len()
    }

    /// Whether each part has the same address every time. That needs virtual memory.
    pub fn has_fixed_addresses(&self) -> bool {
        self.0.has_fixed_addresses
    }

    /// Gives device memory back until at most `target` bytes are held, apart from what units in use
    /// and graphs keep. It waits for streams up to the retry timeout. Later passes take it again.
    pub fn trim_to(&self, target: u64) -> Result<()> {
        let (model, device) = (&self.0.model, &self.0.model.account.device);
        model.offload(
            model.ledger().held().saturating_sub(target),
            device.retry_timeout(),
        );
        device.empty_page_store()
    }

    /// Says that no graph which has captured these weights will be launched again, so that they
    /// can give way once more. It waits for the device.
    pub fn forget_graphs(&self) -> Result<()> {
        self.0.model.with(Residency::forget_graphs)
    }

    /// The counters. Reading them takes no lock.
    pub fn stats(&self) -> WeightsStats {
        let model = &self.0.model;
        WeightsStats {
            bytes: model.bytes,
            resident_bytes: model.counts.resident_bytes.load(Relaxed),
            held_bytes: model.ledger().held(),
            pinned_bytes: self.0.pinned_bytes.load(Relaxed),
            uploaded_bytes: model.counts.uploaded_bytes.load(Relaxed),
        }
    }

    fn count_pinned(&self, residency: &Residency) {
        (self.0.pinned_bytes).store(residency.uploader.pinned_bytes(), Relaxed);
    }
}

pub(crate) fn too_large(name: &str, unit: usize, cause: &Error) -> Error {
    let message = format!("unit {unit} of {name:?} must be on the device all at once, but {cause}");
    Error::new(cause.kind(), message)
}

impl Drop for Handle {
    fn drop(&mut self) {
        let (model, core) = (self.model.clone(), self.model.account.core());
        if core.connection.is_cut_off() {
            // The driver of a forked child must be left alone.
            return std::mem::forget(model);
        }
        let Ok(work) = model.with(|residency| Ok(residency.work())) else {
            return std::mem::forget(model);
        };
        let finish = move || {
            let is_idle = model
                .account
                .core()
                .timelines
                .all_pass(&work, Duration::from_millis(1));
            if is_idle {
                drop(model.residency.lock().map(|mut residency| residency.take()));
            }
            is_idle
        };
        let mut is_done = false;
        wait_until(WAIT_FOR_STREAMS, || {
            is_done = finish();
            is_done || !core.gate.is_open() || background::is_this_thread()
        });
        if !is_done {
            background::run(Duration::ZERO, move || (!finish()).then_some(LOOK_EVERY));
        }
    }
}

impl Drop for Unit {
    fn drop(&mut self) {
        let own = self.stream.device().order_of(self.stream.id());
        let streams = self.parts.iter().flat_map(Buffer::streams);
        let others = Vec::from_iter(streams.filter(|&id| id != own && id != StreamId::NONE));
        self.parts.clear();
        let model = &self.weights.0.model;
        if model.account.core().connection.check_process().is_ok() {
            // This fails only in a forked child, which then never reuses the memory.
            _ = model.with(|residency| {
                residency.let_go(self.index, &self.stream, &others, self.is_captured);
                Ok(())
            });
        }
    }
}

impl Deref for Unit {
    type Target = [Buffer];

    fn deref(&self) -> &[Buffer] {
        &self.parts
    }
}

impl fmt::Debug for Weights {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let model = &self.0.model;
        write!(
            f,
            "Weights({:?}, {} on {})",
            model.name,
            Size(model.bytes),
            model.account.device.info()
        )
    }
}
