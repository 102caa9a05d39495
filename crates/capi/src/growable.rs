//! Buffers that grow in place.

use crate::handles::{create, destroy};
use crate::status::{Outcome, StowageStatus, call, given};
use crate::streams::Streams;
use crate::{StowageDevice, StowageRequest};
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;
use stowage::Growable;
use stowage_core::internal::Mutex;

/// A buffer that grows and shrinks at a fixed address. Only its present size and its backed ranges
/// may be touched.
#[derive(Debug)]
pub struct StowageGrowable {
    buffer: Mutex<Growable>,
    address: u64,
    streams: Arc<Streams>,
}

impl StowageGrowable {
    fn new(buffer: Growable, streams: &Arc<Streams>) -> Self {
        Self {
            address: buffer.device_address().unwrap_or(0),
            buffer: Mutex::new(buffer),
            streams: streams.clone(),
        }
    }
}

fn change(
    growable: Option<&StowageGrowable>,
    change: impl FnOnce(&mut Growable) -> Outcome,
) -> StowageStatus {
    call(|| change(&mut *given(growable, "growable")?.buffer.lock()?))
}

/// Reserves addresses for a buffer of no bytes, which can grow to `request->size`. With
/// STOWAGE_ZEROED, the bytes that it gains are zeroed on its stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_growable_create(
    device: Option<&StowageDevice>,
    request: *const StowageRequest,
    growable: Option<&mut MaybeUninit<*mut StowageGrowable>>,
) -> StowageStatus {
    create(growable, "growable", || {
        let device = given(device, "device")?;
        // SAFETY: the caller's promise.
        let buffer =
            unsafe { device.with_request(request, |request| device.pool.growable(request)) }?;
        Ok(StowageGrowable::new(buffer, &device.streams))
    })
}

/// The buffer's address, which never changes, or NULL if `growable` is.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_growable_address(growable: Option<&StowageGrowable>) -> *mut c_void {
    std::ptr::with_exposed_provenance_mut(growable.map_or(0, |growable| growable.address as usize))
}

/// Grows or shrinks the buffer. Work that is already queued may still use the old size.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_growable_resize(
    growable: Option<&StowageGrowable>,
    size: usize,
) -> StowageStatus {
    change(growable, |buffer| Ok(buffer.resize(size as u64)?))
}

/// Backs the first `size` bytes now and keeps them so, so that no growth up to there can fail.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_growable_admit(
    growable: Option<&StowageGrowable>,
    size: usize,
) -> StowageStatus {
    change(growable, |buffer| Ok(buffer.admit(size as u64)?))
}

/// Puts memory behind `size` bytes at any `offset` within the capacity, until they are released.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_growable_back(
    growable: Option<&StowageGrowable>,
    offset: usize,
    size: usize,
) -> StowageStatus {
    change(growable, |buffer| Ok(buffer.back(range(offset, size))?))
}

/// Undoes stowage_growable_back for any range. Work that is already queued may still use it.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_growable_release(
    growable: Option<&StowageGrowable>,
    offset: usize,
    size: usize,
) -> StowageStatus {
    change(growable, |buffer| Ok(buffer.release(range(offset, size))?))
}

fn range(offset: usize, size: usize) -> Range<u64> {
    offset as u64..offset.saturating_add(size) as u64
}

/// Has another thread back the first `size` bytes, if there is room. It does not wait.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_growable_prepare(
    growable: Option<&StowageGrowable>,
    size: usize,
) -> StowageStatus {
    change(growable, |buffer| {
        buffer.prepare(size as u64);
        Ok(())
    })
}

/// Makes a buffer for `stream` that shares the first `size` bytes of `growable`. Nothing may write
/// those bytes from now on, in either buffer. On the host, and in a budget that can sleep, it copies them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_growable_fork(
    growable: Option<&StowageGrowable>,
    size: usize,
    stream: *mut c_void,
    fork: Option<&mut MaybeUninit<*mut StowageGrowable>>,
) -> StowageStatus {
    create(fork, "fork", || {
        let StowageGrowable {
            buffer, streams, ..
        } = given(growable, "growable")?;
        // SAFETY: the caller's promise.
        let stream = unsafe { streams.get_or_default(stream) }?;
        Ok(StowageGrowable::new(
            buffer.lock()?.fork(&stream, size as u64)?,
            streams,
        ))
    })
}

/// As stowage_use_on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_growable_use_on(
    growable: Option<&StowageGrowable>,
    stream: *mut c_void,
) -> StowageStatus {
    call(|| {
        let StowageGrowable {
            buffer, streams, ..
        } = given(growable, "growable")?;
        // SAFETY: the caller's promise.
        let stream = unsafe { streams.get_or_default(stream) }?;
        Ok(buffer.lock()?.use_on(&stream)?)
    })
}

/// Frees the buffer without waiting for its streams; their queued work is safe. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_growable_destroy(growable: *mut StowageGrowable) -> StowageStatus {
    // SAFETY: the caller's promise.
    unsafe { destroy(growable) }
}
