//! Memory held from the driver.

use super::mappings::{Fate, Mappings};
use crate::device::Account;
use crate::driver::{Error, Memory, Native, Piece, Result, Size};
use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// One driver allocation. Dropping its last clone gives it back, so that must outlive the blocks
/// cut from it and the work on them.
#[derive(Clone)]
pub struct Region(pub(super) Arc<RegionCore>);

#[doc(hidden)]
pub struct RegionCore {
    /// Regions are numbered `size` apart, so `id + offset` names a byte.
    pub id: u64,
    device_address: Option<u64>,
    size: u64,
    /// `None` only while the region is being dropped.
    memory: Option<Memory>,
    /// Only a reservation has these. Its pieces are charged, and not its size.
    pub(super) mappings: Option<Mappings>,
    pub account: Account,
}

impl RegionCore {
    pub fn native(&self) -> &Native {
        self.memory.as_ref().map_or(&(), |memory| &*memory.native)
    }

    pub(super) fn mappings(&self) -> Result<&Mappings> {
        (self.mappings.as_ref()).ok_or_else(|| Error::invalid("the region is not a reservation"))
    }

    /// Shows the piece at an offset, if there is one, and where it starts.
    pub fn with_piece_at<T>(&self, offset: u64, look: impl FnOnce(u64, &Piece) -> T) -> Option<T> {
        self.mappings.as_ref()?.with_piece_at(offset, look)
    }

    #[inline]
    pub fn device_address(&self) -> Option<u64> {
        self.device_address
    }

    #[inline]
    pub fn host_address(&self) -> Option<NonNull<u8>> {
        self.memory.as_ref()?.host_address
    }

    fn release(&mut self) -> Result<()> {
        let Some(memory) = self.memory.take() else {
            return Ok(());
        };
        let (account, mappings, size) = (self.account.clone(), self.mappings.take(), self.size);
        let device = account.device.clone();
        // SAFETY: the allocator's contract is that nothing uses a region that it has dropped.
        let free = move || unsafe { free(&account, memory, mappings, size) };
        if device.0.connection.is_cut_off() {
            return free();
        }
        (self.account.gate).pass_or_park(move || device.0.gate.pass_or_park(free))
    }
}

/// # Safety
/// The arguments are the parts of one region, which no work will touch any more.
unsafe fn free(
    account: &Account,
    memory: Memory,
    mappings: Option<Mappings>,
    size: u64,
) -> Result<()> {
    let connection = &account.device.0.connection;
    // SAFETY: the caller's promise, and a reservation is empty when it is freed.
    let (unmapped, freed) = unsafe {
        let unmap = |all: &Mappings| all.unmap(&*memory.native, 0..u64::MAX, Fate::Destroyed);
        let unmapped = mappings.as_ref().map_or(Ok(()), unmap);
        match connection.is_cut_off() {
            true => {
                std::mem::forget(memory);
                (Ok(()), Ok(()))
            }
            false => (unmapped, connection.memory_call(|calls| calls.free(memory))),
        }
    };
    if mappings.is_some() {
        (account.core().reserved_bytes).fetch_sub(size, Relaxed);
    } else {
        account.ledger.give(size, 1);
        connection.note_progress();
        tracing::debug!(device = %connection.info, size, "released a region");
    }
    unmapped.and(freed)
}

impl Drop for RegionCore {
    fn drop(&mut self) {
        if let Err(error) = self.release() {
            tracing::warn!(%error, "could not release a region");
        }
    }
}

impl Region {
    pub(super) fn new(
        account: &Account,
        memory: Memory,
        size: u64,
        mappings: Option<Mappings>,
    ) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Self(Arc::new(RegionCore {
            id: NEXT_ID.fetch_add(size, Relaxed),
            device_address: memory.device_address,
            size,
            memory: Some(memory),
            mappings,
            account: account.clone(),
        }))
    }

    /// Tells this region from the others of the process.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// The region's bytes.
    pub fn size(&self) -> u64 {
        self.0.size
    }

    pub(crate) fn is_mapped(&self) -> bool {
        self.0.mappings.is_some()
    }

    pub(crate) fn device_address(&self) -> Option<u64> {
        self.0.device_address()
    }

    /// The bytes from `offset` to the next place that has `alignment`: by address where the memory
    /// has one, and otherwise by offset.
    pub fn padding(&self, offset: u64, alignment: u64) -> u64 {
        let host = || Some(self.0.host_address()?.addr().get() as u64);
        let base = self.0.device_address().or_else(host).unwrap_or(0);
        base.wrapping_add(offset).wrapping_neg() & alignment.wrapping_sub(1)
    }

    /// Gives the region back as dropping it does, and returns the driver's answer.
    pub fn release(self) -> Result<()> {
        Arc::into_inner(self.0).map_or(Ok(()), |mut core| core.release())
    }

    #[inline]
    #[doc(hidden)]
    pub fn pointer(&self) -> NonNull<RegionCore> {
        NonNull::from(&*self.0)
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Region({}, {})", self.id(), Size(self.size()))
    }
}
