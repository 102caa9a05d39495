//! What concerns a whole device, with all its budgets.

use super::buffers::StowageAdaptorStream;
use crate::StowageDevice;
use crate::device::shared;
use crate::handles::{create, destroy};
use crate::status::{StowageStatus, call, fail, given, take_last_report, text};
use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::Relaxed;
use stowage::cuda::Cuda;
use stowage::{CaptureGuard, DeviceInfo, ErrorKind, Platform, Policy, Space};

/// PyTorch's device index is a signed byte.
const MOST_GPUS: u32 = 128;

/// A graph's capture that is under way.
#[derive(Debug)]
pub struct StowageAdaptorCapture {
    _guard: CaptureGuard,
}

/// Call it before an engine's first request to a CUDA device. Freed memory then changes stream, or
/// goes back to the driver, only when all work that the device had at the free has finished. No
/// stream need be retired.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_adaptor_track_all_work(device: &StowageDevice) -> StowageStatus {
    call(|| Ok(Cuda::track_all_work(device.pool.device())?))
}

/// Call it before a graph's capture begins. It makes room for the graph: paged pools are trimmed, and
/// offloaded weights give way. The device then gives nothing back to the driver, and asks nothing of
/// `stream`. That is NULL for a stream which the device does not know, and then no room is made.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_adaptor_capture_begin(
    device: &StowageDevice,
    stream: Option<&StowageAdaptorStream>,
    capture: Option<&mut MaybeUninit<*mut StowageAdaptorCapture>>,
) -> StowageStatus {
    create(capture, "capture", || {
        let stream = match stream {
            Some(stream) => {
                // Idle memory cannot reach the graph later. Only pages go without stalling the device.
                for source in device.family.sources().iter().filter(|it| it.is_paged()) {
                    source.pool.trim_without_waiting()?;
                }
                device.pool.device().offload_for_capture();
                stream.0.clone()
            }
            // Its capture may have begun already, and a trim would void it.
            None => device.pool.device().default_stream()?,
        };
        Ok(StowageAdaptorCapture {
            _guard: stream.guard_capture()?,
        })
    })
}

/// Call it after the capture has ended.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_adaptor_capture_end(
    capture: *mut StowageAdaptorCapture,
) -> StowageStatus {
    // SAFETY: the caller's promise.
    unsafe { destroy(capture) }
}

/// Calls stowage_open_to_peer for every device that has direct access to this one. If one has not,
/// stowage_allocate_with then gives unmapped memory, which alone a plain copy can take there.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_adaptor_open_to_peers(device: &StowageDevice) -> StowageStatus {
    call(|| {
        let cuda = device.streams.cuda()?;
        for peer in 0..Cuda::count()? {
            match cuda.open_to_peer(peer) {
                Err(error) if error.kind() == ErrorKind::Unsupported => {
                    device.family.needs_unmapped.store(true, Relaxed)
                }
                opened => opened?,
            }
        }
        Ok(())
    })
}

/// Waits for all work on a CUDA device, even on streams that it does not know.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_adaptor_synchronize(device: Option<&StowageDevice>) -> StowageStatus {
    call(|| Ok(given(device, "device")?.streams.cuda()?.synchronize()?))
}

/// Gives back all idle memory of the device and its budgets.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_adaptor_trim(device: &StowageDevice) -> StowageStatus {
    call(|| Ok(device.pool.device().trim()?))
}

/// Says whether these settings give any CUDA device a pool that maps pages. Asking does not start
/// the driver.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_adaptor_may_map(settings: *const c_char) -> bool {
    let mut may_map = false;
    call(|| {
        // SAFETY: the caller's promise.
        let settings = given(unsafe { text(settings, "settings") }?, "settings")?;
        let builder = Platform::builder().settings(settings);
        for ordinal in 0..MOST_GPUS {
            let policy = builder.policy_for(&DeviceInfo::new("cuda", ordinal, "", 0))?;
            may_map |= matches!(policy, Policy::AUTO | Policy::PAGED);
        }
        Ok(())
    });
    may_map
}

/// Says whether the device's pool maps pages.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_adaptor_is_paged(device: &StowageDevice) -> bool {
    device.source.is_paged()
}

/// Says whether stowage_open_shared has opened a CUDA device. Asking does not start the driver.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_adaptor_is_open(ordinal: u32) -> bool {
    let is_it = |device: &&StowageDevice| device.pool.device().info().ordinal == ordinal;
    shared()
        .iter()
        .any(|device| device.streams.exist() && is_it(device))
}

/// What the device and its budgets hold.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_adaptor_held_bytes(device: &StowageDevice) -> u64 {
    device.pool.device().usage(Space::Device).held_bytes
}

/// Corrects this thread's last out-of-memory error, for the bytes that are idle inside segments.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_adaptor_report_private_idle(bytes: u64) {
    call(|| match take_last_report() {
        Some(report) => Err(fail(
            StowageStatus::OutOfMemory,
            report.with_private_idle(bytes),
        )),
        None => Ok(()),
    });
}
