//! Texture objects over pitched memory. The structures are those of cuda.h.

use crate::context::Context;
use crate::driver::call;
use crate::error::log;
use crate::{Cuda, CudaMemory, CudaStream};
use cudarc::driver::sys::CUdeviceptr;
use std::ffi::c_uint;
use std::ptr::null;
use std::sync::Arc;
use stowage_core::{
    Error, ErrorKind, ImageDesc, ImageLayout, ImageObject, Result, TexelFormat, Textures,
};

const RESOURCE_TYPE_PITCH2D: c_uint = 3;
const FORMAT_HALF: c_uint = 0x10;
const FORMAT_FLOAT: c_uint = 0x20;
const ADDRESS_MODE_CLAMP: c_uint = 1;
const MEMORY_TYPE_HOST: c_uint = 1;
const MEMORY_TYPE_DEVICE: c_uint = 2;

/// What a device says of textures over pitched memory.
#[derive(Debug, Clone, Copy)]
pub(crate) struct TextureLimits {
    max_extent: [u64; 2],
    max_pitch: u64,
    pitch_alignment: u64,
    alignment: u64,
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

/// `CUDA_RESOURCE_DESC`, with the `pitch2D` member of its union.
#[repr(C)]
#[derive(Default)]
pub(crate) struct ResourceDesc {
    kind: c_uint,
    address: CUdeviceptr,
    format: c_uint,
    channels: c_uint,
    width: usize,
    height: usize,
    pitch: usize,
    rest_of_union: [u64; 11],
    flags: c_uint,
}

/// `CUDA_TEXTURE_DESC`. Zeros ask for the nearest texel, at coordinates that are not normalised.
#[repr(C)]
#[derive(Default)]
pub(crate) struct TextureDesc {
    address_modes: [c_uint; 3],
    rest: [c_uint; 23],
}

/// Either half of `CUDA_MEMCPY2D`.
#[repr(C)]
#[derive(Default)]
struct End {
    origin: [usize; 2],
    memory_type: c_uint,
    host: usize,
    device: CUdeviceptr,
    array: usize,
    pitch: usize,
}

/// `CUDA_MEMCPY2D`.
#[repr(C)]
pub(crate) struct Copy2d {
    from: End,
    to: End,
    row_bytes: usize,
    height: usize,
}

struct Texture {
    raw: u64,
    address: CUdeviceptr,
    pitch: usize,
    context: Arc<Context>,
}

impl Drop for Texture {
    fn drop(&mut self) {
        log(self.context.run(|calls| {
            // SAFETY: it is ours, and is dropped only when no work uses it.
            unsafe { call!(calls, cuTexObjectDestroy(self.raw)) }
        }));
    }
}

impl End {
    fn texture(image: &ImageObject) -> Result<Self> {
        image.state::<Texture>().map(|texture| Self {
            memory_type: MEMORY_TYPE_DEVICE,
            device: texture.address,
            pitch: texture.pitch,
            ..Self::default()
        })
    }

    fn host(start: *const u8, desc: ImageDesc) -> Self {
        Self {
            memory_type: MEMORY_TYPE_HOST,
            host: start.expose_provenance(),
            pitch: desc.row_bytes() as usize,
            ..Self::default()
        }
    }
}

/// # Safety
/// Both ends hold the image, and are free of races.
unsafe fn copy_and_wait(stream: &CudaStream, to: End, from: End, desc: ImageDesc) -> Result<()> {
    let copy = Copy2d {
        from,
        to,
        row_bytes: desc.row_bytes() as usize,
        height: desc.height as usize,
    };
    // SAFETY: the caller's promise.
    stream.context.run(|calls| unsafe {
        let queued = call!(calls, cuMemcpy2DAsync_v2(&copy, stream.raw));
        call!(calls, cuStreamSynchronize(stream.raw)).and(queued)
    })
}

// SAFETY: a texture object only describes the rows of its layout, and copies stay within them.
unsafe impl Textures<Cuda> for Cuda {
    fn max_extent(&self) -> [u64; 2] {
        self.textures.max_extent
    }

    fn layout(&self, desc: ImageDesc) -> Result<ImageLayout> {
        let limits = self.textures;
        let layout = ImageLayout::pitched(desc, limits.pitch_alignment, limits.alignment);
        if layout.pitch > Some(limits.max_pitch) {
            let (device, most) = (&self.info, limits.max_pitch);
            let message =
                format!("{desc} is too large for {device}, whose rows end at {most} bytes");
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        Ok(layout)
    }

    unsafe fn create_image(
        &self,
        _: &CudaStream,
        desc: ImageDesc,
        over: Option<(&CudaMemory, u64)>,
    ) -> Result<ImageObject> {
        let format = match desc.format {
            TexelFormat::RgbaF16 => FORMAT_HALF,
            TexelFormat::RgbaF32 => FORMAT_FLOAT,
            _ => {
                let message = format!("CUDA has no format for {desc}");
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
        };
        let resource = ResourceDesc {
            kind: RESOURCE_TYPE_PITCH2D,
            address: over.map_or(0, |(memory, offset)| memory.address + offset),
            format,
            channels: 4,
            width: desc.width as usize,
            height: desc.height as usize,
            pitch: self.layout(desc)?.pitch.unwrap_or(0) as usize,
            ..ResourceDesc::default()
        };
        let sampling = TextureDesc {
            address_modes: [ADDRESS_MODE_CLAMP; 3],
            ..TextureDesc::default()
        };
        let mut raw = 0;
        self.context.run(|calls| {
            // SAFETY: the pointers are to locals, and the caller gave the memory described.
            unsafe {
                call!(
                    calls,
                    cuTexObjectCreate(&mut raw, &resource, &sampling, null())
                )
            }
        })?;
        let texture = Texture {
            raw,
            address: resource.address,
            pitch: resource.pitch,
            context: self.context.clone(),
        };
        Ok(ImageObject::new(raw, texture))
    }

    unsafe fn upload_image(
        &self,
        stream: &CudaStream,
        image: &ImageObject,
        desc: ImageDesc,
        data: &[u8],
    ) -> Result<()> {
        let from = End::host(data.as_ptr(), desc);
        // SAFETY: the caller's promise, and `data` is borrowed throughout.
        unsafe { copy_and_wait(stream, End::texture(image)?, from, desc) }
    }

    unsafe fn download_image(
        &self,
        stream: &CudaStream,
        image: &ImageObject,
        desc: ImageDesc,
        data: &mut [u8],
    ) -> Result<()> {
        let to = End::host(data.as_mut_ptr(), desc);
        // SAFETY: as above.
        unsafe { copy_and_wait(stream, to, End::texture(image)?, desc) }
    }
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
