//! Memory for captured graphs.

use crate::handles::{create, destroy};
use crate::status::{StowageStatus, call, given, invalid};
use crate::{StowageDevice, scope};
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::Arc;
use stowage::{Policy, Pool, Reservation};

/// Keeps a graph's pool for as long as the graph may run.
#[derive(Debug)]
pub struct StowageGraphPool(Reservation);

/// Sends this device's allocations on `stream` to a graph's pool: that of `shared`, or a new one if
/// that is NULL. Call it before the driver's capture begins. Graphs that share a pool must never
/// run at once, and allocate what must survive another's run with STOWAGE_LONG_LIVED.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_graph_pool_begin(
    device: Option<&StowageDevice>,
    stream: *mut c_void,
    shared: Option<&StowageGraphPool>,
) -> StowageStatus {
    call(|| {
        let (device, handle) = (given(device, "device")?, stream.addr());
        // The null and legacy streams, which CUDA cannot capture.
        if handle <= 1 || device.captures.get(handle).is_some() {
            return Err(invalid(
                "a graph's pool needs a created stream that has none open",
            ));
        }
        // SAFETY: the caller's promise.
        let stream = unsafe { device.streams.get_or_default(stream) }?;
        let capture = match (shared, scope::source(&device.source).pool.budget()) {
            (Some(shared), _) => shared.0.reopen(&stream),
            (None, None) => Policy::AUTO.capture(&stream),
            (None, Some(budget)) => Pool::builder(budget.device())
                .within(&budget)
                .capture(Policy::AUTO, &stream),
        };
        device.captures.insert(handle, Arc::new(capture?));
        Ok(())
    })
}

/// Ends what stowage_graph_pool_begin began. Call it after the driver's capture ends.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_graph_pool_end(
    device: Option<&StowageDevice>,
    stream: *mut c_void,
    pool: Option<&mut MaybeUninit<*mut StowageGraphPool>>,
) -> StowageStatus {
    create(pool, "pool", || {
        let (captures, handle) = (&given(device, "device")?.captures, stream.addr());
        let capture = captures
            .remove(handle)
            .ok_or_else(|| invalid("the stream has no graph's pool open"))?;
        let capture = Arc::try_unwrap(capture).map_err(|capture| {
            captures.insert(handle, capture);
            invalid("another thread is still allocating on the stream")
        })?;
        Ok(StowageGraphPool(capture.finish()))
    })
}

/// Call this once a graph will not be launched again. The memory goes back after the last of the
/// pool's handles and buffers, when the work queued by then has finished. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_graph_pool_release(pool: *mut StowageGraphPool) -> StowageStatus {
    // SAFETY: the caller's promise.
    unsafe { destroy(pool) }
}
