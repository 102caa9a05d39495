//! The structures of cuda.h that the driver's calls take.

use cudarc::driver::sys::CUdeviceptr;
use std::ffi::{c_int, c_uint};

const ALLOCATION_TYPE_PINNED: c_uint = 1;
const LOCATION_TYPE_DEVICE: c_uint = 1;
pub(crate) const HANDLE_TYPE_FILE_DESCRIPTOR: c_uint = 1;

/// `CUmemLocation`. cudarc's fields differ from one CUDA version to the next; the layout does not.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub(crate) struct Location {
    pub kind: c_uint,
    pub ordinal: c_int,
}

/// `CUmemAllocationProp`.
#[repr(C)]
#[derive(Debug, Clone, Copy)]
pub(crate) struct AllocationProp {
    pub kind: c_uint,
    pub handle_types: c_uint,
    pub location: Location,
    pub win32_metadata: usize,
    pub compression: u8,
    pub is_rdma_capable: u8,
    pub other_flags: [u8; 6],
}

/// `CUipcMemHandle`.
#[repr(C)]
pub(crate) struct IpcHandle(pub [u8; 64]);

/// `CUmemAccessDesc`.
#[repr(C)]
pub(crate) struct AccessDesc {
    pub location: Location,
    pub flags: c_uint,
}

const _: () = {
    use cudarc::driver::sys::{CUmemAccessDesc, CUmemAllocationProp};
    use std::mem::offset_of;
    assert!(size_of::<AllocationProp>() == size_of::<CUmemAllocationProp>());
    assert!(offset_of!(AllocationProp, location) == offset_of!(CUmemAllocationProp, location));
    assert!(
        offset_of!(AllocationProp, is_rdma_capable)
            == offset_of!(CUmemAllocationProp, allocFlags.gpuDirectRDMACapable)
    );
    assert!(size_of::<AccessDesc>() == size_of::<CUmemAccessDesc>());
    assert!(offset_of!(AccessDesc, flags) == offset_of!(CUmemAccessDesc, flags));
};

pub(crate) fn location(ordinal: u32) -> Location {
    Location {
        kind: LOCATION_TYPE_DEVICE,
        ordinal: ordinal as c_int,
    }
}

pub(crate) fn device_memory(ordinal: u32) -> AllocationProp {
    AllocationProp {
        kind: ALLOCATION_TYPE_PINNED,
        handle_types: 0,
        location: location(ordinal),
        win32_metadata: 0,
        compression: 0,
        is_rdma_capable: 0,
        other_flags: [0; 6],
    }
}

/// `CUDA_RESOURCE_DESC`, with the `pitch2D` member of its union.
#[repr(C)]
#[derive(Default)]
pub(crate) struct ResourceDesc {
    pub kind: c_uint,
    pub address: CUdeviceptr,
    pub format: c_uint,
    pub channels: c_uint,
    pub width: usize,
    pub height: usize,
    pub pitch: usize,
    pub rest_of_union: [u64; 11],
    pub flags: c_uint,
}

/// `CUDA_TEXTURE_DESC`. Zeros ask for the nearest texel, at coordinates that are not normalised.
#[repr(C)]
#[derive(Default)]
pub(crate) struct TextureDesc {
    pub address_modes: [c_uint; 3],
    pub rest: [c_uint; 23],
}

/// Either half of `CUDA_MEMCPY2D`.
#[repr(C)]
#[derive(Default)]
pub(crate) struct End {
    pub origin: [usize; 2],
    pub memory_type: c_uint,
    pub host: usize,
    pub device: CUdeviceptr,
    pub array: usize,
    pub pitch: usize,
}

/// `CUDA_MEMCPY2D`.
#[repr(C)]
pub(crate) struct Copy2d {
    pub from: End,
    pub to: End,
    pub row_bytes: usize,
    pub height: usize,
}

#[cfg(test)]
mod tests {
    use super::*;
    use cudarc::driver::sys::{CUDA_MEMCPY2D, CUDA_RESOURCE_DESC, CUDA_TEXTURE_DESC};
    use std::mem::offset_of;

    #[test]
    fn the_structures_match_the_generated_bindings() {
        assert_eq!(size_of::<TextureDesc>(), size_of::<CUDA_TEXTURE_DESC>());
        assert_eq!(size_of::<ResourceDesc>(), size_of::<CUDA_RESOURCE_DESC>());
        assert_eq!(size_of::<Copy2d>(), size_of::<CUDA_MEMCPY2D>());
        let ours = [
            offset_of!(ResourceDesc, address),
            offset_of!(ResourceDesc, pitch),
            offset_of!(Copy2d, from.host),
            offset_of!(Copy2d, to.device),
            offset_of!(Copy2d, row_bytes),
        ];
        let theirs = [
            offset_of!(CUDA_RESOURCE_DESC, res.pitch2D.devPtr),
            offset_of!(CUDA_RESOURCE_DESC, res.pitch2D.pitchInBytes),
            offset_of!(CUDA_MEMCPY2D, srcHost),
            offset_of!(CUDA_MEMCPY2D, dstDevice),
            offset_of!(CUDA_MEMCPY2D, WidthInBytes),
        ];
        assert_eq!(ours, theirs);
    }
}
