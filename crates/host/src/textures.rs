//! Textures as padded rows.

use crate::{Dry, Host, HostMemory};
use std::ptr::{copy_nonoverlapping, with_exposed_provenance_mut};
use stowage_core::{Error, ErrorKind, ImageDesc, ImageLayout, ImageObject, Result, Textures};

/// Each row starts on a cache line.
const ROW_ALIGNMENT: u64 = 64;

fn rows(image: &ImageObject, desc: ImageDesc) -> impl Iterator<Item = *mut u8> {
    let (start, pitch) = (image.raw, desc.row_bytes().next_multiple_of(ROW_ALIGNMENT));
    (0..desc.height).map(move |row| with_exposed_provenance_mut((start + row * pitch) as usize))
}

// SAFETY: an image is only an address, and each copy stays within a row of its layout.
unsafe impl Textures<Host> for Host {
    fn max_extent(&self) -> [u64; 2] {
        [1 << 16; 2]
    }

    fn layout(&self, desc: ImageDesc) -> Result<ImageLayout> {
        Ok(ImageLayout::pitched(desc, ROW_ALIGNMENT, ROW_ALIGNMENT))
    }

    unsafe fn create_image(
        &self,
        _: &(),
        _: ImageDesc,
        over: Option<(&HostMemory, u64)>,
    ) -> Result<ImageObject> {
        let address = over.map_or(0, |(memory, offset)| memory.at(offset).expose_provenance());
        Ok(ImageObject::new(address as u64, ()))
    }

    unsafe fn upload_image(
        &self,
        _: &(),
        image: &ImageObject,
        desc: ImageDesc,
        data: &[u8],
    ) -> Result<()> {
        for (to, row) in rows(image, desc).zip(data.chunks(desc.row_bytes() as usize)) {
            // SAFETY: the caller's promise of bounds and no race.
            unsafe { copy_nonoverlapping(row.as_ptr(), to, row.len()) };
        }
        Ok(())
    }

    unsafe fn download_image(
        &self,
        _: &(),
        image: &ImageObject,
        desc: ImageDesc,
        data: &mut [u8],
    ) -> Result<()> {
        for (from, row) in rows(image, desc).zip(data.chunks_mut(desc.row_bytes() as usize)) {
            // SAFETY: as above.
            unsafe { copy_nonoverlapping(from, row.as_mut_ptr(), row.len()) };
        }
        Ok(())
    }
}

// SAFETY: nothing can reach the memory. The sizes are those usual on CUDA.
unsafe impl Textures<Dry> for Dry {
    fn max_extent(&self) -> [u64; 2] {
        [131_072, 65_000]
    }

    fn layout(&self, desc: ImageDesc) -> Result<ImageLayout> {
        Ok(ImageLayout::pitched(desc, 32, 512))
    }

    unsafe fn create_image(
        &self,
        _: &(),
        _: ImageDesc,
        _: Option<(&(), u64)>,
    ) -> Result<ImageObject> {
        Ok(ImageObject::new(0, ()))
    }

    unsafe fn upload_image(&self, _: &(), _: &ImageObject, _: ImageDesc, _: &[u8]) -> Result<()> {
        Err(no_contents())
    }

    unsafe fn download_image(
        &self,
        _: &(),
        _: &ImageObject,
        _: ImageDesc,
        _: &mut [u8],
    ) -> Result<()> {
        Err(no_contents())
    }
}

fn no_contents() -> Error {
    Error::new(ErrorKind::Unsupported, "this device cannot fill or copy")
}
