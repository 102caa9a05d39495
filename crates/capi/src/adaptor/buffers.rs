//! Buffers that the adaptor keeps in a table of its own, which spares a second one here.

use crate::handles::create;
use crate::status::{Outcome, StowageStatus, call, given};
use crate::{StowageDevice, scope};
use std::ffi::c_void;
use std::mem::MaybeUninit;
use stowage::{Buffer, Pool, Request, Stream};

/// A stream that lasts as long as the process.
#[derive(Debug)]
pub struct StowageAdaptorStream(pub(super) Stream);

/// Owns a buffer until stowage_adaptor_free. It may be moved by copying its bytes.
#[repr(C)]
pub struct StowageAdaptorBuffer {
    words: [u64; 7],
}

const _: () = assert!(
    size_of::<Buffer>() <= size_of::<StowageAdaptorBuffer>()
        && align_of::<Buffer>() <= align_of::<StowageAdaptorBuffer>()
);

/// What stowage_adaptor_allocate gives.
#[repr(C)]
pub struct StowageAdaptorAllocation {
    pub address: u64,
    /// What the pool that served it holds now. A change shows that it has called the driver.
    pub held_bytes: u64,
}

/// Takes on a stream that is never destroyed. Its requests then need no driver call, and are not
/// refused during a graph's capture.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_adaptor_stream(
    device: Option<&StowageDevice>,
    raw: *mut c_void,
    stream: Option<&mut MaybeUninit<*mut StowageAdaptorStream>>,
) -> StowageStatus {
    create(stream, "stream", || {
        // SAFETY: the caller's promise.
        unsafe { given(device, "device")?.streams.permanent(raw) }.map(StowageAdaptorStream)
    })
}

/// Allocates in the thread's scope. It never waits for another thread's free.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_adaptor_allocate(
    device: &StowageDevice,
    size: usize,
    alignment: usize,
    is_unmapped: bool,
    stream: &StowageAdaptorStream,
    buffer: *mut StowageAdaptorBuffer,
    allocation: &mut MaybeUninit<StowageAdaptorAllocation>,
) -> StowageStatus {
    let request = move || {
        Request::new(size as u64)
            .stream(&stream.0)
            .wait_for_threads(false)
    };
    if alignment == 1 && !is_unmapped && scope::is_empty() {
        // SAFETY: the caller's promise. The usual request has its own call, to stay in registers.
        return call(move || unsafe { allocate(&device.pool, request(), buffer, allocation) });
    }
    call(move || {
        let request = request().alignment(alignment as u64).unmapped(is_unmapped);
        scope::apply(&device.source, request, |source, request| {
            // SAFETY: the caller's promise.
            unsafe { allocate(&source.pool, request, buffer, allocation) }
        })
    })
}

/// # Safety
/// `buffer` is writable.
#[inline(always)]
unsafe fn allocate(
    pool: &Pool,
    request: Request<'_>,
    buffer: *mut StowageAdaptorBuffer,
    allocation: &mut MaybeUninit<StowageAdaptorAllocation>,
) -> Outcome {
    let made = pool.allocate(request)?;
    let address = made.device_address().unwrap_or(0);
    // SAFETY: the caller's promise, and the room is large and aligned enough.
    unsafe { buffer.cast::<Buffer>().write(made) };
    allocation.write(StowageAdaptorAllocation {
        address,
        held_bytes: pool.held_bytes(),
    });
    Ok(())
}

/// As stowage_free. The buffer is not used again.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_adaptor_free(buffer: *mut StowageAdaptorBuffer) -> StowageStatus {
    // SAFETY: it holds a buffer, which the caller gives up.
    call(|| Ok(unsafe { buffer.cast::<Buffer>().read() }.free()?))
}

/// As stowage_use_on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_adaptor_use_on(
    buffer: *mut StowageAdaptorBuffer,
    stream: &StowageAdaptorStream,
) -> StowageStatus {
    // SAFETY: it holds a buffer, which stays where it is meanwhile.
    call(|| Ok(unsafe { &*buffer.cast::<Buffer>() }.use_on(&stream.0)?))
}

/// The physical memory behind a part of a buffer, as another process can take it.
#[cfg(target_os = "linux")]
#[repr(C)]
pub struct StowageAdaptorPiece {
    pub address: u64,
    pub size: u64,
    /// The caller closes it.
    pub descriptor: std::ffi::c_int,
}

/// Exports the piece at an address inside a mapped buffer.
#[cfg(target_os = "linux")]
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_adaptor_export_piece(
    buffer: *const StowageAdaptorBuffer,
    address: u64,
    piece: &mut MaybeUninit<StowageAdaptorPiece>,
) -> StowageStatus {
    call(|| {
        // SAFETY: it holds a buffer, which stays where it is meanwhile.
        let buffer = unsafe { &*buffer.cast::<Buffer>() };
        let base = given(buffer.device_address(), "buffer")? - buffer.offset();
        let (range, descriptor) = stowage::cuda::Cuda::export_piece(buffer, address - base)?;
        piece.write(StowageAdaptorPiece {
            address: base + range.start,
            size: range.end - range.start,
            descriptor: std::os::fd::IntoRawFd::into_raw_fd(descriptor),
        });
        Ok(())
    })
}
