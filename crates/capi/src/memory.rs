//! Allocating, freeing, and declaring streams.

use crate::status::{Outcome, StowageStatus, call, fail, given, invalid, text};
use crate::{StowageDevice, scope, sized};
use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use stowage::{Pool, Request};

/// Keeps the buffer apart from temporaries, as suits weights.
pub const STOWAGE_LONG_LIVED: u64 = 1;
/// Fills the buffer with zeros on its stream.
pub const STOWAGE_ZEROED: u64 = 2;
/// Fails at once, with no wait, if the request does not fit.
pub const STOWAGE_NO_RETRY: u64 = 4;
/// Waits for streams to finish with freed memory, but not for other threads to free more.
pub const STOWAGE_NO_WAIT_FOR_THREADS: u64 = 8;
/// Gives a part of one ordinary driver allocation, for a library that cannot use mapped pages.
pub const STOWAGE_UNMAPPED: u64 = 16;

/// A request with options. Zero is the default of each.
#[repr(C)]
#[derive(Debug)]
pub struct StowageRequest {
    /// Set this to sizeof(StowageRequest).
    pub struct_size: usize,
    /// The bytes wanted.
    pub size: usize,
    /// A power of two, for more than the device's own: 64 on the host, 256 on CUDA.
    pub alignment: usize,
    /// The stream that will use the buffer.
    pub stream: *mut c_void,
    /// Any of the flags from STOWAGE_LONG_LIVED to STOWAGE_UNMAPPED.
    pub flags: u64,
    /// Names the buffer in out-of-memory reports and recordings. It is copied.
    pub name: *const c_char,
}

/// # Safety
/// The pointer is null or to a request, whose name lasts for `'a`.
#[inline(always)]
unsafe fn read_request<'a>(request: *const StowageRequest) -> Outcome<(Request<'a>, *mut c_void)> {
    // SAFETY: the caller's promise, and the fields are numbers and raw pointers.
    let asked = unsafe { sized::read(request, "request") }?;
    let unknown = asked.flags
        & !(STOWAGE_LONG_LIVED
            | STOWAGE_ZEROED
            | STOWAGE_NO_RETRY
            | STOWAGE_NO_WAIT_FOR_THREADS
            | STOWAGE_UNMAPPED);
    if unknown != 0 {
        return Err(invalid(format_args!("the flags {unknown:#x} are unknown")));
    }
    let request = Request::new(asked.size as u64)
        .alignment(asked.alignment.max(1) as u64)
        .long_lived(asked.flags & STOWAGE_LONG_LIVED != 0)
        .zeroed(asked.flags & STOWAGE_ZEROED != 0)
        .wait_for_threads(asked.flags & STOWAGE_NO_WAIT_FOR_THREADS == 0)
        .unmapped(asked.flags & STOWAGE_UNMAPPED != 0)
        .retry(asked.flags & STOWAGE_NO_RETRY == 0);
    // SAFETY: the caller's promise.
    let name = unsafe { text(asked.name, "request->name") }?;
    Ok((name.into_iter().fold(request, Request::name), asked.stream))
}

impl StowageDevice {
    /// # Safety
    /// The pointer is null or to a request, whose stream is alive until it is retired.
    pub(crate) unsafe fn with_request<T>(
        &self,
        request: *const StowageRequest,
        make: impl FnOnce(Request<'_>) -> stowage::Result<T>,
    ) -> Outcome<T> {
        // SAFETY: the caller's promise.
        let (request, stream) = unsafe { read_request(request) }?;
        // SAFETY: as above.
        let stream = unsafe { self.streams.for_allocation(stream) }?;
        Ok(make(
            stream.as_deref().into_iter().fold(request, Request::stream),
        )?)
    }

    #[inline(always)]
    fn allocate(&self, pool: &Pool, request: Request<'_>) -> Outcome<*mut c_void> {
        let address = self.table.insert(pool.allocate(request)?)?;
        Ok(ptr::with_exposed_provenance_mut(address as usize))
    }

    /// # Safety
    /// The stream is alive, and stays so until it is retired.
    #[inline(never)]
    unsafe fn allocate_on(
        &self,
        pool: &Pool,
        request: Request<'_>,
        stream: *mut c_void,
    ) -> Outcome<*mut c_void> {
        if let Some(capture) = self.captures.get(stream.addr()) {
            let address = self.table.insert(capture.allocate(request)?)?;
            return Ok(ptr::with_exposed_provenance_mut(address as usize));
        }
        // SAFETY: the caller's promise.
        let stream = unsafe { self.streams.for_allocation(stream) }?;
        self.allocate(
            pool,
            stream.as_deref().into_iter().fold(request, Request::stream),
        )
    }
}

/// Allocates `size` bytes for work on `stream`. `*address` is NULL on failure and for size 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_allocate(
    device: Option<&StowageDevice>,
    size: usize,
    stream: *mut c_void,
    address: Option<&mut MaybeUninit<*mut c_void>>,
) -> StowageStatus {
    call(|| {
        let address = given(address, "address")?.write(ptr::null_mut());
        let device = given(device, "device")?;
        *address = match stream.is_null() && !device.streams.exist() {
            true => device.allocate(&device.pool, Request::new(size as u64)),
            // SAFETY: the caller's promise.
            false => unsafe { device.allocate_on(&device.pool, Request::new(size as u64), stream) },
        }?;
        Ok(())
    })
}

/// As stowage_allocate, with options.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_allocate_with(
    device: Option<&StowageDevice>,
    request: *const StowageRequest,
    address: Option<&mut MaybeUninit<*mut c_void>>,
) -> StowageStatus {
    call(|| {
        let address = given(address, "address")?.write(ptr::null_mut());
        let device = given(device, "device")?;
        // SAFETY: the caller's promise.
        let (mut request, stream) = unsafe { read_request(request) }?;
        if device.family.needs_unmapped.load(Relaxed) {
            request = request.unmapped(true);
        }
        *address = scope::apply(&device.source, request, |source, request| {
            // SAFETY: as above.
            unsafe { device.allocate_on(&source.pool, request, stream) }
        })?;
        Ok(())
    })
}

/// Frees a buffer without waiting for its streams; their queued work is safe. NULL is ignored.
/// A foreign or repeated free gives STOWAGE_STATUS_UNKNOWN_ADDRESS. After any other failure the
/// buffer is gone all the same.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_free(
    device: Option<&StowageDevice>,
    address: *mut c_void,
) -> StowageStatus {
    call(|| {
        let device = given(device, "device")?;
        match device.table.remove(address.addr() as u64) {
            Ok(buffer) => Ok(buffer.free()?),
            Err(error) => {
                device.refused_frees.fetch_add(1, Relaxed);
                Err(fail(StowageStatus::UnknownAddress, error))
            }
        }
    })
}

/// Declares that work on another stream than its own uses a buffer, so that the memory is not
/// reused until that stream has passed the free. It orders nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_use_on(
    device: Option<&StowageDevice>,
    address: *mut c_void,
    stream: *mut c_void,
) -> StowageStatus {
    call(|| {
        let (device, address) = (given(device, "device")?, address.addr() as u64);
        if address != 0 && !device.table.contains(address) {
            let message = format_args!("no live buffer of this device starts at {address:#x}");
            return Err(fail(StowageStatus::UnknownAddress, message));
        }
        // SAFETY: the caller's promise.
        match unsafe { device.streams.get(stream) }? {
            Some(stream) => Ok(device.table.use_on(address, &stream)?),
            None => Ok(()),
        }
    })
}

/// Call this before destroying a stream that the device has been given, after queueing its last
/// work. It does not wait. A stream that the device has not seen is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_retire_stream(
    device: Option<&StowageDevice>,
    stream: *mut c_void,
) -> StowageStatus {
    call(|| given(device, "device")?.streams.retire(stream))
}

/// Gives idle memory back until at most `target` bytes are held, or none is idle.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_trim(
    device: Option<&StowageDevice>,
    target: u64,
) -> StowageStatus {
    call(|| Ok(given(device, "device")?.pool.trim_to(target)?))
}
