//! Memory held from the driver.

use super::account::Account;
use super::ledger::Ledger;
use crate::driver::{Memory, Native, Result, Size};
use std::fmt;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// One driver allocation. Dropping its last clone gives it back, so that must outlive the blocks
/// cut from it and the work on them.
#[derive(Clone)]
pub struct Region(pub(super) Arc<RegionCore>);

pub(crate) struct RegionCore {
    /// Regions are numbered `size` apart, so `id + offset` names a byte.
    pub id: u64,
    /// The address of its pool's ledger.
    owner: usize,
    device_address: Option<u64>,
    size: u64,
    /// `None` only while the region is being dropped.
    memory: Option<Memory>,
    pub(super) holding: Arc<Holding>,
}

/// Bytes on an account, which come off it when the last region that shares them is gone.
pub(super) struct Holding {
    pub account: Account,
    pub bytes: AtomicU64,
}

impl Holding {
    pub fn new(account: &Account, bytes: u64) -> Arc<Self> {
        Arc::new(Self {
            account: account.clone(),
            bytes: bytes.into(),
        })
    }
}

impl Drop for Holding {
    fn drop(&mut self) {
        let (size, connection) = (*self.bytes.get_mut(), &self.account.device.0.connection);
        if size != 0 {
            self.account.ledger.give(size, 1);
            connection.note_progress();
            tracing::debug!(device = %connection.info, size, "released a region");
        }
    }
}

impl RegionCore {
    #[inline(always)]
    pub fn is_charged_to(&self, ledger: &Ledger) -> bool {
        self.owner == std::ptr::from_ref(ledger).addr()
    }

    pub fn native(&self) -> &Native {
        self.memory.as_ref().map_or(&(), |memory| &*memory.native)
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
        if self.holding.account.device.0.connection.is_cut_off() {
            std::mem::forget(memory);
            return Ok(());
        }
        let (holding, device) = (self.holding.clone(), self.holding.account.device.clone());
        let free = move || {
            let connection = &holding.account.device.0.connection;
            // SAFETY: it came from this driver, and the allocator's contract is that nothing uses it.
            connection.memory_call(|calls| unsafe { calls.free(memory) })
        };
        (self.holding.account.gate).pass_or_park(move || device.0.gate.pass_or_park(free))
    }
}

impl Drop for RegionCore {
    fn drop(&mut self) {
        if let Err(error) = self.release() {
            tracing::warn!(%error, "could not release a region");
        }
    }
}

impl Region {
    pub(super) fn new(holding: Arc<Holding>, memory: Memory, size: u64) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        Self(Arc::new(RegionCore {
            id: NEXT_ID.fetch_add(size, Relaxed),
            owner: Arc::as_ptr(&holding.account.ledger).addr(),
            device_address: memory.device_address,
            size,
            memory: Some(memory),
            holding,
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
    pub(crate) fn pointer(&self) -> NonNull<RegionCore> {
        NonNull::from(&*self.0)
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Region({}, {})", self.id(), Size(self.size()))
    }
}
