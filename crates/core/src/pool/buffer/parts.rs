//! Buffers that are parts of another.

use super::owner::Buffer;
use crate::device::{Mark, StreamId};
use crate::driver::{Error, Result};
use crate::pool::allocator::Block;
use crate::pool::free::Notes;
use crate::pool::parent::Parent;
use std::sync::Arc;

/// A buffer that has been split.
struct Whole(Buffer);

impl Parent for Whole {
    fn take_back(self: Arc<Self>, _: Block, streams: Vec<StreamId>) {
        self.0.absorb(streams);
    }

    fn takes_parts(&self) -> bool {
        true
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
        let parent = self.notes().and_then(|notes| notes.parent.clone());
        let parent = parent
            .filter(|parent| parent.takes_parts())
            .unwrap_or_else(|| {
                let whole = Arc::new(Whole(std::mem::take(self)));
                // SAFETY: the parent owns the buffer, which is used for nothing else.
                *self = unsafe { whole.0.suballocate(0, size, whole.clone()) };
                self.absorb(whole.0.streams());
                whole
            });
        // SAFETY: the parent keeps the memory, and `self` gives the range up.
        let rest = unsafe { self.suballocate(at, size - at, parent) };
        rest.absorb(self.streams());
        self.block.size = at;
        Ok(rest)
    }

    /// A range as a buffer of the same stream, with no other declared.
    ///
    /// # Safety
    /// The range is in bounds and nothing else will use it. The parent keeps this memory and pool.
    pub(in crate::pool) unsafe fn suballocate(
        &self,
        offset: u64,
        size: u64,
        parent: Arc<dyn Parent>,
    ) -> Buffer {
        // SAFETY: the caller's promise.
        unsafe {
            Self::with_parent(
                self.pool,
                self.block.with_range(self.offset() + offset, size),
                parent,
            )
        }
    }

    /// # Safety
    /// As for [`suballocate`](Self::suballocate).
    pub(in crate::pool) unsafe fn with_parent(
        pool: *const crate::pool::shared::Shared,
        block: Block,
        parent: Arc<dyn Parent>,
    ) -> Buffer {
        let buffer = Self::uncounted(pool, block);
        buffer.set_notes(Notes::with_parent(parent));
        buffer
    }

    /// # Safety
    /// The buffer has a parent, which has memory for it up to `size`.
    #[inline]
    pub(in crate::pool) unsafe fn set_size(&mut self, size: u64) {
        self.block.size = size;
    }

    /// Declares the streams of a part, and marks the work so far on those that are not its own.
    pub(in crate::pool) fn absorb_and_mark(&self, mut streams: Vec<StreamId>) -> Vec<Mark> {
        streams.retain(|&stream| stream != self.block.stream);
        self.absorb(streams.iter().copied());
        self.mark(streams)
    }

    fn absorb(&self, streams: impl IntoIterator<Item = StreamId>) {
        streams.into_iter().for_each(|stream| self.declare(stream));
    }
}
