//! Images count as objects of the driver, and those with their own memory as its bytes too.

use super::{Counts, Place, Watched, at, withdrawn};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use stowage_core::{Executor, ImageDesc, ImageLayout, ImageObject, Result, Textures};

struct Counted {
    inner: ImageObject,
    bytes: u64,
    counts: Arc<Counts>,
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.counts.bytes.fetch_sub(self.bytes, SeqCst);
        self.counts.objects.fetch_sub(1, SeqCst);
    }
}

impl<E: Executor> Watched<E> {
    fn images(&self) -> Result<&dyn Textures<E>> {
        self.inner.textures().ok_or_else(withdrawn)
    }
}

// SAFETY: every call goes to the inner executor unchanged, or is refused.
unsafe impl<E: Executor> Textures<Self> for Watched<E> {
    fn max_extent(&self) -> [u64; 2] {
        self.images().map_or([0; 2], |images| images.max_extent())
    }

    fn layout(&self, desc: ImageDesc) -> Result<ImageLayout> {
        self.images()?.layout(desc)
    }

    unsafe fn create_image(
        &self,
        on: &E::Stream,
        desc: ImageDesc,
        over: Option<Place<'_, E>>,
    ) -> Result<ImageObject> {
        // SAFETY: the caller's promise.
        let create = || unsafe { self.images()?.create_image(on, desc, over.map(at)) };
        let (inner, bytes) = if over.is_some() {
            (create()?, 0)
        } else {
            let size = self.layout(desc)?.size;
            let inner = self.counts.take(size, create)?;
            let padding = inner.size.saturating_sub(size);
            self.counts.bytes.fetch_add(padding, SeqCst);
            (inner, size + padding)
        };
        self.counts.objects.fetch_add(1, SeqCst);
        let (raw, facts) = (inner.raw, (inner.size, inner.kept_by_driver));
        let counts = self.counts.clone();
        let mut outer = ImageObject::new(
            raw,
            Counted {
                inner,
                bytes,
                counts,
            },
        );
        (outer.size, outer.kept_by_driver) = facts;
        Ok(outer)
    }

    unsafe fn upload_image(
        &self,
        on: &E::Stream,
        image: &ImageObject,
        desc: ImageDesc,
        data: &[u8],
    ) -> Result<()> {
        let image = &image.state::<Counted>()?.inner;
        // SAFETY: the caller's promise.
        unsafe { self.images()?.upload_image(on, image, desc, data) }
    }

    unsafe fn download_image(
        &self,
        on: &E::Stream,
        image: &ImageObject,
        desc: ImageDesc,
        data: &mut [u8],
    ) -> Result<()> {
        let image = &image.state::<Counted>()?.inner;
        // SAFETY: the caller's promise.
        unsafe { self.images()?.download_image(on, image, desc, data) }
    }
}
