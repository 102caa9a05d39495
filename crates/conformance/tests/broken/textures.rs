//! The flawed executor's textures: padded rows, moved with its own uploads and downloads.

use crate::flawed::{Flaw, Flawed, Memory, Queue};
use stowage_core::{ImageDesc, ImageLayout, ImageObject, Result, Textures, Transfers};

impl Flawed {
    fn rows<'a>(
        &self,
        image: &'a ImageObject,
        desc: ImageDesc,
    ) -> Result<impl Iterator<Item = (&'a Memory, u64)>> {
        let (memory, start) = image.state::<(Memory, u64)>()?;
        let pitch = self.layout(desc)?.pitch.unwrap();
        let pitch = self.pick(Flaw::IgnoresPitch, desc.row_bytes(), pitch);
        let pitch = self.pick(Flaw::RowsOverlap, pitch / 2, pitch);
        Ok((0..).map(move |row| (memory, start + row * pitch)))
    }
}

// SAFETY: as for the executor: a flaw can only garble its own vectors.
unsafe impl Textures<Self> for Flawed {
    fn max_extent(&self) -> [u64; 2] {
        [4096; 2]
    }

    fn layout(&self, desc: ImageDesc) -> Result<ImageLayout> {
        Ok(ImageLayout::pitched(desc, 256, 256))
    }

    unsafe fn create_image(
        &self,
        _: &Queue,
        _: ImageDesc,
        over: Option<(&Memory, u64)>,
    ) -> Result<ImageObject> {
        let (memory, offset) = over.unwrap();
        Ok(ImageObject::new(0, (memory.clone(), offset)))
    }

    unsafe fn upload_image(
        &self,
        on: &Queue,
        image: &ImageObject,
        desc: ImageDesc,
        data: &[u8],
    ) -> Result<()> {
        let mut rows = self
            .rows(image, desc)?
            .zip(data.chunks(desc.row_bytes() as usize));
        // SAFETY: the caller's promise.
        rows.try_for_each(|(to, row)| unsafe { self.upload(on, to, row) })
    }

    unsafe fn download_image(
        &self,
        on: &Queue,
        image: &ImageObject,
        desc: ImageDesc,
        data: &mut [u8],
    ) -> Result<()> {
        let mut rows = self
            .rows(image, desc)?
            .zip(data.chunks_mut(desc.row_bytes() as usize));
        // SAFETY: the caller's promise.
        rows.try_for_each(|(from, row)| unsafe { self.download(on, from, row) })
    }
}
