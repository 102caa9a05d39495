//! What a device says of its pages and textures.

use crate::driver::Driver;
use crate::error::call;
use crate::structures::{AllocationProp, HANDLE_TYPE_FILE_DESCRIPTOR, device_memory};
use std::ffi::c_uint;
use stowage_core::{Paging, Result};

const GRANULARITY_MINIMUM: c_uint = 0;
const CONCURRENT_MANAGED_ACCESS: c_uint = 89;
const FILE_DESCRIPTORS_SUPPORTED: c_uint = 103;
const RDMA_WITH_VIRTUAL_MEMORY_SUPPORTED: c_uint = 110;

/// Whether mapping may fail with memory to spare, as it does on Windows, WSL and Jetson. Their drivers
/// are the ones that lack concurrent access to managed memory.
pub(crate) fn is_mapping_unreliable(has: impl Fn(c_uint) -> Result<bool>) -> Result<bool> {
    Ok(!has(CONCURRENT_MANAGED_ACCESS)?)
}

/// How a device's pieces are made, given which attributes it `has`.
pub(crate) fn pieces(
    ordinal: u32,
    is_unreliable: bool,
    has: impl Fn(c_uint) -> Result<bool>,
) -> AllocationProp {
    let mut pieces = device_memory(ordinal);
    // WSL's drivers may claim RDMA, and then refuse access to every piece that asks for it. Pieces
    // that can be shared are reported to use up the process's descriptors there.
    if is_unreliable {
        return pieces;
    }
    // An old driver does not know every attribute.
    let has = |attribute| has(attribute).unwrap_or(false);
    if cfg!(target_os = "linux") && has(FILE_DESCRIPTORS_SUPPORTED) {
        pieces.handle_types = HANDLE_TYPE_FILE_DESCRIPTOR;
    }
    pieces.is_rdma_capable = has(RDMA_WITH_VIRTUAL_MEMORY_SUPPORTED).into();
    pieces
}

/// The device's pages. A driver that cannot say leaves the device usable without them.
pub(crate) fn paging(driver: &Driver, pieces: &AllocationProp) -> Option<Paging> {
    let (calls, mut size) = (driver.pages.as_ref()?, 0);
    // SAFETY: the pointers are to locals.
    unsafe {
        call!(
            calls,
            cuMemGetAllocationGranularity(&mut size, pieces, GRANULARITY_MINIMUM)
        )
    }
    .ok()?;
    let mut paging = Paging::new(size as u64);
    paging.aliasing = true;
    size.is_power_of_two().then_some(paging)
}

/// What a device says of textures over pitched memory.
#[derive(Debug, Clone, Copy)]
pub(crate) struct TextureLimits {
    pub max_extent: [u64; 2],
    pub max_pitch: u64,
    pub pitch_alignment: u64,
    pub alignment: u64,
}

impl TextureLimits {
    pub fn of(attribute: impl Fn(c_uint) -> Result<u64>) -> Result<Self> {
        const TEXTURE_ALIGNMENT: c_uint = 14;
        const TEXTURE_PITCH_ALIGNMENT: c_uint = 51;
        const MAXIMUM_LINEAR_WIDTH: c_uint = 70;
        const MAXIMUM_LINEAR_HEIGHT: c_uint = 71;
        const MAXIMUM_LINEAR_PITCH: c_uint = 72;
        Ok(Self {
            max_extent: [
                attribute(MAXIMUM_LINEAR_WIDTH)?,
                attribute(MAXIMUM_LINEAR_HEIGHT)?,
            ],
            max_pitch: attribute(MAXIMUM_LINEAR_PITCH)?,
            pitch_alignment: attribute(TEXTURE_PITCH_ALIGNMENT)?,
            alignment: attribute(TEXTURE_ALIGNMENT)?,
        })
    }
}
