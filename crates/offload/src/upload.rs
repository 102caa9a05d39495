//! The copies of a model's units, and the ways from them to the device.

use crate::source::{Kind, Source};
use std::collections::VecDeque;
use std::ops::Range;
use stowage_core::internal::{DeviceCore, Native, RegionCore, Transfer};
use stowage_core::{Buffer, Device, Error, ErrorKind, Mark, Result, SharedBuffer, Space, Stream};
use stowage_host::Host;
use stowage_pool::{Policy, Pool, Request};

/// The host fills one part of the staging ring while the device drains the others.
const RING_PARTS: u64 = 4;
/// A copy of this size hides the cost of its call.
const LARGEST_RING_PART: u64 = 4 << 20;
/// Pinned memory cannot be swapped or dropped, so pinning leaves this share of the host's memory.
/// A model that does not fit under the pinned limit leaves as much of that for other buffers.
const UNPINNED_SHARE: u64 = 8;

/// The sources of one unit, each with its offset there.
pub type Extents = Vec<(u64, Source)>;

/// Some bytes of a unit, and where they go.
pub struct Job<'a> {
    pub unit: usize,
    pub bytes: Range<u64>,
    pub to: (&'a RegionCore, u64),
}

pub struct Uploader {
    units: Vec<Extents>,
    /// Each with the copy that last read it, oldest first.
    ring: VecDeque<(Buffer, Option<Mark>)>,
    /// Until a buffer shows that the host cannot write to pinned memory, as on OpenCL.
    can_stage: bool,
    /// It takes exactly what each buffer needs.
    pinned: Pool,
    pub stream: Stream,
}

/// Marks a stream's work so far. The fence is recorded now, so that it covers no later work.
pub fn fence(stream: &Stream) -> Mark {
    let mark = DeviceCore::of(stream.device()).timelines.mark(stream.id());
    // If this fails, the fence is recorded when it is needed, and the error shows there.
    _ = stream.event();
    mark
}

fn size_of_unit(extents: &Extents) -> u64 {
    extents
        .last()
        .map_or(0, |(offset, source)| offset + source.size)
}

impl Uploader {
    pub fn new(device: &Device, units: Vec<Extents>) -> Result<Self> {
        Ok(Self {
            units,
            ring: VecDeque::new(),
            can_stage: true,
            pinned: (Pool::builder(device).space(Space::Pinned)).build(Policy::DIRECT)?,
            stream: device.create_stream()?,
        })
    }

    /// Whether a unit can be uploaded with no work or wait on the host.
    pub fn is_pinned(&self, unit: usize) -> bool {
        (self.units[unit].iter()).all(|(_, source)| source.pinned_buffer().is_some())
    }

    pub fn is_in_memory(&self, unit: usize) -> bool {
        (self.units[unit].iter()).all(|(_, source)| matches!(source.kind, Kind::Memory(_)))
    }

    pub fn pinned_bytes(&self) -> u64 {
        let sources = self.units.iter().flatten();
        let buffers = sources.filter_map(|(_, source)| source.pinned_buffer());
        let ring = self.ring.iter().map(|(buffer, _)| buffer.size());
        buffers.map(|buffer| buffer.size()).chain(ring).sum()
    }

    /// Copies a unit to one pinned buffer, which replaces its sources. It does nothing if there is
    /// no room, if the device reads any memory as fast, or if part of the unit is pinned already.
    pub fn pin(&mut self, unit: usize) -> Result<Option<SharedBuffer>> {
        let (device, size) = (self.stream.device(), size_of_unit(&self.units[unit]));
        let is_pinned = |(_, source): &(u64, Source)| source.pinned_buffer().is_some();
        if device.info().synchronous
            || !device.has_transfers()
            || self.units[unit].iter().any(is_pinned)
        {
            return Ok(match &self.units[unit][..] {
                [(0, only)] => only.pinned_buffer().cloned(),
                _ => None,
            });
        }
        let unpinned = (0..self.units.len()).filter(|&unit| !self.is_pinned(unit));
        if unpinned
            .map(|unit| size_of_unit(&self.units[unit]))
            .sum::<u64>()
            > self.room()
        {
            // The units that stay behind will need it.
            self.make_ring();
            let limit = self.stream.device().usage(Space::Pinned).limit;
            if size + limit.unwrap_or(0) / UNPINNED_SHARE > self.room_under_limit() {
                return Ok(None);
            }
        }
        let Some(mut buffer) = self.allocate(size) else {
            return Ok(None);
        };
        for (offset, source) in &self.units[unit] {
            if buffer.host_address().is_some() {
                let bytes = &mut buffer.as_mut_slice()?[*offset as usize..];
                source.read(0, &mut bytes[..source.size as usize])?;
            } else {
                let write = |done, data: &[u8]| buffer.write(&self.stream, offset + done, data);
                in_steps(source, 0..source.size, write)?;
            }
        }
        buffer.synchronize()?;
        let buffer = buffer.share();
        self.units[unit] = vec![(0, Source::pinned(buffer.clone()))];
        Ok(Some(buffer))
    }

    fn room_under_limit(&self) -> u64 {
        let usage = self.stream.device().usage(Space::Pinned);
        (usage.limit).map_or(u64::MAX, |limit| limit.saturating_sub(usage.held_bytes))
    }

    fn room(&self) -> u64 {
        let host = Host::new(0);
        let kept = stowage_core::Executor::info(&host).total_memory / UNPINNED_SHARE;
        let available = host.available_memory().unwrap_or(u64::MAX);
        self.room_under_limit().min(available.saturating_sub(kept))
    }

    fn allocate(&self, size: u64) -> Option<Buffer> {
        let request = Request::new(size).name("offloaded weights").retry(false);
        let allocate = || self.pinned.allocate(request.stream(&self.stream)).ok();
        (1..=self.room()).contains(&size).then(allocate)?
    }

    /// Leaves the ring empty if there is no room. The driver then stages uploads by itself.
    fn make_ring(&mut self) {
        if !self.can_stage || !self.ring.is_empty() {
            return;
        }
        let largest = self.units.iter().map(size_of_unit).max().unwrap_or(0);
        let size = (self.room_under_limit() / 2 / RING_PARTS)
            .min(largest)
            .min(LARGEST_RING_PART);
        let parts = (0..RING_PARTS).map_while(|_| self.allocate(1 << size.checked_ilog2()?));
        let parts = Vec::from_iter(parts);
        self.can_stage = parts.iter().all(|part| part.host_address().is_some());
        if self.can_stage {
            self.ring = parts.into_iter().map(|part| (part, None)).collect();
        }
    }

    /// Queues a job on `stream`. For bytes that are not pinned, it may wait for that stream.
    ///
    /// # Safety
    /// The target has memory, and nothing that is not ordered by `stream` touches it meanwhile.
    /// The uploader outlives the work.
    pub unsafe fn upload(&mut self, stream: &Stream, job: &Job<'_>) -> Result<()> {
        let device = stream.device();
        if !device.has_transfers() {
            return Ok(());
        }
        let run = |transfer: Transfer<'_>| {
            // SAFETY: the caller's promise.
            stream.enqueue(|native| unsafe { transfer_on(device, native, transfer) })
        };
        for (source, bytes, offset) in self.overlaps(job) {
            let (len, to) = (bytes.end - bytes.start, (job.to.0.native(), offset));
            if let Some(buffer) = source.pinned_buffer() {
                let from = buffer.place(bytes.start, len)?;
                from.map_or(Ok(()), |from| run(Transfer::Copy { to, from, len }))?;
            } else if let Some(start) = job
                .to
                .0
                .host_address()
                .filter(|_| device.info().synchronous)
            {
                // SAFETY: the caller's promise, and a synchronous device has no unfinished work.
                let target = unsafe {
                    std::slice::from_raw_parts_mut(
                        start.as_ptr().add(offset as usize),
                        len as usize,
                    )
                };
                source.read(bytes.start, target)?;
            } else {
                self.stage(stream, &source, bytes, to, run)?;
            }
        }
        Ok(())
    }

    fn stage(
        &mut self,
        stream: &Stream,
        source: &Source,
        mut bytes: Range<u64>,
        (memory, mut offset): (&Native, u64),
        run: impl Fn(Transfer<'_>) -> Result<()>,
    ) -> Result<()> {
        self.make_ring();
        while !bytes.is_empty() && !self.ring.is_empty() {
            self.ring.rotate_left(1);
            let Some((part, last_copy)) = self.ring.back_mut() else {
                break;
            };
            let timelines = &DeviceCore::of(stream.device()).timelines;
            last_copy.map_or(Ok(()), |mark| timelines.finish(mark))?;
            let len = part.size().min(bytes.end - bytes.start);
            let (Some(start), Some(from)) = (part.host_address(), part.place(0, len)?) else {
                break;
            };
            // SAFETY: the part is this ring's alone, and its last copy has finished.
            source.read(bytes.start, unsafe {
                std::slice::from_raw_parts_mut(start.as_ptr(), len as usize)
            })?;
            let queued = run(Transfer::Copy {
                to: (memory, offset),
                from,
                len,
            });
            *last_copy = Some(fence(stream));
            queued?;
            (bytes.start, offset) = (bytes.start + len, offset + len);
        }
        in_steps(source, bytes, |done, data| {
            run(Transfer::Upload {
                to: (memory, offset + done),
                data,
            })
        })
    }

    /// Adds a job to the graph that `native` is being captured into.
    ///
    /// # Safety
    /// As for [`upload`](Self::upload), at each of the graph's launches.
    pub unsafe fn capture(&self, native: &Native, job: &Job<'_>) -> Result<()> {
        for (source, bytes, offset) in self.overlaps(job) {
            let (len, to) = (bytes.end - bytes.start, (job.to.0.native(), offset));
            let buffer = source.pinned_buffer().ok_or_else(|| not_pinned(job.unit))?;
            if let Some(from) = buffer.place(bytes.start, len)? {
                // SAFETY: the caller's promise.
                unsafe {
                    transfer_on(
                        self.stream.device(),
                        native,
                        Transfer::Copy { to, from, len },
                    )
                }?;
            }
        }
        Ok(())
    }

    /// Each source that a job touches, with the range of it, and that range's offset in the target.
    fn overlaps(&self, job: &Job<'_>) -> Vec<(Source, Range<u64>, u64)> {
        let overlap = |(offset, source): &(u64, Source)| {
            let start = job.bytes.start.max(*offset);
            let end = job.bytes.end.min(offset + source.size);
            let to = job.to.1 + (start - job.bytes.start);
            (start < end).then(|| (source.clone(), start - offset..end - offset, to))
        };
        self.units[job.unit].iter().filter_map(overlap).collect()
    }
}

pub fn not_pinned(unit: usize) -> Error {
    let message = format!(
        "a graph can upload only from pinned memory, and unit {unit} is not there; pin it, which may need a higher pinned_limit"
    );
    Error::new(ErrorKind::Unsupported, message)
}

/// # Safety
/// As for the transfer's namesake in [`Transfers`](stowage_core::Transfers).
unsafe fn transfer_on(device: &Device, native: &Native, transfer: Transfer<'_>) -> Result<()> {
    let connection = &DeviceCore::of(device).connection;
    // SAFETY: the caller's promise.
    connection.watch(unsafe { connection.calls.transfer(native, transfer) })
}

/// Gives `take` a range of a source in order, each slice after the count of bytes before it.
fn in_steps(
    source: &Source,
    bytes: Range<u64>,
    mut take: impl FnMut(u64, &[u8]) -> Result<()>,
) -> Result<()> {
    let len = bytes.end - bytes.start;
    let mut step = vec![0; len.min(LARGEST_RING_PART) as usize];
    for done in (0..len).step_by(LARGEST_RING_PART as usize) {
        let data = &mut step[..(len - done).min(LARGEST_RING_PART) as usize];
        source.read(bytes.start + done, data)?;
        take(done, data)?;
    }
    Ok(())
}
