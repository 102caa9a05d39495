//! Memory that is taken elsewhere, and who holds what.

use crate::StowageDevice;
use crate::handles::{create, destroy};
use crate::status::{Outcome, StowageStatus, call, given};
use std::ffi::{CString, c_char, c_void};
use std::mem::MaybeUninit;
use std::sync::Arc;
use stowage::{Charge, Device, Space};

/// Bytes that count against a limit although no pool holds them.
#[derive(Debug)]
pub struct StowageCharge {
    pub(crate) _charge: Charge,
    /// Keeps a Vulkan allocator from closing.
    pub(crate) _live: Option<Arc<()>>,
}

/// Is told the live bytes and buffers of one name, which lasts until it returns.
pub type StowageHolderVisitor = Option<
    unsafe extern "C" fn(context: *mut c_void, name: *const c_char, bytes: u64, buffers: u64),
>;

/// Counts memory that was taken elsewhere, such as a library's workspace, against the limit of a
/// device or budget. It trims if that makes room. On failure `*charge` is NULL.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_charge(
    device: Option<&StowageDevice>,
    bytes: u64,
    charge: Option<&mut MaybeUninit<*mut StowageCharge>>,
) -> StowageStatus {
    create(charge, "charge", || {
        let pool = &given(device, "device")?.pool;
        let _charge =
            (pool.budget()).map_or_else(|| pool.device().charge(bytes), |it| it.charge(bytes))?;
        Ok(StowageCharge {
            _charge,
            _live: None,
        })
    })
}

/// Ends a charge. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_charge_release(charge: *mut StowageCharge) -> StowageStatus {
    // SAFETY: the caller's promise.
    unsafe { destroy(charge) }
}

/// Calls `visit` for each name that has live buffers on the device, in any budget, largest first.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_holders(
    device: Option<&StowageDevice>,
    visit: StowageHolderVisitor,
    context: *mut c_void,
) -> StowageStatus {
    // SAFETY: the caller's promise.
    call(|| unsafe { visit_holders(given(device, "device")?.pool.device(), visit, context) })
}

/// # Safety
/// `visit` takes that context.
pub(crate) unsafe fn visit_holders(
    device: &Device,
    visit: StowageHolderVisitor,
    context: *mut c_void,
) -> Outcome {
    let visit = given(visit, "visit")?;
    for holder in device.holders(Space::Device) {
        let name = CString::new(holder.name.replace('\0', " ")).unwrap_or_default();
        // SAFETY: the caller's promise.
        unsafe { visit(context, name.as_ptr(), holder.bytes, holder.buffers) };
    }
    Ok(())
}
