//! Memory held from the driver.

use super::Supply;
use super::driver::{Memory, Native, PageCall};
use crate::{Error, ErrorKind, Result};
use std::fmt;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// One driver allocation. Dropping its last clone gives it back, so that must outlive the blocks
/// cut from it and the work on them.
#[derive(Clone)]
pub struct Region(Arc<RegionCore>);

pub(crate) struct RegionCore {
    /// Regions are numbered `size` apart, so `id + offset` names a byte.
    pub id: u64,
    size: u64,
    holding: ManuallyDrop<Holding>,
}

/// Driver memory with its charge.
pub(super) struct Holding {
    supply: Supply,
    memory: Memory,
    charged: AtomicU64,
}

impl Holding {
    pub fn release(self) -> Result<()> {
        let supply = self.supply.clone();
        supply.gate.pass_or_park(self, |holding| {
            supply.device.0.gate.pass_or_park(holding, Self::free)
        })
    }

    fn free(self) -> Result<()> {
        let core = &self.supply.device.0;
        // SAFETY: it came from this driver, and the allocator's contract is that nothing uses it.
        let freed = unsafe { core.driver.free(self.memory) };
        let size = self.charged.into_inner();
        self.supply.ledger.give(size, u64::from(size != 0));
        core.progress.note();
        tracing::debug!(device = %core.info, size, "released a region");
        core.watch(freed)
    }
}

impl RegionCore {
    pub fn is_from(&self, supply: &Supply) -> bool {
        Arc::ptr_eq(&self.holding.supply.ledger, &supply.ledger)
    }

    pub fn native(&self) -> &Native {
        &*self.holding.memory.native
    }

    #[inline]
    pub fn device_address(&self) -> Option<u64> {
        self.holding.memory.device_address
    }

    #[inline]
    pub fn host_address(&self) -> Option<NonNull<u8>> {
        self.holding.memory.host_address
    }

    /// # Safety
    /// It is called once, and the region is not used afterwards.
    unsafe fn release(&mut self) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { ManuallyDrop::take(&mut self.holding) }.release()
    }
}

impl Drop for RegionCore {
    fn drop(&mut self) {
        // SAFETY: `Region::release`, the only other caller, keeps this drop from running.
        if let Err(error) = unsafe { self.release() } {
            tracing::warn!(%error, "could not release a region");
        }
    }
}

impl Region {
    pub(super) fn new(supply: Supply, memory: Memory, size: u64, charged: u64) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let holding = ManuallyDrop::new(Holding {
            supply,
            memory,
            charged: charged.into(),
        });
        Self(Arc::new(RegionCore {
            id: NEXT_ID.fetch_add(size, Relaxed),
            size,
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

    /// The bytes from `offset` to the next place that has `alignment`: by address where the memory
    /// has one, and otherwise by offset.
    pub fn padding(&self, offset: u64, alignment: u64) -> u64 {
        let host = || {
            self.0
                .host_address()
                .map(|pointer| pointer.addr().get() as u64)
        };
        let base = self.0.device_address().or_else(host).unwrap_or(0);
        base.wrapping_add(offset).wrapping_neg() & alignment.wrapping_sub(1)
    }

    /// Gives the region back as dropping it does, and returns the driver's answer.
    pub fn release(self) -> Result<()> {
        // SAFETY: the core is ours alone, and its drop does not run.
        Arc::into_inner(self.0).map_or(Ok(()), |core| unsafe { ManuallyDrop::new(core).release() })
    }

    #[inline]
    pub(crate) fn pointer(&self) -> NonNull<RegionCore> {
        NonNull::from(&*self.0)
    }
}

/// Reserved addresses, of which only the mapped pieces are held and charged. Offsets and sizes
/// are multiples of the device's page size. A piece that a call fails on is unchanged.
#[derive(Debug)]
pub struct AddressSpace(Region);

impl AddressSpace {
    pub(super) fn new(region: Region) -> Self {
        Self(region)
    }

    /// The whole range, to cut blocks from where it is mapped.
    #[inline]
    pub fn region(&self) -> &Region {
        &self.0
    }

    /// Backs each offset and size with one new piece, and calls `mapped` with its index. The limit
    /// is charged for all at once, so that racing requests cannot each get half. If the driver
    /// fails, the earlier pieces stay.
    ///
    /// # Safety
    /// The ranges lie in the space, apart, and are unmapped.
    pub unsafe fn map(&self, pieces: &[(u64, u64)], mut mapped: impl FnMut(usize)) -> Result<()> {
        let holding = &self.0.0.holding;
        holding.supply.device.0.check_alive()?;
        let mut promise = holding
            .supply
            .ledger
            .promise(pieces.iter().map(|&(_, size)| size).sum())?;
        for (index, &(offset, size)) in pieces.iter().enumerate() {
            // SAFETY: the caller's promise.
            unsafe { self.call(PageCall::Map, offset, size) }?;
            promise.keep(size, 1);
            holding.charged.fetch_add(size, Relaxed);
            mapped(index);
            tracing::debug!(device = %holding.supply.device.info(), offset, size, "mapped pages");
        }
        Ok(())
    }

    /// Gives one piece back.
    ///
    /// # Safety
    /// The range is exactly one piece, and no work will touch it any more.
    pub unsafe fn unmap(&self, offset: u64, size: u64) -> Result<()> {
        let holding = &self.0.0.holding;
        // SAFETY: the caller's promise.
        unsafe { self.call_outside_capture(PageCall::Unmap, offset, size) }?;
        holding.charged.fetch_sub(size, Relaxed);
        holding.supply.ledger.give(size, 1);
        holding.supply.device.0.progress.note();
        tracing::debug!(device = %holding.supply.device.info(), offset, size, "unmapped pages");
        Ok(())
    }

    /// Moves one piece.
    ///
    /// # Safety
    /// As for [`unmap`](Self::unmap) at `from`, and for [`map`](Self::map) at `to`.
    pub unsafe fn remap(&self, from: u64, to: u64, size: u64) -> Result<()> {
        let supply = &self.0.0.holding.supply;
        // SAFETY: the caller's promise.
        unsafe { self.call_outside_capture(PageCall::MoveTo(to), from, size) }?;
        supply.ledger.give(0, 1);
        tracing::debug!(device = %supply.device.info(), from, to, size, "moved pages");
        Ok(())
    }

    unsafe fn call_outside_capture(&self, call: PageCall, offset: u64, size: u64) -> Result<()> {
        let supply = &self.0.0.holding.supply;
        // SAFETY: the caller's promise.
        let call = || unsafe { self.call(call, offset, size) };
        supply
            .gate
            .pass(|| supply.device.0.gate.pass(call))
            .flatten()
            .unwrap_or_else(|| {
                Err(Error::new(
                    ErrorKind::OutOfMemory,
                    "pages cannot be given back because of a graph capture",
                ))
            })
    }

    unsafe fn call(&self, call: PageCall, offset: u64, size: u64) -> Result<()> {
        let core = &self.0.0.holding.supply.device.0;
        // SAFETY: the caller's promise.
        core.watch(unsafe { core.driver.page(call, (self.0.0.native(), offset), size) })
    }
}

impl fmt::Debug for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Region({}, {})", self.id(), crate::Size(self.size()))
    }
}
