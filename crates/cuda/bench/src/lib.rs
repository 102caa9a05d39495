//! The allocators that the CUDA benchmark compares, and its timing loop.

use anyhow::Result;
use cudarc::driver::result::{free_async, free_sync, malloc_async, malloc_sync};
use cudarc::driver::sys::CUstream;
use std::time::Instant;
use stowage_core::{Buffer, Pool, Request, Stream};
use stowage_cuda::CudaStreamExt;
use stowage_trace::{Event, Trace};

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

/// `cuMemAlloc`, in the current context.
#[derive(Debug)]
pub struct Raw;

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

impl Contender for Raw {
    type Live = Pointer;

    fn allocate(&self, size: u64) -> Result<Pointer> {
        // SAFETY: the memory is never read.
        Ok(Pointer(unsafe { malloc_sync(size as usize) }?))
    }

    fn free(&self, live: Pointer) -> Result<()> {
        // SAFETY: it is live and idle, and is consumed here.
        Ok(unsafe { free_sync(live.0) }?)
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

/// The median nanoseconds per allocation or free over `passes` replays, after one to warm up.
/// Empty buffers are left out, because `cuMemAlloc` refuses them.
pub fn time_per_event<C: Contender>(contender: &C, trace: &Trace, passes: u16) -> Result<f64> {
    let mut slots: Vec<Option<C::Live>> = (0..trace.slot_count()).map(|_| None).collect();
    let mut times = Vec::new();
    for _ in 0..=passes {
        let (start, mut events) = (Instant::now(), 0u64);
        for event in trace.events() {
            match *event {
                Event::Alloc { slot, size, .. } if size != 0 => {
                    slots[slot as usize] = Some(contender.allocate(size)?);
                }
                Event::Free { slot, .. } => match slots[slot as usize].take() {
                    Some(live) => contender.free(live)?,
                    None => continue,
                },
                _ => continue,
            }
            events += 1;
        }
        times.push(start.elapsed().as_nanos() as f64 / events as f64);
        let mut left = slots.iter_mut().filter_map(Option::take);
        left.try_for_each(|live| contender.free(live))?;
    }
    let warm = &mut times[usize::from(passes != 0)..];
    warm.sort_by(f64::total_cmp);
    Ok(warm[warm.len() / 2])
}
