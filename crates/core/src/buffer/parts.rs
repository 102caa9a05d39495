//! Buffers that are parts of another.

use super::handle::Buffer;
use super::owner::Parent;
use crate::allocator::Block;
use crate::device::{Mark, StreamId};
use crate::driver::{Error, Result};
use std::sync::Arc;

/// A buffer that has been split.
struct Whole(Buffer);

impl Parent for Whole {
    const IS_WHOLE: bool = true;

    fn take_back(self: Arc<Self>, _: &Block, streams: Vec<StreamId>) {
        self.0.absorb(streams);
    }
}

impl Buffer {
    /// Keeps the first `at` bytes, and returns the rest as a buffer of its own. `at` lies inside
    /// the buffer and is a multiple of the device's alignment.
    ///
    /// The pool goes on counting one buffer, which is freed with the last of its parts.
    pub fn split_off(&mut self, at: u64) -> Result<Buffer> {
        let (size, alignment) = (
            self.size(),
            self.device().map_or(1, |device| device.info().alignment),
        );
        if !(1..size).contains(&at) || !at.is_multiple_of(alignment) {
            return Err(Error::invalid(format!(
                "a buffer of {size} bytes splits at a multiple of {alignment} inside it, not at {at}"
            )));
        }
        if !self.calls.is_whole {
            let whole = Arc::new(Whole(std::mem::take(self)));
            // SAFETY: the parent owns the buffer, which is used for nothing else.
            *self = unsafe { whole.0.suballocate(0, size, whole.clone()) };
            self.absorb(whole.0.streams());
        }
        // SAFETY: the owner is a `Whole` in an `Arc`, which keeps the memory. `self` gives the range up.
        let rest = unsafe {
            let whole = self.owner.cast::<Whole>();
            Arc::increment_strong_count(whole);
            self.suballocate(at, size - at, Arc::from_raw(whole))
        };
        rest.absorb(self.streams());
        self.block.size = at;
        Ok(rest)
    }

    /// A range as a buffer of the same stream, with no other declared.
    ///
    /// # Safety
    /// The range is in bounds and nothing else will use it. The parent keeps this memory and pool.
    #[doc(hidden)]
    pub unsafe fn suballocate(&self, offset: u64, size: u64, parent: Arc<impl Parent>) -> Buffer {
        // SAFETY: the caller's promise.
        unsafe { Self::with_parent(parent, self.block.with_range(self.offset() + offset, size)) }
    }

    /// # Safety
    /// The buffer has a parent, which has memory for it up to `size`.
    #[inline]
    #[doc(hidden)]
    pub unsafe fn set_size(&mut self, size: u64) {
        self.block.size = size;
    }

    /// Declares the streams of a part, and marks the work so far on those that are not its own.
    #[doc(hidden)]
    pub fn absorb_and_mark(&self, mut streams: Vec<StreamId>) -> Vec<Mark> {
        streams.retain(|&stream| stream != self.block.stream);
        self.absorb(streams.iter().copied());
        self.mark(streams)
    }

    fn absorb(&self, streams: impl IntoIterator<Item = StreamId>) {
        streams.into_iter().for_each(|stream| self.declare(stream));
    }
}
