//! Uploads inside a captured graph. They go on a branch of their own, and so overlap the kernels.
//!
//! A captured fence is only an edge of the graph, which nobody may ask about. So these go straight
//! to the driver, past the device's timelines.

use crate::plan::Place;
use std::collections::BTreeMap;
use std::sync::Arc;
use stowage_core::internal::{DeviceCore, Native};
use stowage_core::{Device, Error, ErrorKind, Result, Stream};

/// The latest capture that has used the weights.
pub struct Capture {
    /// Its number, and its branch. One that Stowage was not told of cannot be told from the next,
    /// so its uploads go on the captured stream itself.
    branch: Option<(u64, Branch)>,
    stream: Stream,
}

struct Branch {
    start: Box<Native>,
    /// For each slot, the end of the kernels that have read it.
    readers: BTreeMap<(usize, Place), Arc<Native>>,
    stream: Box<Native>,
}

/// Whether the driver is capturing a stream. One that has been retired is not.
pub fn is_captured(stream: &Stream) -> Result<bool> {
    let connection = &DeviceCore::of(stream.device()).connection;
    let ask = |native: Arc<Native>| connection.watch(connection.calls.is_capturing(&*native));
    stream.timeline().native().map_or(Ok(false), ask)
}

fn native_of(stream: &Stream) -> Result<Arc<Native>> {
    (stream.timeline().native()).ok_or_else(|| Error::invalid("the stream has been retired"))
}

fn record(device: &Device, stream: &Native) -> Result<Box<Native>> {
    let connection = &DeviceCore::of(device).connection;
    connection.watch(connection.calls.record_fence(stream))
}

impl Capture {
    pub fn begin(stream: &Stream) -> Result<Self> {
        let connection = &DeviceCore::of(stream.device()).connection;
        let branch = |number| {
            let branch = Branch {
                start: record(stream.device(), &*native_of(stream)?)?,
                readers: BTreeMap::new(),
                stream: connection.watch(connection.calls.create_stream())?,
            };
            Ok::<_, Error>((number, branch))
        };
        Ok(Self {
            branch: stream.timeline().capture_number().map(branch).transpose()?,
            stream: stream.clone(),
        })
    }

    pub fn stream(&self) -> &Stream {
        &self.stream
    }

    /// Whether a stream that is being captured is surely still in this capture.
    pub fn goes_on(&self, stream: &Stream) -> Result<bool> {
        let number = self.branch.as_ref().map(|(number, _)| *number);
        let is_open = number.is_some() && self.stream.timeline().capture_number() == number;
        if stream.id() == self.stream.id() {
            return Ok(is_open);
        }
        if (is_open || number.is_none()) && is_captured(&self.stream)? {
            let message = "a graph can use a model's offloaded weights on only one of its streams";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        Ok(false)
    }

    /// Has `copy` queue uploads to some slots, after their readers and before all later kernels.
    pub fn upload(
        &self,
        slots: &[(usize, Place)],
        copy: impl FnOnce(&Native) -> Result<()>,
    ) -> Result<()> {
        let (device, captured) = (self.stream.device(), native_of(&self.stream)?);
        let Some((_, branch)) = &self.branch else {
            return copy(&*captured);
        };
        let connection = &DeviceCore::of(device).connection;
        let wait = |stream, fence| connection.watch(connection.calls.order_after(stream, fence));
        let mut fences: Vec<&Native> = (slots.iter())
            .map(|slot| {
                branch
                    .readers
                    .get(slot)
                    .map_or(&*branch.start, |read| &**read)
            })
            .collect();
        fences.dedup_by(|a, b| std::ptr::addr_eq(*a, *b));
        let waited = (fences.into_iter()).try_for_each(|fence| wait(&*branch.stream, fence));
        let copied = waited.and_then(|()| copy(&*branch.stream));
        // Even after a failure, since a capture cannot end until its branches have joined it again.
        let done = record(device, &*branch.stream)?;
        copied.and(connection.watch(connection.calls.order_after(&*captured, &*done)))
    }

    /// Notes that the kernels so far are the last to read some slots.
    pub fn note_readers(&mut self, slots: &[(usize, Place)]) {
        let Some((_, branch)) = self.branch.as_mut().filter(|_| !slots.is_empty()) else {
            return;
        };
        match native_of(&self.stream).and_then(|native| record(self.stream.device(), &*native)) {
            Ok(fence) => {
                let fence: Arc<Native> = fence.into();
                (branch.readers).extend(slots.iter().map(|&slot| (slot, fence.clone())));
            }
            // Uploads on the captured stream itself need no fence.
            Err(_) => self.branch = None,
        }
    }
}
