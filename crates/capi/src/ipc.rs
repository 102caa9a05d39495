//! CUDA buffers that other processes use.

use crate::StowageDevice;
use crate::handles::{create, destroy};
use crate::status::{Outcome, StowageStatus, call, fail, given, invalid};
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::BorrowedFd;
use stowage::cuda::{Cuda, ImportedBuffer};

/// Another process's buffer, open in this one.
#[derive(Debug)]
pub struct StowageImport {
    _buffer: ImportedBuffer,
}

/// # Safety
/// The number is negative, or is that of a descriptor which stays open for `'a`.
unsafe fn borrowed<'a>(socket: c_int) -> Outcome<BorrowedFd<'a>> {
    // SAFETY: the caller's promise.
    let socket = (socket >= 0).then(|| unsafe { BorrowedFd::borrow_raw(socket) });
    socket.ok_or_else(|| invalid("`socket` is negative"))
}

/// Sends a CUDA buffer over a Unix socket, for another process's stowage_import. It first waits for
/// the buffer's queued work, and no other thread may name the buffer meanwhile. Even after a free,
/// the memory is kept until every importer has closed it or has ended. Linux only.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_export(
    device: Option<&StowageDevice>,
    address: *mut c_void,
    socket: c_int,
) -> StowageStatus {
    call(|| {
        // SAFETY: the caller's promise.
        let (table, socket) = (&given(device, "device")?.table, unsafe {
            borrowed(socket)
        }?);
        let taken = table.remove(address.addr() as u64);
        let mut buffer = taken.map_err(|error| fail(StowageStatus::UnknownAddress, error))?;
        let sent = Cuda::export_buffer(&mut buffer, socket);
        table.insert(buffer)?;
        Ok(sent?)
    })
}

/// Receives a buffer from stowage_export, and gives its first byte and its size. The device is the
/// exporter's GPU, or has peer access to it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_import(
    device: Option<&StowageDevice>,
    socket: c_int,
    address: Option<&mut MaybeUninit<*mut c_void>>,
    size: Option<&mut MaybeUninit<usize>>,
    imported: Option<&mut MaybeUninit<*mut StowageImport>>,
) -> StowageStatus {
    create(imported, "imported", || {
        let address = given(address, "address")?.write(std::ptr::null_mut());
        let (size, cuda) = (
            given(size, "size")?.write(0),
            given(device, "device")?.streams.cuda()?,
        );
        // SAFETY: the caller's promise, here and at stowage_import_close.
        let buffer = unsafe { cuda.import_buffer(borrowed(socket)?) }?;
        *address = std::ptr::with_exposed_provenance_mut(buffer.cuda_pointer() as usize);
        *size = buffer.size() as usize;
        Ok(StowageImport { _buffer: buffer })
    })
}

/// Closes an imported buffer, once this process's work on it has finished. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_import_close(imported: *mut StowageImport) -> StowageStatus {
    // SAFETY: the caller's promise.
    unsafe { destroy(imported) }
}
