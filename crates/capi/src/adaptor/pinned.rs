//! Pinned memory, for an engine that itself waits for the copies which use it.

use super::buffers::StowageAdaptorBuffer;
use crate::StowageDevice;
use crate::status::{Outcome, StowageStatus, call};
use std::ffi::c_void;
use std::mem::MaybeUninit;
use stowage::{Buffer, Pool, Request, Space};

/// Direct input from files needs whole pages, which the driver's own allocations start on.
const PAGE: u64 = 4096;

fn pool_of(device: &StowageDevice) -> Outcome<&Pool> {
    let ordinal = device.pool.device().info().ordinal;
    Ok(device.platform.pool_of(ordinal, Space::Pinned)?)
}

/// The host may write the buffer at once. So call stowage_adaptor_free only when no work uses it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_adaptor_pinned_allocate(
    device: &StowageDevice,
    size: usize,
    buffer: *mut StowageAdaptorBuffer,
    address: &mut MaybeUninit<*mut c_void>,
) -> StowageStatus {
    call(|| {
        let (size, alignment) = (size as u64, if size as u64 >= PAGE { PAGE } else { 1 });
        let request = Request::new(size)
            .alignment(alignment)
            .wait_for_threads(false);
        let made = pool_of(device)?.allocate(request)?;
        address.write(
            (made.host_address()).map_or(std::ptr::null_mut(), |start| start.as_ptr().cast()),
        );
        // SAFETY: the caller's promise, and the room is large and aligned enough.
        unsafe { buffer.cast::<Buffer>().write(made) };
        Ok(())
    })
}

/// What those buffers hold from the driver, with the idle memory between them.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_adaptor_pinned_held_bytes(device: &StowageDevice) -> u64 {
    pool_of(device).map_or(0, Pool::held_bytes)
}

/// Gives that idle memory back.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_adaptor_pinned_trim(device: &StowageDevice) -> StowageStatus {
    call(|| Ok(pool_of(device)?.trim()?))
}
