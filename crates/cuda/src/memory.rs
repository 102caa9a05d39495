//! The driver's allocations.

use crate::context::Context;
use crate::error::call;
use crate::leftovers::Release;
use cudarc::driver::sys::CUdeviceptr;
use std::ffi::c_uint;
use std::ptr::{self, NonNull};
use stowage_core::{Error, ErrorKind, Result, Size, Space};

/// Pinned for every context, and mapped for kernels.
const PORTABLE_AND_MAPPED: c_uint = 1 | 2;

/// One allocation or address reservation of the CUDA driver.
#[derive(Debug)]
pub struct CudaMemory {
    /// With unified addressing, pinned memory has the same address on the host.
    pub(crate) address: CUdeviceptr,
    pub(crate) kind: Kind,
}

#[derive(Debug)]
pub(crate) enum Kind {
    Device { size: u64 },
    Pinned,
    Reserved { size: usize },
}

impl CudaMemory {
    pub(crate) fn allocate(context: &Context, size: u64, space: Space) -> Result<Self> {
        let len = length(size)?;
        context.release_leftovers(false);
        let (address, kind) = context.run(|calls| match space {
            Space::Device => {
                let mut address = 0;
                // SAFETY: the pointer is to a local.
                unsafe { call!(calls, cuMemAlloc_v2(&mut address, len)) }?;
                Ok((address, Kind::Device { size }))
            }
            Space::Pinned => {
                let mut start = ptr::null_mut();
                // SAFETY: the pointer is to a local, and on success it gets `len` writable bytes.
                unsafe {
                    call!(calls, cuMemHostAlloc(&mut start, len, PORTABLE_AND_MAPPED))?;
                    // Safe code gets slices of it, and the driver promises no contents.
                    start.cast::<u8>().write_bytes(0, len);
                }
                Ok((start.expose_provenance() as u64, Kind::Pinned))
            }
            _ => {
                let message = format!("CUDA has no {space} memory");
                Err(Error::new(ErrorKind::Unsupported, message))
            }
        })?;
        Ok(Self { address, kind })
    }

    /// # Safety
    /// The memory is of this context, and no work will touch it any more.
    pub(crate) unsafe fn free(self, context: &Context) -> Result<()> {
        let release = match self.kind {
            Kind::Device { .. } => Release::Device(self.address),
            Kind::Pinned => Release::Pinned(self.address),
            Kind::Reserved { size } => Release::Addresses(self.address, size),
        };
        // SAFETY: the caller's promise.
        let released = context.run(|_| unsafe { context.release([release]) });
        // This also gives what has just failed a second chance.
        context.release_leftovers(!matches!(self.kind, Kind::Reserved { .. }));
        released
    }

    pub(crate) fn host_address(&self) -> Option<NonNull<u8>> {
        NonNull::new(self.pointer()).filter(|_| matches!(self.kind, Kind::Pinned))
    }

    fn pointer(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.address as usize)
    }
}

pub(crate) fn length(size: u64) -> Result<usize> {
    usize::try_from(size).map_err(|_| {
        let message = format!("{} is more than this process can address", Size(size));
        Error::new(ErrorKind::TooLarge, message)
    })
}
