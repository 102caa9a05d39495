//! A buffer, as callers hold it.

use super::owner::{Notes, Owner, OwnerCalls, Parent};
use crate::allocator::Block;
use crate::device::{Account, Device};
use crate::driver::{Error, ErrorKind, Executor, Result, Size, Space};
use crate::pages::RegionCore;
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
    /// Null for an empty buffer.
    pub(super) owner: *const (),
    pub(super) calls: &'static OwnerCalls,
    pub(super) block: Block,
    /// Null, or a box that is set once.
    notes: AtomicPtr<Notes>,
}

// SAFETY: the owner and the notes are `Sync`, and the memory is reached only through borrows.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

/// A [`Buffer`] that nothing frees, until [`Buffer::from_raw`] adopts it again.
#[derive(Clone, Copy)]
#[must_use = "the memory leaks unless this is adopted again"]
pub struct RawBuffer {
    owner: *const (),
    calls: &'static OwnerCalls,
    block: Block,
    notes: *mut Notes,
}

// SAFETY: it is plain data until it is adopted, and a buffer is `Send`.
unsafe impl Send for RawBuffer {}
// SAFETY: as above.
unsafe impl Sync for RawBuffer {}

impl Buffer {
    /// # Safety
    /// The block is live and has no other buffer. The owner keeps it, and itself, until its free.
    #[doc(hidden)]
    #[inline(always)]
    pub unsafe fn with_owner<O: Owner>(owner: *const O, block: Block) -> Self {
        Self {
            owner: owner.cast(),
            calls: const { &OwnerCalls::of::<O>() },
            block,
            notes: AtomicPtr::default(),
        }
    }

    /// # Safety
    /// The block has no other buffer, and its memory is kept until its free.
    #[doc(hidden)]
    pub unsafe fn with_parent(parent: Arc<impl Parent>, block: Block) -> Self {
        // SAFETY: the caller's promise, and the reference keeps the parent.
        unsafe { Self::with_owner(Arc::into_raw(parent), block) }
    }

    /// A buffer of no bytes and no device.
    #[inline]
    pub const fn empty() -> Self {
        Self {
            owner: ptr::null(),
            calls: &OwnerCalls::NOBODY,
            block: Block::EMPTY,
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
        self.owner.is_null()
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
        self.account().map(|account| &account.device)
    }

    /// The buffer's memory space.
    pub fn space(&self) -> Option<Space> {
        self.account().map(|account| account.space)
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
            owner: this.owner,
            calls: this.calls,
            // Copied whole, a buffer that has just been made would stall on the stores that made it.
            block: Block { ..this.block },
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
            owner: raw.owner,
            calls: raw.calls,
            block: raw.block,
            notes: raw.notes.into(),
        }
    }

    pub(super) fn account(&self) -> Option<&Account> {
        self.region().map(|region| &region.account)
    }

    #[inline]
    #[doc(hidden)]
    pub fn region(&self) -> Option<&RegionCore> {
        // SAFETY: the block of a buffer that is not empty is live.
        (!self.is_empty()).then(|| unsafe { self.block.region() })
    }

    pub(super) fn notes(&self) -> Option<&Notes> {
        // SAFETY: the box lives until the buffer is freed.
        unsafe { self.notes.load(Acquire).as_ref() }
    }

    pub(super) fn notes_or_new(&self) -> &Notes {
        loop {
            if let Some(notes) = self.notes() {
                return notes;
            }
            let new = Box::into_raw(Box::default());
            if (self.notes)
                .compare_exchange(ptr::null_mut(), new, AcqRel, Acquire)
                .is_err()
            {
                // SAFETY: another thread's notes stand, and ours were never shared.
                drop(unsafe { Box::from_raw(new) });
            }
        }
    }

    /// # Safety
    /// It is called once, and the buffer is not used afterwards.
    #[inline(always)]
    unsafe fn release(&mut self) -> Result<()> {
        let notes = NonNull::new(*self.notes.get_mut());
        // SAFETY: the caller's promise. The notes are the buffer's own box, and the calls its owner's.
        unsafe {
            let notes = notes.map(|notes| Box::from_raw(notes.as_ptr()));
            (self.calls.take_back)(self.owner, &self.block, notes)
        }
    }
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

impl fmt::Debug for RawBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RawBuffer({})", Size(self.block.size))
    }
}
