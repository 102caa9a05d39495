//! From a tensor's description to a pool's memory.

use crate::idle_images::IdleImages;
use crate::image::Image;
use crate::storage::Storage;
use crate::{DType, Tensor, TensorDesc, invalid, unsupported};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use stowage_core::{Buffer, Result, Space};
use stowage_pool::{Pool, Request};

const DEFAULT_MAX_IDLE_IMAGE_BYTES: u64 = 256 << 20;

/// Makes [`Tensor`]s from one pool, within its limits. Clones are the same allocator, and any
/// thread may use it.
///
/// Where the device can lay an image over a buffer, textures are buffers of the pool. Elsewhere,
/// dropped images are kept here for the next texture of their format, width and height.
#[derive(Debug, Clone)]
pub struct TensorAllocator {
    pool: Pool,
    images: Arc<IdleImages>,
}

impl TensorAllocator {
    /// An allocator on `pool`, which others may use too.
    pub fn new(pool: &Pool) -> Self {
        let images = Arc::new(IdleImages::default());
        images
            .max_bytes
            .store(DEFAULT_MAX_IDLE_IMAGE_BYTES, Relaxed);
        pool.add_cache(Arc::downgrade(&images) as _);
        let pool = pool.clone();
        Self { pool, images }
    }

    /// Allocates a tensor of stale bytes for the device's default stream.
    pub fn allocate(&self, desc: &TensorDesc) -> Result<Tensor> {
        self.allocate_with(desc, Request::new(0))
    }

    /// Allocates at least `size` bytes, as [one axis](TensorDesc::of_bytes) of `hint`.
    pub fn allocate_bytes(&self, size: u64, alignment: u64, hint: DType) -> Result<Tensor> {
        let request = Request::new(0).alignment(alignment);
        self.allocate_with(&TensorDesc::of_bytes(size, hint)?, request)
    }

    /// Allocates a tensor with a request's stream, name and other options. Its size is ignored.
    pub fn allocate_with(&self, desc: &TensorDesc, request: Request<'_>) -> Result<Tensor> {
        let device = self.pool.device();
        let Some((image, layout)) = desc.image().zip(desc.image_layout(device)?) else {
            let buffer = self.pool.allocate(request.size(desc.size()))?;
            return Ok(Tensor::whole(
                desc,
                Storage::new(buffer, None, device),
                None,
            ));
        };
        if self.pool.space() != Space::Device {
            let space = self.pool.space();
            return Err(unsupported(format!(
                "{desc}: {space} memory has no textures"
            )));
        }
        // An empty request checks the stream, the space and the alignment.
        self.pool.allocate(request.size(0))?;
        let (stream, alignment) = (request.requested_stream(), request.requested_alignment());
        let zeroed = request.is_zeroed();
        let stream = &stream
            .cloned()
            .map_or_else(|| device.default_stream(), Ok)?;
        let mut tensor = if layout.in_buffer {
            let request = request
                .size(layout.size)
                .for_textures(true)
                .zeroed(zeroed && layout.pitch.is_some());
            let mut buffer = self
                .pool
                .allocate(request.alignment(alignment.max(layout.alignment)))?;
            let image = Image::over(&mut buffer, 0, image, stream)?;
            Tensor::whole(desc, Storage::new(buffer, None, device), Some(image))
        } else {
            let lease = self.images.lease(&self.pool, image, stream)?;
            Tensor::whole(
                desc,
                Storage::new(Buffer::empty(), Some(lease), device),
                None,
            )
        };
        if zeroed && layout.pitch.is_none() {
            tensor.write(stream, &crate::tensor::zeros(desc.size())?)?;
        }
        Ok(tensor)
    }

    /// Makes a tensor of `uint8` from a buffer of any pool of this device, to take views of.
    pub fn adopt(&self, buffer: Buffer) -> Result<Tensor> {
        let device = self.pool.device();
        if buffer.device().is_some_and(|other| other != device) {
            let message = format!("{buffer:?} is of another device than {:?}", self.pool);
            return Err(invalid(message));
        }
        let desc = TensorDesc::of_bytes(buffer.size(), DType::U8)?;
        Ok(Tensor::whole(
            &desc,
            Storage::new(buffer, None, device),
            None,
        ))
    }

    /// The pool that it draws on.
    pub fn pool(&self) -> &Pool {
        &self.pool
    }

    /// The bytes of the pool's live buffers and of this allocator's live images, padding included.
    pub fn used_bytes(&self) -> u64 {
        self.pool.stats().live_bytes + self.images.live_bytes.load(Relaxed)
    }

    /// How many images have taken memory of their own. The pool's driver calls do not count them.
    pub fn images_created(&self) -> u64 {
        self.images.created.load(Relaxed)
    }

    /// The bytes of the images kept for reuse, which are among the pool's held bytes.
    pub fn idle_image_bytes(&self) -> u64 {
        self.images.bytes()
    }

    /// Bounds the images kept for reuse; the default is 256 MiB. The oldest go first. One that a
    /// stream is still using stays until a later free or trim.
    pub fn set_max_idle_image_bytes(&self, bytes: u64) {
        self.images.max_bytes.store(bytes, Relaxed);
        self.images.keep_bound();
    }

    /// Gives idle images and the pool's idle memory back to the driver, as [`Pool::trim`] does.
    pub fn trim(&self) -> Result<()> {
        self.pool.trim()
    }
}
