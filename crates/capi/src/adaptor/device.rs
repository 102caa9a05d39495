//! What concerns a whole device, with all its budgets.

use super::buffers::StowageAdaptorStream;
use crate::StowageDevice;
use crate::device::shared;
use crate::handles::{create, destroy};
use crate::status::{StowageStatus, call, fail, given, take_last_report};
use std::mem::MaybeUninit;
use stowage::cuda::Cuda;
use stowage::{CaptureGuard, ErrorKind, Space};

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

/// Call it before a graph's capture begins. The device then gives nothing back to the driver, and
/// asks nothing of `stream`. That is NULL for a stream which the device does not know.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_adaptor_capture_begin(
    device: &StowageDevice,
    stream: Option<&StowageAdaptorStream>,
    capture: Option<&mut MaybeUninit<*mut StowageAdaptorCapture>>,
) -> StowageStatus {
    create(capture, "capture", || {
        // Idle memory cannot reach the graph later. Only pages can go without stalling the device.
        // An unknown stream's capture may have begun already, and a trim would void it.
        for source in device.family.sources() {
            if stream.is_some() && source.pool.name() == "paged" {
                source.pool.trim_without_waiting()?;
            }
        }
        let stream = match stream {
            Some(stream) => stream.0.clone(),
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

/// Lets the device `peer` use this one's mapped memory, if there can be any.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_adaptor_open_to_peer(device: &StowageDevice, peer: u32) -> StowageStatus {
    call(|| match device.pool.device().info().paging {
        Some(_) => Ok(device.streams.cuda()?.open_to_peer(peer)?),
        None => Ok(()),
    })
}

/// The same for every device that has direct access to this one.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_adaptor_open_to_peers(device: &StowageDevice) -> StowageStatus {
    call(|| {
        let cuda = device.streams.cuda()?;
        for peer in 0..Cuda::count()? {
            match cuda.open_to_peer(peer) {
                Err(error) if error.kind() == ErrorKind::Unsupported => {}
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
