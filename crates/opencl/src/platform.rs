//! Finding devices and asking about them.

use crate::error::failed;
use opencl3::device::*;
use opencl3::error_codes::DLOPEN_RUNTIME_LOAD_FAILED;
use opencl3::platform::platform::get_platform_ids;
use opencl3::types::cl_device_id;
use std::sync::{Mutex, PoisonError};
use stowage_core::{DeviceInfo, Error, ErrorKind, Result};

const CL_PLATFORM_NOT_FOUND_KHR: i32 = -1001;

/// The devices of every platform, in the loader's order. There is at least one.
pub(crate) fn devices() -> Result<Vec<cl_device_id>> {
    // A driver starts up in these calls, and not all can do so on two threads at once.
    static STARTING: Mutex<()> = Mutex::new(());
    let _alone = STARTING.lock().unwrap_or_else(PoisonError::into_inner);

    let platforms = get_platform_ids().map_err(|status| match status {
        DLOPEN_RUNTIME_LOAD_FAILED => unavailable("the OpenCL library could not be loaded"),
        CL_PLATFORM_NOT_FOUND_KHR => unavailable("no OpenCL driver is installed"),
        _ => unavailable(&failed("clGetPlatformIDs")(status).to_string()),
    })?;
    // One broken driver does not hide the others' devices.
    let devices: Vec<_> = platforms
        .into_iter()
        .flat_map(|platform| get_device_ids(platform, CL_DEVICE_TYPE_ALL).unwrap_or_default())
        .collect();
    if devices.is_empty() {
        return Err(unavailable("no OpenCL driver has a device"));
    }
    Ok(devices)
}

/// Tells the layer of `stowage run` not to count this process's memory again, by asking a question
/// that no driver knows.
pub(crate) fn turn_layer_off(device: cl_device_id) {
    _ = get_device_data(device, u32::from_be_bytes(*b"STOW"));
}

/// Whether a device has OpenCL 1.2, and is more than a program on the host's processor.
pub(crate) fn is_gpu(device: cl_device_id) -> bool {
    let kind = get_device_info(device, CL_DEVICE_TYPE);
    kind.is_ok_and(|kind| kind.to_ulong() & CL_DEVICE_TYPE_CPU == 0) && describe(device, 0).is_ok()
}

pub(crate) fn describe(device: cl_device_id, ordinal: u32) -> Result<DeviceInfo> {
    let ask = |name| get_device_info(device, name).map_err(failed("clGetDeviceInfo"));
    let name = String::from(ask(CL_DEVICE_NAME)?);
    let version = String::from(ask(CL_DEVICE_VERSION)?);
    if version.starts_with("OpenCL 1.0") || version.starts_with("OpenCL 1.1") {
        return Err(unavailable(&format!(
            "{name} has {version}, and OpenCL 1.2 is needed"
        )));
    }
    let total = ask(CL_DEVICE_GLOBAL_MEM_SIZE)?.to_ulong();
    let mut info = DeviceInfo::new("opencl", ordinal, name.trim(), total);
    // Only with `cl_khr_device_uuid`.
    let uuid = ask(CL_DEVICE_UUID_KHR).ok().map(<[u8; 16]>::from);
    info.uuid = uuid.filter(|&uuid| uuid != [0; 16]);
    info.survives_fork = false;
    info.largest_allocation = ask(CL_DEVICE_MAX_MEM_ALLOC_SIZE)?
        .to_ulong()
        .min(isize::MAX as u64);
    let sub_buffer_alignment_bits = ask(CL_DEVICE_MEM_BASE_ADDR_ALIGN)?.to_uint();
    info.alignment = info.alignment.max(u64::from(sub_buffer_alignment_bits / 8));
    info.region_alignment = 1 << 30;
    Ok(info)
}

/// What a device says of its images.
#[derive(Debug, Default)]
pub(crate) struct ImageLimits {
    /// Zero without images.
    pub max_extent: [u64; 2],
    /// In texels, of the pitch and of the start of an image over a buffer.
    pub alignments: Option<[u64; 2]>,
}

impl ImageLimits {
    pub fn of(device: cl_device_id) -> Result<Self> {
        let ask = |name| get_device_info(device, name).map_err(failed("clGetDeviceInfo"));
        if ask(CL_DEVICE_IMAGE_SUPPORT)?.to_uint() == 0 {
            return Ok(Self::default());
        }
        let side = |name| ask(name).map(|answer| answer.to_size() as u64);
        // Without images over buffers, a driver answers zero or does not know the question.
        let texels = |name| ask(name).map_or(0, |answer| u64::from(answer.to_uint()));
        let pitch = texels(CL_DEVICE_IMAGE_PITCH_ALIGNMENT);
        let start = texels(CL_DEVICE_IMAGE_BASE_ADDRESS_ALIGNMENT).max(1);
        Ok(Self {
            max_extent: [
                side(CL_DEVICE_IMAGE2D_MAX_WIDTH)?,
                side(CL_DEVICE_IMAGE2D_MAX_HEIGHT)?,
            ],
            alignments: (pitch != 0).then_some([pitch, start]),
        })
    }
}

fn unavailable(reason: &str) -> Error {
    Error::new(ErrorKind::Unavailable, reason)
}
