//! [`Textures`] with its types erased.

use super::{ImageDesc, ImageLayout, ImageObject, Textures};
use crate::device::{Native, Place, at, lacks, typed};
use crate::{Executor, Result};

pub(crate) enum Texels<'a> {
    Upload(&'a [u8]),
    Download(&'a mut [u8]),
}

/// Each method has the contract of its namesake in [`Textures`].
pub(crate) trait ImageCalls {
    fn max_extent(&self) -> Option<[u64; 2]>;
    fn image_layout(&self, desc: ImageDesc) -> Result<ImageLayout>;
    unsafe fn create_image(
        &self,
        stream: &Native,
        desc: ImageDesc,
        over: Option<Place<'_>>,
    ) -> Result<ImageObject>;
    unsafe fn move_texels(
        &self,
        stream: &Native,
        image: &ImageObject,
        desc: ImageDesc,
        texels: Texels<'_>,
    ) -> Result<()>;
}

fn ability<E: Executor>(executor: &E) -> Result<&dyn Textures<E>> {
    executor.textures().ok_or_else(|| lacks("make textures"))
}

impl<E: Executor> ImageCalls for E {
    fn max_extent(&self) -> Option<[u64; 2]> {
        self.textures().map(|textures| textures.max_extent())
    }

    fn image_layout(&self, desc: ImageDesc) -> Result<ImageLayout> {
        ability(self)?.layout(desc)
    }

    unsafe fn create_image(
        &self,
        stream: &Native,
        desc: ImageDesc,
        over: Option<Place<'_>>,
    ) -> Result<ImageObject> {
        let over = over.map(at).transpose()?;
        // SAFETY: the caller's promise.
        unsafe { ability(self)?.create_image(typed(stream)?, desc, over) }
    }

    unsafe fn move_texels(
        &self,
        stream: &Native,
        image: &ImageObject,
        desc: ImageDesc,
        texels: Texels<'_>,
    ) -> Result<()> {
        let (calls, stream) = (ability(self)?, typed(stream)?);
        // SAFETY: the caller's promise.
        unsafe {
            match texels {
                Texels::Upload(data) => calls.upload_image(stream, image, desc, data),
                Texels::Download(data) => calls.download_image(stream, image, desc, data),
            }
        }
    }
}
