//! What a pooling policy implements.

use crate::device::StreamId;
use crate::driver::Result;
use crate::pages::{Region, RegionCore};
use std::ptr::NonNull;
use std::time::Duration;

/// A policy that cuts [`Block`]s from the regions of a [`Supply`](crate::Supply), or wraps another.
///
/// The pool around it checks requests, keeps statistics, retries, and holds back frees until
/// streams have finished, so an allocator does none of that.
///
/// # Safety
/// - A block has the size and alignment asked for, and lies in memory from this allocator's supply.
/// - Until it is deallocated, no other block overlaps it and its memory is kept.
/// - With [`orders_streams`](Self::orders_streams), a deallocated block goes to another stream or
///   back to the driver only after a [`Mark`](crate::Mark), taken after the free, has passed.
///   [`idle`](Self::idle) then counts such blocks as pending until [`trim`](Self::trim) has seen
///   them pass, since teardown waits on that figure. A wrapper forwards all three methods or none.
pub unsafe trait Allocator: Send + Sync + 'static {
    /// The policy's name, for reports.
    fn name(&self) -> &str;

    /// Finds a block, or fails with the supply's error.
    fn allocate(&self, need: &Need<'_>) -> Result<Block>;

    /// Takes a block back. It counts as freed even if this fails.
    ///
    /// # Safety
    /// The block came from this allocator and is not used again. Only its stream may still have
    /// work on it, and that only if [`orders_streams`](Self::orders_streams) is true.
    unsafe fn deallocate(&self, block: Block) -> Result<()>;

    /// Gives idle memory back until the supply holds at most `target` bytes or none is left,
    /// waiting up to `patience` for streams.
    fn trim(&self, target: u64, patience: Duration) -> Result<()> {
        let _ = (target, patience);
        Ok(())
    }

    /// Whether the allocator takes blocks whose stream is still running, to reuse them on it at once.
    fn orders_streams(&self) -> bool {
        false
    }

    /// Sums up what is cached.
    fn idle(&self) -> Idle {
        Idle::default()
    }

    /// Lists every range held, for snapshots. A sleeping budget backs up all but the idle ones.
    fn spans(&self) -> Vec<Span> {
        Vec::new()
    }
}

/// A request as an [`Allocator`] gets it: the pool has checked it, and added what a policy may want
/// to know.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Need<'a> {
    /// The bytes wanted: above zero, and far from overflow.
    pub size: u64,
    /// A power of two, no less than the device's alignment.
    pub alignment: u64,
    /// The stream that will use the block.
    pub stream: StreamId,
    /// The buffer's name.
    pub name: Option<&'a str>,
    /// The caller expects the buffer to outlive most others.
    pub long_lived: bool,
    /// The pool's peak of live bytes, with this request.
    pub peak_live_bytes: u64,
    /// The same, since the pool last gave back all its idle memory.
    pub peak_since_trim: u64,
    /// How long it is worth waiting for streams before holding more memory.
    pub patience: Duration,
    /// Memory is short: take no more from the driver than this request needs.
    pub exact: bool,
    /// Freed blocks are on their way back from other streams. An allocator that would have to hold
    /// more may fail as out of memory instead: the pool then waits a little, and asks again.
    pub may_decline: bool,
    /// The block must lie in an ordinary driver allocation, and not in mapped pages.
    pub unmapped: bool,
}

/// The part of a [`Region`] that an [`Allocator`] hands out for one buffer. It is only a description:
/// dropping it frees nothing.
#[derive(Debug, Clone, Copy)]
pub struct Block {
    pub(crate) region: NonNull<RegionCore>,
    pub(crate) offset: u64,
    pub(crate) size: u64,
    pub(crate) token: u32,
    pub(crate) stream: StreamId,
}

// SAFETY: the pointer is only followed while the block is live, and a region is `Sync`.
unsafe impl Send for Block {}
// SAFETY: as above.
unsafe impl Sync for Block {}

impl Block {
    pub(crate) const EMPTY: Self = Self {
        region: NonNull::dangling(),
        offset: 0,
        size: 0,
        token: 0,
        stream: StreamId::NONE,
    };

    /// The `size` bytes at `offset`. The `token` is the allocator's own note, for the free.
    #[inline]
    pub fn new(region: &Region, offset: u64, size: u64, token: u32) -> Self {
        Self::in_region(region.pointer(), offset, size, token)
    }

    #[doc(hidden)]
    #[inline(always)]
    pub fn in_region(region: NonNull<RegionCore>, offset: u64, size: u64, token: u32) -> Self {
        Self {
            region,
            offset,
            size,
            token,
            stream: StreamId::NONE,
        }
    }

    #[doc(hidden)]
    #[inline(always)]
    #[must_use]
    pub fn with_stream(self, stream: StreamId) -> Self {
        Self { stream, ..self }
    }

    /// Another range of the same region.
    #[inline]
    #[must_use]
    pub fn with_range(self, offset: u64, size: u64) -> Self {
        Self {
            offset,
            size,
            ..self
        }
    }

    /// The same range with another token.
    #[inline]
    #[must_use]
    pub fn with_token(self, token: u32) -> Self {
        Self { token, ..self }
    }

    /// Where the block starts in its region.
    #[inline]
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// The bytes asked for.
    #[inline]
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The allocator's note.
    #[inline]
    pub fn token(&self) -> u32 {
        self.token
    }

    /// At the free, the stream that may still have work on the block.
    #[inline]
    pub fn stream(&self) -> StreamId {
        self.stream
    }

    /// # Safety
    /// The block is live, and stays so while the result is used.
    #[doc(hidden)]
    #[inline]
    pub unsafe fn region(&self) -> &RegionCore {
        // SAFETY: an allocator keeps the regions of its live blocks.
        unsafe { self.region.as_ref() }
    }
}

impl Need<'_> {
    /// A request with no options, to a pool that has had none before.
    #[doc(hidden)]
    pub fn new(size: u64, alignment: u64, stream: StreamId) -> Self {
        Self {
            size,
            alignment,
            stream,
            name: None,
            long_lived: false,
            peak_live_bytes: size,
            peak_since_trim: size,
            patience: Duration::ZERO,
            exact: false,
            may_decline: false,
            unmapped: false,
        }
    }
}

/// A summary of an allocator's cache.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct Idle {
    /// The largest cached range.
    pub largest_range: u64,
    /// The cached bytes that a stream may still be touching.
    pub pending_bytes: u64,
    /// The bytes by which live blocks' own regions are larger than was asked.
    pub padding_bytes: u64,
}

/// A range that a pool holds.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Span {
    /// The [`Region::id`] of its region.
    pub region: u64,
    /// Where it starts in the region.
    pub offset: u64,
    /// The address that a kernel uses, on backends that have one.
    pub address: Option<u64>,
    /// Whether its region is mapped page by page, and so is no allocation of the driver.
    pub is_mapped: bool,
    /// Its bytes, padding included.
    pub size: u64,
    /// What it is used for.
    pub state: SpanState,
    /// The name of its buffer. The pool fills this in.
    pub name: Option<String>,
}

impl Span {
    /// A range with no name.
    pub fn new(region: &Region, offset: u64, size: u64, state: SpanState) -> Self {
        Self {
            region: region.id(),
            offset,
            address: region.device_address().map(|start| start + offset),
            is_mapped: region.is_mapped(),
            size,
            state,
            name: None,
        }
    }
}

/// What a [`Span`] is used for.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SpanState {
    /// A buffer.
    Live,
    /// Freed, but a stream may still be touching it.
    Pending,
    /// Ready for any stream.
    Free,
}

// SAFETY: every call goes to the boxed allocator.
unsafe impl Allocator for Box<dyn Allocator> {
    fn name(&self) -> &str {
        (**self).name()
    }

    #[inline]
    fn allocate(&self, need: &Need<'_>) -> Result<Block> {
        (**self).allocate(need)
    }

    #[inline]
    unsafe fn deallocate(&self, block: Block) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { (**self).deallocate(block) }
    }

    fn trim(&self, target: u64, patience: Duration) -> Result<()> {
        (**self).trim(target, patience)
    }

    fn orders_streams(&self) -> bool {
        (**self).orders_streams()
    }

    fn idle(&self) -> Idle {
        (**self).idle()
    }

    fn spans(&self) -> Vec<Span> {
        (**self).spans()
    }
}
