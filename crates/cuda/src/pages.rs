//! Virtual memory. A piece is one physical handle, the least that the driver can move or release.

use crate::driver::PageCalls;
use crate::error::{call, invalid, log};
use crate::executor::devices;
use crate::leftovers::Release;
use crate::memory::{Kind, length};
use crate::observer::MemoryChange;
use crate::reservation::{Piece, Reservation};
use crate::structures::{AccessDesc, device_memory, location};
use crate::{Cuda, CudaMemory};
use cudarc::driver::sys::CUdeviceptr;
use parking_lot::Mutex;
use std::ffi::c_uint;
use std::sync::{Arc, Weak};
use stowage_core::{Error, ErrorKind, Result, VirtualMemory};

const ACCESS_READ_WRITE: c_uint = 3;

impl Cuda {
    fn page_calls(&self) -> Result<&'static PageCalls> {
        (self.info.paging.and(self.context.driver.pages.as_ref())).ok_or_else(|| {
            let message = format!("{} has no virtual memory management", self.info);
            Error::new(ErrorKind::Unsupported, message)
        })
    }

    /// Lets the device `peer` use this one's `paged` memory, both what is mapped now and what will
    /// be, in kernels and in copies. `cuCtxEnablePeerAccess` does that only for the other pools.
    pub fn open_to_peer(&self, peer: u32) -> Result<()> {
        let (calls, (_, devices)) = (self.page_calls()?, devices()?);
        let [Some(&own), Some(&other)] =
            [self.info.ordinal, peer].map(|at| devices.get(at as usize))
        else {
            return Err(invalid(format!("there is no CUDA device {peer}")));
        };
        let mut peers = self.access.peers.write();
        if own == other || peers.contains(&peer) {
            return Ok(());
        }
        let mut can_access = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(calls, cuDeviceCanAccessPeer(&mut can_access, other, own)) }?;
        if can_access == 0 {
            let message = format!(
                "cuda:{peer} has no direct access to the memory of {}",
                self.info
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let reservations: Vec<_> = (self
            .access
            .reservations
            .lock()
            .iter()
            .filter_map(Weak::upgrade))
        .collect();
        for reservation in reservations {
            let pieces = reservation.mapped_ranges();
            // SAFETY: each range is mapped, and stays so while the peers are locked.
            let grant = |&(address, size): &_| unsafe { self.grant(address, size, &[peer]) };
            self.context.run(|_| pieces.iter().try_for_each(grant))?;
        }
        peers.push(peer);
        Ok(())
    }

    /// # Safety
    /// The range is whole mappings.
    unsafe fn grant(&self, address: CUdeviceptr, size: usize, peers: &[u32]) -> Result<()> {
        let access = |&ordinal| AccessDesc {
            location: location(ordinal),
            flags: ACCESS_READ_WRITE,
        };
        let all: Vec<_> = [self.info.ordinal]
            .iter()
            .chain(peers)
            .map(access)
            .collect();
        let calls = self.page_calls()?;
        // SAFETY: the caller's promise, and the count is the list's.
        unsafe {
            call!(
                calls,
                cuMemSetAccess(address, size, all.as_ptr(), all.len())
            )
        }
    }

    /// Maps a handle and makes it accessible, or leaves the range unmapped.
    ///
    /// # Safety
    /// The range is reserved and unmapped, and the handle is alive and of that size.
    unsafe fn attach(
        &self,
        address: CUdeviceptr,
        size: usize,
        handle: u64,
        peers: &[u32],
    ) -> Result<()> {
        let calls = self.page_calls()?;
        // SAFETY: the caller's promise.
        unsafe {
            call!(calls, cuMemMap(address, size, 0, handle, 0))?;
            (self.grant(address, size, peers))
                .inspect_err(|_| log(self.context.release([Release::Mapping(address, size)])))?;
        }
        (self.observer).tell(MemoryChange::Mapped, address, size as u64);
        Ok(())
    }

    /// Maps a piece at `to`, and with `unmap_source` no longer at `from`.
    ///
    /// # Safety
    /// As for [`VirtualMemory::relocate`] or, without `unmap_source`, [`VirtualMemory::alias`].
    unsafe fn map_again(
        &self,
        from: (&CudaMemory, u64),
        to: (&CudaMemory, u64),
        size: u64,
        unmap_source: bool,
    ) -> Result<()> {
        self.context.release_leftovers(false);
        let (calls, peers) = (self.page_calls()?, self.access.peers.read());
        let (source, target) = (from.0.reservation()?, to.0.reservation()?);
        let (from, to) = (from.0.address + from.1, to.0.address + to.1);
        let piece = source.take(from, size)?;
        let (size, handle) = (piece.size, piece.handle.clone());
        // SAFETY: the caller's promise. A handle may be mapped twice, so the old place goes last.
        let mapped = self.context.run(|_| unsafe {
            let released = || {
                Error::new(
                    ErrorKind::Driver,
                    "a piece that failed to unmap cannot move",
                )
            };
            self.attach(to, size, *handle.as_deref().ok_or_else(released)?, &peers)?;
            let (observer, bytes) = (&self.observer, size as u64);
            let unmap = || call!(calls, cuMemUnmap(from, size));
            let undo = || self.context.release([Release::Mapping(to, size)]);
            match unmap_source {
                true => (observer.unmapping(from, bytes, unmap))
                    .inspect_err(|_| log(observer.unmapping(to, bytes, undo))),
                false => Ok(()),
            }
        });
        if mapped.is_err() || !unmap_source {
            source.pieces.lock().insert(from, piece);
        }
        mapped.map(|()| _ = target.pieces.lock().insert(to, Piece { size, handle }))
    }
}

// SAFETY: adjacent mappings act as one range, and each call undoes its earlier steps on failure.
unsafe impl VirtualMemory<Cuda> for Cuda {
    fn reserve(&self, size: u64) -> Result<CudaMemory> {
        let (calls, size, mut address) = (self.page_calls()?, length(size)?, 0);
        let page = self.info.paging.map_or(0, |paging| paging.page_size) as usize;
        self.context.run(|_| {
            // SAFETY: the pointer is to a local.
            unsafe { call!(calls, cuMemAddressReserve(&mut address, size, page, 0, 0)) }
        })?;
        let pieces = Mutex::default();
        let reservation = Arc::new(Reservation { size, pieces });
        let mut all = self.access.reservations.lock();
        all.retain(|other| other.strong_count() != 0);
        all.push(Arc::downgrade(&reservation));
        let kind = Kind::Reserved(reservation);
        Ok(CudaMemory { address, kind })
    }

    unsafe fn map(&self, memory: &CudaMemory, offset: u64, size: u64) -> Result<()> {
        self.context.release_leftovers(false);
        let (calls, reservation) = (self.page_calls()?, memory.reservation()?);
        let (address, size, mut handle) = (memory.address + offset, length(size)?, 0);
        let (kind, peers) = (device_memory(self.info.ordinal), self.access.peers.read());
        // SAFETY: the caller's promise, and the pointers are to locals.
        self.context.run(|_| unsafe {
            call!(calls, cuMemCreate(&mut handle, size, &kind, 0))?;
            self.attach(address, size, handle, &peers)
                .inspect_err(|_| log(self.context.release([Release::Handle(handle)])))
        })?;
        let handle = Some(Arc::new(handle));
        (reservation.pieces.lock()).insert(address, Piece { size, handle });
        Ok(())
    }

    unsafe fn unmap(&self, memory: &CudaMemory, offset: u64, size: u64) -> Result<()> {
        let (calls, reservation) = (self.page_calls()?, memory.reservation()?);
        let (address, _no_peer_is_being_added) =
            (memory.address + offset, self.access.peers.read());
        self.context.run(|_| {
            let piece = reservation.take(address, size)?;
            // SAFETY: the caller's promise.
            let remove = || unsafe { reservation.remove(&self.context, calls, address, piece) };
            self.observer.unmapping(address, size, remove)
        })
    }

    unsafe fn remap(&self, memory: &CudaMemory, from: u64, to: u64, size: u64) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.map_again((memory, from), (memory, to), size, true) }
    }

    unsafe fn relocate(
        &self,
        from: (&CudaMemory, u64),
        to: (&CudaMemory, u64),
        size: u64,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.map_again(from, to, size, true) }
    }

    unsafe fn alias(
        &self,
        from: (&CudaMemory, u64),
        to: (&CudaMemory, u64),
        size: u64,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.map_again(from, to, size, false) }
    }
}
