//! Virtual memory. A piece is one physical handle, the least that the driver can move or release.

use crate::driver::{Driver, PageCalls, call};
use crate::error::log;
use crate::memory::{Kind, length};
use crate::{Cuda, CudaMemory};
use cudarc::driver::sys::CUdeviceptr;
use parking_lot::Mutex;
use std::collections::HashMap;
use std::ffi::{c_int, c_uint};
use std::time::Duration;
use stowage_core::{Error, ErrorKind, Paging, Result, VirtualMemory};

const CALL_COST: Duration = Duration::from_micros(200);
const ALLOCATION_TYPE_PINNED: c_uint = 1;
const LOCATION_TYPE_DEVICE: c_uint = 1;
const ACCESS_READ_WRITE: c_uint = 3;
const GRANULARITY_MINIMUM: c_uint = 0;

/// `CUmemLocation`. cudarc's fields differ from one CUDA version to the next; the layout does not.
#[repr(C)]
struct Location {
    kind: c_uint,
    ordinal: c_int,
}

/// `CUmemAllocationProp`.
#[repr(C)]
pub(crate) struct AllocationProp {
    kind: c_uint,
    handle_types: c_uint,
    location: Location,
    win32_metadata: usize,
    flags: [u8; 8],
}

/// `CUmemAccessDesc`.
#[repr(C)]
pub(crate) struct AccessDesc {
    location: Location,
    flags: c_uint,
}

const _: () = {
    use cudarc::driver::sys::{CUmemAccessDesc, CUmemAllocationProp};
    use std::mem::offset_of;
    assert!(size_of::<AllocationProp>() == size_of::<CUmemAllocationProp>());
    assert!(offset_of!(AllocationProp, location) == offset_of!(CUmemAllocationProp, location));
    assert!(size_of::<AccessDesc>() == size_of::<CUmemAccessDesc>());
    assert!(offset_of!(AccessDesc, flags) == offset_of!(CUmemAccessDesc, flags));
};

fn location(ordinal: u32) -> Location {
    Location {
        kind: LOCATION_TYPE_DEVICE,
        ordinal: ordinal as c_int,
    }
}

fn device_memory(ordinal: u32) -> AllocationProp {
    AllocationProp {
        kind: ALLOCATION_TYPE_PINNED,
        handle_types: 0,
        location: location(ordinal),
        win32_metadata: 0,
        flags: [0; 8],
    }
}

/// The device's pages. A driver that cannot say leaves the device usable without them.
pub(crate) fn paging(driver: &Driver, ordinal: u32) -> Option<Paging> {
    let (calls, memory, mut size) = (driver.pages.as_ref()?, device_memory(ordinal), 0);
    // SAFETY: the pointers are to locals.
    unsafe {
        call!(
            calls,
            cuMemGetAllocationGranularity(&mut size, &memory, GRANULARITY_MINIMUM)
        )
    }
    .ok()?;
    (size.is_power_of_two()).then(|| Paging::new(size as u64, CALL_COST))
}

#[derive(Debug)]
pub(crate) struct Reservation {
    size: usize,
    /// By address. It is never locked across a driver call.
    pieces: Mutex<HashMap<CUdeviceptr, Piece>>,
}

#[derive(Debug, Clone, Copy)]
struct Piece {
    size: usize,
    /// `None` once released, when only its mapping keeps the memory.
    handle: Option<u64>,
}

impl Reservation {
    fn of(memory: &CudaMemory) -> Result<&Self> {
        match &memory.kind {
            Kind::Reserved(reservation) => Ok(reservation),
            _ => Err(invalid("the memory is not a reservation".into())),
        }
    }

    fn piece(&self, address: CUdeviceptr, size: u64) -> Result<Piece> {
        let piece = self.pieces.lock().get(&address).copied();
        (piece.filter(|piece| piece.size as u64 == size))
            .ok_or_else(|| invalid(format!("no piece of {size} bytes is at {address:#x}")))
    }

    /// Releases before it unmaps, so that after either failure the piece is still usable.
    ///
    /// # Safety
    /// The piece is at `address`, and no work will touch it any more.
    unsafe fn remove(&self, calls: &PageCalls, address: CUdeviceptr, piece: Piece) -> Result<()> {
        let size = piece.size;
        if let Some(handle) = piece.handle {
            // SAFETY: the handle is alive, and is forgotten once released.
            unsafe { call!(calls, cuMemRelease(handle)) }?;
            (self.pieces.lock()).insert(address, Piece { size, handle: None });
        }
        // SAFETY: the caller's promise, and the range is one whole mapping.
        unsafe { call!(calls, cuMemUnmap(address, size)) }?;
        self.pieces.lock().remove(&address);
        Ok(())
    }

    /// Gives back all that it can, and returns the first failure.
    ///
    /// # Safety
    /// It starts at `start`, and no work will touch it any more.
    pub unsafe fn free(self, calls: &PageCalls, start: CUdeviceptr) -> Result<()> {
        let (pieces, mut result) = (self.pieces.lock().clone(), Ok(()));
        for (address, piece) in pieces {
            // SAFETY: the caller's promise.
            result = result.and(unsafe { self.remove(calls, address, piece) });
        }
        // SAFETY: it is exactly what was reserved, and nothing is mapped in it.
        result.and_then(|()| unsafe { call!(calls, cuMemAddressFree(start, self.size)) })
    }
}

fn invalid(message: String) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

impl Cuda {
    pub(crate) fn page_calls(&self) -> Result<&'static PageCalls> {
        (self.info.paging.and(self.context.driver.pages.as_ref())).ok_or_else(|| {
            let message = format!("{} has no virtual memory management", self.info);
            Error::new(ErrorKind::Unsupported, message)
        })
    }

    /// Maps a handle and makes it accessible, or leaves the range unmapped.
    ///
    /// # Safety
    /// The range is reserved and unmapped, and the handle is alive and of that size.
    unsafe fn attach(&self, address: CUdeviceptr, size: usize, handle: u64) -> Result<()> {
        let calls = self.page_calls()?;
        let access = AccessDesc {
            location: location(self.info.ordinal),
            flags: ACCESS_READ_WRITE,
        };
        // SAFETY: the caller's promise, and the pointer is to one local.
        unsafe {
            call!(calls, cuMemMap(address, size, 0, handle, 0))?;
            call!(calls, cuMemSetAccess(address, size, &access, 1))
                .inspect_err(|_| log(call!(calls, cuMemUnmap(address, size))))
        }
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
        let kind = Kind::Reserved(Reservation { size, pieces });
        Ok(CudaMemory { address, kind })
    }

    unsafe fn map(&self, memory: &CudaMemory, offset: u64, size: u64) -> Result<()> {
        let (calls, reservation) = (self.page_calls()?, Reservation::of(memory)?);
        let (address, size, mut handle) = (memory.address + offset, length(size)?, 0);
        let kind = device_memory(self.info.ordinal);
        // SAFETY: the caller's promise, and the pointers are to locals.
        self.context.run(|_| unsafe {
            call!(calls, cuMemCreate(&mut handle, size, &kind, 0))?;
            self.attach(address, size, handle)
                .inspect_err(|_| log(call!(calls, cuMemRelease(handle))))
        })?;
        let handle = Some(handle);
        (reservation.pieces.lock()).insert(address, Piece { size, handle });
        Ok(())
    }

    unsafe fn unmap(&self, memory: &CudaMemory, offset: u64, size: u64) -> Result<()> {
        let (calls, reservation) = (self.page_calls()?, Reservation::of(memory)?);
        let address = memory.address + offset;
        let piece = reservation.piece(address, size)?;
        // SAFETY: the caller's promise.
        (self.context).run(|_| unsafe { reservation.remove(calls, address, piece) })
    }

    unsafe fn remap(&self, memory: &CudaMemory, from: u64, to: u64, size: u64) -> Result<()> {
        let (calls, reservation) = (self.page_calls()?, Reservation::of(memory)?);
        let (from, to) = (memory.address + from, memory.address + to);
        let piece = reservation.piece(from, size)?;
        let handle = piece.handle.ok_or_else(|| {
            Error::new(
                ErrorKind::Driver,
                "a piece that failed to unmap cannot move",
            )
        })?;
        // SAFETY: the caller's promise. A handle may be mapped twice, so the old place goes last.
        self.context.run(|_| unsafe {
            self.attach(to, piece.size, handle)?;
            call!(calls, cuMemUnmap(from, piece.size))
                .inspect_err(|_| log(call!(calls, cuMemUnmap(to, piece.size))))
        })?;
        let mut pieces = reservation.pieces.lock();
        pieces.remove(&from);
        pieces.insert(to, piece);
        Ok(())
    }
}
