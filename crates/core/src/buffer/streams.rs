//! Which streams may be working on a buffer.

use super::handle::Buffer;
use crate::device::{Mark, Stream, StreamId};
use crate::driver::{Native, Result};

impl Buffer {
    /// Declares that work on `stream` uses the buffer, so that its memory is not reused until that
    /// stream has passed the point where the buffer is freed. It orders nothing: see
    /// [`order_on`](Self::order_on).
    pub fn use_on(&self, stream: &Stream) -> Result<()> {
        if let Some(device) = self.device() {
            self.declare(stream.checked_order_on(device)?);
        }
        Ok(())
    }

    /// As [`use_on`](Self::use_on), and makes later work on `stream` wait for all earlier work on
    /// this memory, its previous owner's included.
    pub fn order_on(&self, stream: &Stream) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        self.use_on(stream)?;
        stream.enqueue(|native| self.order_after_others(stream, native))
    }

    /// Moves the buffer to `stream`, which first waits for the buffer's earlier work, as in
    /// [`order_on`](Self::order_on). Once the buffer is dropped, `stream` may reuse its memory at
    /// once, without waiting for the stream that it came from.
    pub fn hand_to(&mut self, stream: &Stream) -> Result<()> {
        let Some(device) = self.device() else {
            return Ok(());
        };
        let order = stream.checked_order_on(device)?;
        self.order_on(stream)?;
        self.block.stream = order;
        if let Some(notes) = self.notes() {
            notes.uses.lock().retain(|&used| used != order);
        }
        Ok(())
    }

    /// Waits until the buffer's own and declared streams have finished what is queued on them.
    pub fn synchronize(&self) -> Result<()> {
        let Some(timelines) = self.device().map(|device| &device.0.timelines) else {
            return Ok(());
        };
        (self.streams()).try_for_each(|stream| timelines.finish(timelines.mark(stream)))
    }

    /// Makes `stream` wait for the buffer's other streams, from inside its [`Stream::enqueue`]. It
    /// is declared before that, so that the observer runs while nothing is held.
    pub(super) fn order_after_others(&self, stream: &Stream, native: &Native) -> Result<()> {
        let (device, timelines) = (stream.device(), &stream.device().0.timelines);
        (self.earlier_work().into_iter())
            .filter(|other| other.stream != device.order_of(stream.id()))
            .try_for_each(|other| timelines.order_after(native, other))
    }

    /// What a new access must come after.
    pub(super) fn earlier_work(&self) -> Vec<Mark> {
        let last_writes = self.notes().and_then(|notes| notes.last_writes.get());
        last_writes.cloned().unwrap_or_else(|| self.marks())
    }

    /// The work so far on its own and declared streams.
    pub(super) fn marks(&self) -> Vec<Mark> {
        self.mark(self.streams())
    }

    pub(super) fn mark(&self, streams: impl IntoIterator<Item = StreamId>) -> Vec<Mark> {
        let mark = |stream| Some(self.device()?.0.timelines.mark(stream));
        streams.into_iter().filter_map(mark).collect()
    }

    #[doc(hidden)]
    pub fn use_on_all(&self) {
        if let Some(device) = self.device() {
            device
                .0
                .timelines
                .mark_all()
                .iter()
                .for_each(|mark| self.declare(device.order_of(mark.stream)));
        }
    }

    #[doc(hidden)]
    pub fn streams(&self) -> impl Iterator<Item = StreamId> {
        // A synchronous device has no other streams, and a fork may have left the mutex held.
        let uses = self
            .notes()
            .filter(|_| self.block.stream != StreamId::NONE)
            .map_or(Vec::new(), |notes| notes.uses.lock().clone());
        std::iter::once(self.block.stream).chain(uses)
    }

    pub(super) fn declare(&self, stream: StreamId) {
        let Some(device) = self.device().filter(|_| stream != self.block.stream) else {
            return;
        };
        let mut uses = self.notes_or_new().uses.lock();
        if uses.contains(&stream) {
            return;
        }
        // Weights outlive many streams, and a forgotten one has finished.
        uses.retain(|&used| device.0.timelines.get(used).is_some());
        uses.push(stream);
        drop(uses);
        // SAFETY: the buffer is live, and the calls are its owner's.
        unsafe { (self.calls.note_use)(self.owner, self.id(), stream) };
    }
}
