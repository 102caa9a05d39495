//! Memory set aside for one request.

use crate::handles::{create, destroy};
use crate::status::{StowageStatus, call, given};
use crate::{StowageDevice, StowageRequest};
use std::ffi::c_void;
use std::mem::MaybeUninit;
use stowage::Admission;
use stowage_core::internal::Mutex;

/// Memory that only one request's allocations draw on.
#[derive(Debug)]
pub struct StowageAdmission(Mutex<Admission>);

/// Sets `request->size` bytes aside, for buffers of `request->stream`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_admit(
    device: Option<&StowageDevice>,
    request: *const StowageRequest,
    admission: Option<&mut MaybeUninit<*mut StowageAdmission>>,
) -> StowageStatus {
    create(admission, "admission", || {
        let device = given(device, "device")?;
        // SAFETY: the caller's promise.
        let admitted =
            unsafe { device.with_request(request, |request| device.pool.admit(request)) };
        Ok(StowageAdmission(Mutex::new(admitted?)))
    })
}

/// Allocates from an admission of `device`, for stowage_free to free. It cannot fail for lack of
/// room while the sizes, each rounded up to the device's alignment, add up to what was admitted.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_admission_allocate(
    device: Option<&StowageDevice>,
    admission: Option<&StowageAdmission>,
    size: usize,
    address: Option<&mut MaybeUninit<*mut c_void>>,
) -> StowageStatus {
    call(|| {
        let address = given(address, "address")?.write(std::ptr::null_mut());
        let (device, admission) = (given(device, "device")?, given(admission, "admission")?);
        let buffer = admission.0.lock()?.allocate(size as u64)?;
        *address = std::ptr::with_exposed_provenance_mut(device.table.insert(buffer)? as usize);
        Ok(())
    })
}

/// Ends an admission. Its memory goes back with the last of its buffers. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_admission_destroy(
    admission: *mut StowageAdmission,
) -> StowageStatus {
    // SAFETY: the caller's promise.
    unsafe { destroy(admission) }
}
