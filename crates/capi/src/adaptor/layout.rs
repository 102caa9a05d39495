//! Where a device's memory lies.

use crate::StowageDevice;
use crate::status::{StowageStatus, call};
use std::ffi::c_void;
use stowage::SpanState;
use stowage::cuda::MemoryChange;

/// A range that a pool holds.
#[repr(C)]
pub struct StowageAdaptorSpan {
    pub address: u64,
    pub size: u64,
    /// The start of the driver's allocation, or of the reserved addresses, that it lies in.
    pub region: u64,
    pub is_live: bool,
    /// Its memory is mapped page by page.
    pub is_mapped: bool,
}

/// Calls `visit` for each range of the device and its budgets, except segments. Those of one region
/// come together, and in order.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_adaptor_spans(
    device: &StowageDevice,
    visit: unsafe extern "C" fn(*mut c_void, StowageAdaptorSpan),
    context: *mut c_void,
) -> StowageStatus {
    call(|| {
        for source in device.family.sources() {
            for span in source.pool.spans() {
                let Some(address) = span.address else {
                    continue;
                };
                let span = StowageAdaptorSpan {
                    address,
                    size: span.size,
                    region: address - span.offset,
                    is_live: span.state == SpanState::Live,
                    is_mapped: span.is_mapped,
                };
                // SAFETY: the caller asked for this call.
                unsafe { visit(context, span) };
            }
        }
        Ok(())
    })
}

/// A range of a CUDA device that has just got memory, or is about to lose it.
#[repr(C)]
pub struct StowageAdaptorChange {
    pub address: u64,
    pub size: u64,
    pub ordinal: u32,
    pub is_new: bool,
    /// It is a mapped piece, and not an allocation of the driver.
    pub is_mapped: bool,
}

/// Calls `observer` for each later change, on any thread. It must not call the library.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_adaptor_observe(
    device: &StowageDevice,
    observer: unsafe extern "C" fn(StowageAdaptorChange),
) -> StowageStatus {
    let ordinal = device.pool.device().info().ordinal;
    let tell = move |change, address, size| {
        let change = StowageAdaptorChange {
            address,
            size,
            ordinal,
            is_new: matches!(change, MemoryChange::Allocated | MemoryChange::Mapped),
            is_mapped: matches!(change, MemoryChange::Mapped | MemoryChange::Unmapping),
        };
        // SAFETY: the caller asked for this call.
        unsafe { observer(change) };
    };
    call(|| Ok(device.streams.cuda()?.observe_memory(tell)?))
}
