//! Virtual memory. A piece is one physical handle, the least that the driver can move or release.

use crate::driver::PageCalls;
use crate::error::{call, invalid, log};
use crate::executor::devices;
use crate::leftovers::Release;
use crate::memory::{Kind, length};
use crate::observer::MemoryChange;
#[cfg(unix)]
use crate::structures::HANDLE_TYPE_FILE_DESCRIPTOR;
use crate::structures::{AccessDesc, location};
use crate::{Cuda, CudaMemory};
use cudarc::driver::sys::{CUdeviceptr, CUmemGenericAllocationHandle as Handle};
use std::ffi::c_uint;
#[cfg(unix)]
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use stowage_core::{Error, ErrorKind, Piece, Result, VirtualMemory};

const ACCESS_READ_WRITE: c_uint = 3;

impl Cuda {
    fn page_calls(&self) -> Result<&'static PageCalls> {
        (self.info.paging.and(self.context.driver.pages.as_ref())).ok_or_else(|| {
            let message = format!("{} has no virtual memory management", self.info);
            Error::new(ErrorKind::Unsupported, message)
        })
    }

    #[cfg(unix)]
    fn export_calls(&self) -> Result<&'static PageCalls> {
        if self.pieces.handle_types != HANDLE_TYPE_FILE_DESCRIPTOR {
            let message = format!("{} cannot share its pages with other processes", self.info);
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        self.page_calls()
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
        let granted = self.access.granted.lock().clone();
        // SAFETY: each range is mapped, and stays so while the peers are locked.
        let grant = |(address, size)| unsafe { self.grant(address, size, &[peer]) };
        self.context
            .run(|_| granted.into_iter().try_for_each(grant))?;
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
}

// SAFETY: adjacent mappings act as one range, and `map` undoes its earlier steps on failure. What the
// driver refuses to take back is offered again by later calls.
unsafe impl VirtualMemory<Cuda> for Cuda {
    fn reserve(&self, size: u64) -> Result<CudaMemory> {
        let (calls, size, mut address) = (self.page_calls()?, length(size)?, 0);
        let page = self.info.paging.map_or(0, |paging| paging.page_size) as usize;
        self.context.run(|_| {
            // SAFETY: the pointer is to a local.
            unsafe { call!(calls, cuMemAddressReserve(&mut address, size, page, 0, 0)) }
        })?;
        let kind = Kind::Reserved { size };
        Ok(CudaMemory { address, kind })
    }

    fn create(&self, size: u64) -> Result<Piece> {
        self.context.release_leftovers(false);
        let (calls, len) = (self.page_calls()?, length(size)?);
        let mut handle: Handle = 0;
        self.context.run(|_| {
            // SAFETY: the pointers are to a local and a field.
            unsafe { call!(calls, cuMemCreate(&mut handle, len, &self.pieces, 0)) }
        })?;
        Ok(Piece::new(size, handle))
    }

    unsafe fn map(&self, pieces: &[&Piece], (memory, offset): (&CudaMemory, u64)) -> Result<()> {
        self.context.release_leftovers(false);
        let (calls, peers) = (self.page_calls()?, self.access.peers.read());
        let (start, mut mapped) = (memory.address + offset, Vec::new());
        // SAFETY: the caller's promise. Access is set once for all, since that is the costly call.
        self.context.run(|_| unsafe {
            let end = pieces.iter().try_fold(start, |address, piece| {
                let size = piece.size() as usize;
                call!(
                    calls,
                    cuMemMap(address, size, 0, *piece.handle::<Handle>()?, 0)
                )?;
                mapped.push((address, size));
                Ok(address + piece.size())
            });
            let undo = mapped.iter().map(|&(at, size)| Release::Mapping(at, size));
            (end.and_then(|end| self.grant(start, (end - start) as usize, &peers)))
                .inspect_err(|_| log(self.context.release(undo)))
        })?;
        for (address, size) in mapped {
            self.access.granted.lock().insert(address, size);
            (self.observer).tell(MemoryChange::Mapped, address, size as u64);
        }
        Ok(())
    }

    unsafe fn unmap(&self, piece: &Piece, (memory, offset): (&CudaMemory, u64)) -> Result<()> {
        let (address, _no_peer_is_being_added) =
            (memory.address + offset, self.access.peers.read());
        self.access.granted.lock().remove(&address);
        (self.observer).tell(MemoryChange::Unmapping, address, piece.size());
        let mapping = Release::Mapping(address, piece.size() as usize);
        // SAFETY: the caller's promise.
        (self.context).run(|_| unsafe { self.context.release([mapping]) })
    }

    unsafe fn destroy(&self, piece: Piece) -> Result<()> {
        let handle = Release::Handle(piece.into_handle()?);
        // SAFETY: the caller's promise.
        let released = (self.context).run(|_| unsafe { self.context.release([handle]) });
        self.context.release_leftovers(false);
        released
    }

    #[cfg(unix)]
    unsafe fn export(&self, piece: &Piece) -> Result<OwnedFd> {
        let (calls, handle, mut descriptor) =
            (self.export_calls()?, *piece.handle::<Handle>()?, -1);
        // SAFETY: the caller's promise, and the pointer is to a local. The descriptor is new.
        self.context.run(|_| unsafe {
            let kind = HANDLE_TYPE_FILE_DESCRIPTOR;
            call!(
                calls,
                cuMemExportToShareableHandle(&mut descriptor, handle, kind, 0)
            )?;
            Ok(OwnedFd::from_raw_fd(descriptor))
        })
    }

    #[cfg(unix)]
    unsafe fn import(&self, descriptor: BorrowedFd<'_>, size: u64) -> Result<Piece> {
        // The driver takes the number itself in place of a pointer, and does not close it.
        let (calls, number) = (self.export_calls()?, descriptor.as_raw_fd() as isize);
        let (mut handle, kind): (Handle, _) = (0, HANDLE_TYPE_FILE_DESCRIPTOR);
        // SAFETY: the caller's promise, and the pointer is to a local.
        self.context.run(|_| unsafe {
            call!(
                calls,
                cuMemImportFromShareableHandle(&mut handle, number, kind)
            )
        })?;
        Ok(Piece::new(size, handle))
    }
}
