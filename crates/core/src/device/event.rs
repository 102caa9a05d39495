//! A point in a stream that the caller can ask about.

use super::handle::Device;
use super::mark::Mark;
use super::stream::Stream;
use crate::driver::Result;
use std::time::Duration;

/// The end of the work that was queued on a stream when [`Stream::event`] was called. It stays
/// usable after the stream is retired.
#[derive(Debug, Clone)]
pub struct StreamEvent {
    device: Device,
    mark: Mark,
}

impl Stream {
    /// Marks the end of the work queued so far, without waiting for it.
    pub fn event(&self) -> Result<StreamEvent> {
        let (device, timelines) = (self.device().clone(), &self.device().0.timelines);
        let mark = timelines.mark(self.id());
        timelines.record(mark)?;
        Ok(StreamEvent { device, mark })
    }

    /// Makes later work on this stream wait for an event of the same device.
    pub fn order_after(&self, event: &StreamEvent) -> Result<()> {
        self.checked_order_on(&event.device)?;
        self.order_after_marks(&[event.mark])
    }

    #[doc(hidden)]
    pub fn order_after_marks(&self, marks: &[Mark]) -> Result<()> {
        if marks.is_empty() {
            return Ok(());
        }
        let timelines = &self.device().0.timelines;
        self.enqueue(|native| {
            (marks.iter()).try_for_each(|&mark| timelines.order_after(native, mark))
        })
    }
}

impl StreamEvent {
    /// Whether the work has finished. It does not wait.
    pub fn is_done(&self) -> Result<bool> {
        self.device.0.timelines.wait(self.mark, Duration::ZERO)
    }

    /// Waits for the work.
    pub fn wait(&self) -> Result<()> {
        self.device.0.timelines.finish(self.mark)
    }
}
