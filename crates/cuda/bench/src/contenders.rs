//! The allocators that the CUDA benchmark compares.

use anyhow::Result;
use cudarc::driver::result::{free_async, malloc_async};
use cudarc::driver::sys::CUstream;
use stowage_core::{Buffer, Stream};
use stowage_cuda::CudaStreamExt;
use stowage_pool::{Pool, Request};

/// An allocator on one stream. No work is queued on its memory.
pub trait Contender {
    /// What an allocation gives.
    type Live;

    /// Allocates more than zero bytes.
    fn allocate(&self, size: u64) -> Result<Self::Live>;
    /// Frees.
    fn free(&self, live: Self::Live) -> Result<()>;
}

/// A pool of Stowage.
#[derive(Debug)]
pub struct Pooled<'a>(pub Pool, pub &'a Stream);

/// `cuMemAllocAsync`, in the current context.
#[derive(Debug)]
pub struct Ordered<'a> {
    raw: CUstream,
    _stream: &'a Stream,
}

/// A live allocation of the driver.
#[derive(Debug)]
pub struct Pointer(u64);

impl Contender for Pooled<'_> {
    type Live = Buffer;

    fn allocate(&self, size: u64) -> Result<Buffer> {
        Ok(self.0.allocate(Request::new(size).stream(self.1))?)
    }

    fn free(&self, live: Buffer) -> Result<()> {
        Ok(live.free()?)
    }
}

impl<'a> Ordered<'a> {
    /// On the default stream of a CUDA device, which is never retired.
    pub fn new(stream: &'a Stream) -> Option<Self> {
        let is_default = stream.device().default_stream().ok()?.id() == stream.id();
        let raw = stream.cuda_stream().ok().filter(|_| is_default)?.cast();
        Some(Self {
            raw,
            _stream: stream,
        })
    }
}

impl Contender for Ordered<'_> {
    type Live = Pointer;

    fn allocate(&self, size: u64) -> Result<Pointer> {
        // SAFETY: the stream is alive, and the memory is never read.
        Ok(Pointer(unsafe { malloc_async(self.raw, size as usize) }?))
    }

    fn free(&self, live: Pointer) -> Result<()> {
        // SAFETY: the stream is alive, and the pointer is live, idle and consumed here.
        Ok(unsafe { free_async(live.0, self.raw) }?)
    }
}
