//! What a buffer is made of, and how it is freed.

use crate::device::{Device, RegionCore, StreamId};
use crate::driver::{Error, ErrorKind, Executor, Result, Size, Space};
use crate::pool::allocator::Block;
use crate::pool::free::{Notes, free_slow};
use crate::pool::names::Label;
use crate::pool::shared::Shared;
use std::fmt;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

/// A range of device memory, freed on drop. It keeps its pool and device alive.
///
/// It belongs to the stream that it was allocated for, which may reuse the memory as soon as it is
/// dropped. A kernel on any other stream must be declared with [`use_on`](Self::use_on).
pub struct Buffer {
    /// Null for an empty buffer. Otherwise the pool's pin keeps it alive: see `pool::teardown`.
    pub(super) pool: *const Shared,
    pub(super) block: Block,
    label: Option<NonNull<Label>>,
    /// Null, or a box that is set once.
    notes: AtomicPtr<Notes>,
}

// SAFETY: the pool, the label and the notes are `Sync`, and the memory is reached only through borrows.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

/// A [`Buffer`] that nothing frees, until [`Buffer::from_raw`] adopts it again.
#[derive(Debug, Clone, Copy)]
#[must_use = "the memory leaks unless this is adopted again"]
pub struct RawBuffer {
    pool: *const Shared,
    block: Block,
    label: Option<NonNull<Label>>,
    notes: *mut Notes,
}

// SAFETY: it is plain data until it is adopted, and a buffer is `Send`.
unsafe impl Send for RawBuffer {}
// SAFETY: as above.
unsafe impl Sync for RawBuffer {}

impl RawBuffer {
    /// It may be adopted if the block is live and counted in the pool's counters, and the label is its.
    #[inline(always)]
    pub(in crate::pool) fn new(
        pool: &Arc<Shared>,
        block: Block,
        label: Option<NonNull<Label>>,
    ) -> Self {
        Self {
            pool: Arc::as_ptr(pool),
            block,
            label,
            notes: ptr::null_mut(),
        }
    }
}

impl Buffer {
    /// As [`into_raw`](Self::into_raw), field by field.
    #[inline(always)]
    pub(in crate::pool) fn into_parts(self) -> RawBuffer {
        let raw = self.into_raw();
        RawBuffer {
            block: raw.block.copy_by_fields(raw.block.size, raw.block.stream),
            ..raw
        }
    }

    /// It must be given a parent before it is dropped.
    pub(super) fn uncounted(pool: *const Shared, block: Block) -> Self {
        Self {
            pool,
            block,
            label: None,
            notes: AtomicPtr::default(),
        }
    }

    /// A buffer of no bytes and no device.
    #[inline]
    pub const fn empty() -> Self {
        Self {
            pool: ptr::null(),
            block: Block::EMPTY,
            label: None,
            notes: AtomicPtr::new(ptr::null_mut()),
        }
    }

    /// The bytes asked for.
    #[inline]
    pub fn size(&self) -> u64 {
        self.block.size()
    }

    /// Whether it has no bytes. An empty buffer has no device, memory or address.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.pool.is_null()
    }

    /// Where the buffer starts in its [`memory`](Self::memory).
    #[inline]
    pub fn offset(&self) -> u64 {
        self.block.offset()
    }

    /// The driver allocation that the buffer is part of, if the backend is `E`.
    pub fn memory<E: Executor>(&self) -> Option<&E::Memory> {
        self.region()?.native().downcast_ref()
    }

    /// The [`Region::id`](crate::Region::id) of that allocation, or zero if empty.
    pub fn region_id(&self) -> u64 {
        self.region().map_or(0, |region| region.id)
    }

    /// A number that no other live buffer of the process has, or zero if empty.
    pub fn id(&self) -> u64 {
        self.region_id().wrapping_add(self.offset())
    }

    /// The address that a kernel uses, on backends that have one.
    #[inline]
    pub fn device_address(&self) -> Option<u64> {
        Some(self.region()?.device_address()? + self.offset())
    }

    /// The address on the host, if the memory is mapped there. Streams may still be working on it;
    /// [`as_mut_slice`](Self::as_mut_slice) waits for them.
    #[inline]
    pub fn host_address(&self) -> Option<NonNull<u8>> {
        // SAFETY: the block lies inside the region, all of which is at that address.
        Some(unsafe { self.region()?.host_address()?.add(self.offset() as usize) })
    }

    /// The buffer's device.
    pub fn device(&self) -> Option<&Device> {
        self.pool().map(|pool| pool.supply.device())
    }

    /// The buffer's memory space.
    pub fn space(&self) -> Option<Space> {
        self.pool().map(|pool| pool.supply.space())
    }

    /// Frees the buffer as dropping it does, and returns what a drop only logs. The buffer is gone
    /// either way.
    #[inline]
    pub fn free(self) -> Result<()> {
        // SAFETY: it is not dropped afterwards.
        unsafe { ManuallyDrop::new(self).release() }
    }

    /// Gives up ownership without freeing.
    #[inline]
    pub fn into_raw(self) -> RawBuffer {
        let mut this = ManuallyDrop::new(self);
        RawBuffer {
            pool: this.pool,
            block: this.block,
            label: this.label,
            notes: *this.notes.get_mut(),
        }
    }

    /// Takes ownership again.
    ///
    /// # Safety
    /// Each result of [`into_raw`](Self::into_raw) is adopted at most once.
    #[inline]
    pub unsafe fn from_raw(raw: RawBuffer) -> Self {
        Self {
            pool: raw.pool,
            block: raw.block,
            label: raw.label,
            notes: raw.notes.into(),
        }
    }

    #[inline]
    pub(in crate::pool) fn pool(&self) -> Option<&Shared> {
        // SAFETY: a live buffer keeps its pool alive.
        unsafe { self.pool.as_ref() }
    }

    #[inline]
    pub(super) fn region(&self) -> Option<&RegionCore> {
        if self.is_empty() {
            return None;
        }
        // SAFETY: an allocator keeps the regions of its live blocks.
        Some(unsafe { self.block.region.as_ref() })
    }

    pub(super) fn notes(&self) -> Option<&Notes> {
        // SAFETY: the box lives until the buffer is freed.
        unsafe { self.notes.load(Acquire).as_ref() }
    }

    /// Sets the notes unless another thread has, and returns those that stand.
    pub(in crate::pool) fn set_notes(&self, notes: Notes) -> &Notes {
        let new = Box::into_raw(Box::new(notes));
        match self
            .notes
            .compare_exchange(ptr::null_mut(), new, AcqRel, Acquire)
        {
            // SAFETY: the box lives until the buffer is freed.
            Ok(_) => unsafe { &*new },
            // SAFETY: the same holds for the winner's, and ours was never shared.
            Err(standing) => unsafe {
                drop(Box::from_raw(new));
                &*standing
            },
        }
    }

    /// Frees the buffer, passing its parts each by itself. A buffer whose address went to a function
    /// would have to be built in memory, where copying it stalls on the stores that made it.
    ///
    /// # Safety
    /// It is called once, and the buffer is not used afterwards.
    #[inline(always)]
    unsafe fn release(&mut self) -> Result<()> {
        let (block, notes) = (&self.block, *self.notes.get_mut());
        if self.pool.is_null() {
            return Ok(());
        }
        let (place, owner) = ((block.region, block.offset), (block.token, block.stream));
        // SAFETY: the parts are those of a live buffer, which keeps its pool alive.
        unsafe {
            match notes.is_null() {
                true => {
                    ((*self.pool).entries.free)(self.pool, place, block.size, owner, self.label)
                }
                false => free_with_notes(self.pool, place, block.size, owner, self.label, notes),
            }
        }
    }
}

/// # Safety
/// The parts are those of a live buffer, which is not used again.
#[cold]
unsafe fn free_with_notes(
    pool: *const Shared,
    (region, offset): (NonNull<RegionCore>, u64),
    size: u64,
    (token, stream): (u32, StreamId),
    label: Option<NonNull<Label>>,
    notes: *mut Notes,
) -> Result<()> {
    let block = Block {
        region,
        offset,
        size,
        token,
        stream,
    };
    // SAFETY: the caller's promise, and the notes are the buffer's own box.
    unsafe { free_slow(pool, block, label, Some(Box::from_raw(notes))) }
}

impl Drop for Buffer {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: this is the buffer's end.
        if let Err(error) = unsafe { self.release() } {
            log_failed_free(error);
        }
    }
}

#[cold]
fn log_failed_free(error: Error) {
    match error.kind() {
        ErrorKind::Corruption => tracing::error!("{error}"),
        _ => tracing::warn!(%error, "could not free a buffer"),
    }
}

impl Default for Buffer {
    fn default() -> Self {
        Self::empty()
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.device() {
            Some(device) => write!(f, "Buffer({} on {})", Size(self.size()), device.info()),
            None => f.write_str("Buffer(empty)"),
        }
    }
}
