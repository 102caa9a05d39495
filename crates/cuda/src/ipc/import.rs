//! Opens a buffer that another process has sent.

use super::wire::{self, Header, MAGIC, not_a_buffer};
use crate::error::{call, log};
use crate::structures::IpcHandle;
use crate::{Cuda, CudaMemory};
use cudarc::driver::sys::CUdeviceptr;
use std::ffi::c_uint;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use stowage_core::{Piece, Result, VirtualMemory};

const LAZY_ENABLE_PEER_ACCESS: c_uint = 1;

/// Another process's buffer, open in this one. It counts against that process's limit alone.
/// Dropping it closes it.
#[derive(Debug)]
pub struct ImportedBuffer {
    cuda: Cuda,
    offset: u64,
    size: u64,
    /// The start of the driver's allocation, or of the reservation.
    base: CUdeviceptr,
    reservation: Option<CudaMemory>,
    pieces: Vec<Piece>,
    is_mapped: bool,
    /// It is closed last, after which the exporter may reuse the memory.
    _lifeline: OwnedFd,
}

impl Cuda {
    /// Receives a buffer from [`export_buffer`](Self::export_buffer), and blocks as the socket does.
    /// This is the exporter's GPU, or one with peer access to it. After an error, close the socket.
    ///
    /// # Safety
    /// The work of this process on the buffer has finished when the result is dropped. The two
    /// processes order their work on it themselves.
    pub unsafe fn import_buffer(&self, socket: impl AsFd) -> Result<ImportedBuffer> {
        let (header, lifeline) = wire::receive::<Header>(socket.as_fd())?;
        let is_inside = (header.offset.checked_add(header.size))
            .is_some_and(|end| header.mapped_bytes == 0 || end <= header.mapped_bytes);
        if header.magic != MAGIC || !is_inside {
            return Err(not_a_buffer());
        }
        let (mut base, mut reservation) = (0, None);
        if header.mapped_bytes == 0 {
            let (calls, handle) = (self.ipc_calls()?, IpcHandle(header.handle));
            // SAFETY: the pointer is to a local, and the driver checks the handle.
            self.context.run(|_| unsafe {
                call!(
                    calls,
                    cuIpcOpenMemHandle_v2(&mut base, handle, LAZY_ENABLE_PEER_ACCESS)
                )
            })?;
        } else {
            base = reservation
                .insert(self.reserve(header.mapped_bytes)?)
                .address;
        }
        let mut buffer = ImportedBuffer {
            cuda: self.clone(),
            offset: header.offset,
            size: header.size,
            base,
            reservation,
            pieces: Vec::new(),
            is_mapped: false,
            _lifeline: lifeline,
        };
        buffer.map_pieces(socket.as_fd(), header.mapped_bytes)?;
        Ok(buffer)
    }
}

impl ImportedBuffer {
    /// The `CUdeviceptr` of the buffer's first byte.
    pub fn cuda_pointer(&self) -> u64 {
        self.base.wrapping_add(self.offset)
    }

    /// The buffer's bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    fn map_pieces(&mut self, socket: BorrowedFd<'_>, mut missing: u64) -> Result<()> {
        let Some(reservation) = &self.reservation else {
            return Ok(());
        };
        while missing != 0 {
            let (size, descriptor) = wire::receive::<u64>(socket)?;
            missing = missing.checked_sub(size).ok_or_else(not_a_buffer)?;
            // SAFETY: the exporter sends a piece's descriptor with its size, and the driver checks both.
            self.pieces
                .push(unsafe { self.cuda.import(descriptor.as_fd(), size) }?);
        }
        // SAFETY: the pieces fill the new reservation.
        unsafe {
            self.cuda
                .map(&Vec::from_iter(&self.pieces), (reservation, 0))
        }?;
        self.is_mapped = true;
        Ok(())
    }
}

impl Drop for ImportedBuffer {
    fn drop(&mut self) {
        let (cuda, mut offset) = (&self.cuda, 0);
        // SAFETY: the importer has promised that its work has finished. Each step undoes one of its own.
        unsafe {
            let Some(reservation) = self.reservation.take() else {
                let close = |_: &_| call!(cuda.ipc_calls()?, cuIpcCloseMemHandle(self.base));
                return log(cuda.context.run(close));
            };
            for piece in self.pieces.drain(..) {
                if self.is_mapped {
                    log(cuda.unmap(&piece, (&reservation, offset)));
                }
                offset += piece.size();
                log(cuda.destroy(piece));
            }
            log(reservation.free(&cuda.context));
        }
    }
}
