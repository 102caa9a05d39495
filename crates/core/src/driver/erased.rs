//! An executor with its types erased, so that pools and buffers serve every backend.

use super::{Error, Executor, ImageDesc, ImageLayout, ImageObject, Piece, Result, Space};
use super::{Textures, VirtualMemory};
use std::any::Any;
use std::ptr::NonNull;
use std::time::Duration;

/// An executor's memory, stream or fence.
#[doc(hidden)]
pub type Native = dyn Any + Send + Sync;
/// A driver allocation and an offset in it.
#[doc(hidden)]
pub type Place<'a> = (&'a Native, u64);

#[doc(hidden)]
pub enum Transfer<'a> {
    Fill {
        to: Place<'a>,
        len: u64,
        value: u8,
    },
    Upload {
        to: Place<'a>,
        data: &'a [u8],
    },
    Download {
        from: Place<'a>,
        data: &'a mut [u8],
    },
    Copy {
        to: Place<'a>,
        from: Place<'a>,
        len: u64,
    },
}

#[doc(hidden)]
pub enum Texels<'a> {
    Upload(&'a [u8]),
    Download(&'a mut [u8]),
}

#[doc(hidden)]
pub struct Memory {
    pub native: Box<Native>,
    pub device_address: Option<u64>,
    pub host_address: Option<NonNull<u8>>,
}

// SAFETY: the pointer is into `native`, which any thread may use.
unsafe impl Send for Memory {}
// SAFETY: as above.
unsafe impl Sync for Memory {}

/// Each method has the contract of its namesake in [`Executor`] and its abilities.
#[doc(hidden)]
pub trait Calls: Any + Send + Sync {
    fn allocate(&self, size: u64, space: Space) -> Result<Memory>;
    fn reserve(&self, size: u64) -> Result<Memory>;
    unsafe fn free(&self, memory: Memory) -> Result<()>;
    fn round_size(&self, size: u64, space: Space) -> u64;
    fn free_memory(&self) -> Option<u64>;
    fn overhead_bytes(&self, space: Space) -> u64;
    fn create_stream(&self) -> Result<Box<Native>>;
    fn retire_stream(&self, stream: &Native) -> Result<()>;
    fn is_locked_by_caller(&self, stream: &Native) -> bool;
    fn is_capturing(&self, stream: &Native) -> Result<bool>;
    fn record_fence(&self, stream: &Native) -> Result<Box<Native>>;
    fn wait_fence(&self, fence: &Native, timeout: Duration) -> Result<bool>;
    fn is_submitted(&self, fence: &Native) -> bool;
    fn order_after(&self, stream: &Native, fence: &Native) -> Result<()>;
    fn has_transfers(&self) -> bool;
    unsafe fn transfer(&self, stream: &Native, transfer: Transfer<'_>) -> Result<()>;
    fn create_piece(&self, size: u64) -> Result<Piece>;
    unsafe fn map(&self, pieces: &[&Piece], to: Place<'_>) -> Result<()>;
    unsafe fn unmap(&self, piece: &Piece, place: Place<'_>) -> Result<()>;
    unsafe fn destroy_piece(&self, piece: Piece) -> Result<()>;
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

impl<E: Executor> Calls for E {
    fn allocate(&self, size: u64, space: Space) -> Result<Memory> {
        Executor::allocate(self, size, space).map(|memory| erase(self, memory))
    }

    fn reserve(&self, size: u64) -> Result<Memory> {
        pages(self)?.reserve(size).map(|memory| erase(self, memory))
    }

    unsafe fn free(&self, memory: Memory) -> Result<()> {
        let memory = memory.native.downcast().map_err(|_| foreign())?;
        // SAFETY: the caller's promise.
        unsafe { Executor::free(self, *memory) }
    }

    fn round_size(&self, size: u64, space: Space) -> u64 {
        Executor::round_size(self, size, space)
    }

    fn free_memory(&self) -> Option<u64> {
        Executor::free_memory(self)
    }

    fn overhead_bytes(&self, space: Space) -> u64 {
        Executor::overhead_bytes(self, space)
    }

    fn create_stream(&self) -> Result<Box<Native>> {
        Ok(Box::new(Executor::create_stream(self)?))
    }

    fn retire_stream(&self, stream: &Native) -> Result<()> {
        typed(stream).map(|stream| Executor::retire_stream(self, stream))
    }

    fn is_locked_by_caller(&self, stream: &Native) -> bool {
        typed(stream).is_ok_and(|stream| Executor::is_locked_by_caller(self, stream))
    }

    fn is_capturing(&self, stream: &Native) -> Result<bool> {
        Executor::is_capturing(self, typed(stream)?)
    }

    fn record_fence(&self, stream: &Native) -> Result<Box<Native>> {
        Ok(Box::new(Executor::record_fence(self, typed(stream)?)?))
    }

    fn wait_fence(&self, fence: &Native, timeout: Duration) -> Result<bool> {
        Executor::wait_fence(self, typed(fence)?, timeout)
    }

    fn is_submitted(&self, fence: &Native) -> bool {
        typed(fence).is_ok_and(|fence| Executor::is_submitted(self, fence))
    }

    fn order_after(&self, stream: &Native, fence: &Native) -> Result<()> {
        Executor::order_after(self, typed(stream)?, typed(fence)?)
    }

    fn has_transfers(&self) -> bool {
        self.transfers().is_some()
    }

    unsafe fn transfer(&self, stream: &Native, transfer: Transfer<'_>) -> Result<()> {
        let calls = self
            .transfers()
            .ok_or_else(|| Error::lacks("fill or copy"))?;
        let stream = typed(stream)?;
        // SAFETY: the caller's promise.
        unsafe {
            match transfer {
                Transfer::Fill { to, len, value } => calls.fill(stream, at(to)?, len, value),
                Transfer::Upload { to, data } => calls.upload(stream, at(to)?, data),
                Transfer::Download { from, data } => calls.download(stream, at(from)?, data),
                Transfer::Copy { to, from, len } => calls.copy(stream, at(to)?, at(from)?, len),
            }
        }
    }

    fn create_piece(&self, size: u64) -> Result<Piece> {
        pages(self)?.create(size)
    }

    unsafe fn map(&self, pieces: &[&Piece], to: Place<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { pages(self)?.map(pieces, at(to)?) }
    }

    unsafe fn unmap(&self, piece: &Piece, place: Place<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { pages(self)?.unmap(piece, at(place)?) }
    }

    unsafe fn destroy_piece(&self, piece: Piece) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { pages(self)?.destroy(piece) }
    }

    fn max_extent(&self) -> Option<[u64; 2]> {
        self.textures().map(|textures| textures.max_extent())
    }

    fn image_layout(&self, desc: ImageDesc) -> Result<ImageLayout> {
        textures(self)?.layout(desc)
    }

    unsafe fn create_image(
        &self,
        stream: &Native,
        desc: ImageDesc,
        over: Option<Place<'_>>,
    ) -> Result<ImageObject> {
        let over = over.map(at).transpose()?;
        // SAFETY: the caller's promise.
        unsafe { textures(self)?.create_image(typed(stream)?, desc, over) }
    }

    unsafe fn move_texels(
        &self,
        stream: &Native,
        image: &ImageObject,
        desc: ImageDesc,
        texels: Texels<'_>,
    ) -> Result<()> {
        let (calls, stream) = (textures(self)?, typed(stream)?);
        // SAFETY: the caller's promise.
        unsafe {
            match texels {
                Texels::Upload(data) => calls.upload_image(stream, image, desc, data),
                Texels::Download(data) => calls.download_image(stream, image, desc, data),
            }
        }
    }
}

fn pages<E: Executor>(executor: &E) -> Result<&dyn VirtualMemory<E>> {
    (executor.virtual_memory()).ok_or_else(|| Error::lacks("map pages"))
}

fn textures<E: Executor>(executor: &E) -> Result<&dyn Textures<E>> {
    executor
        .textures()
        .ok_or_else(|| Error::lacks("make textures"))
}

fn erase<E: Executor>(executor: &E, memory: E::Memory) -> Memory {
    // Boxed first, in case an address points into the value itself.
    let native = Box::new(memory);
    Memory {
        device_address: executor.device_address(&native),
        host_address: executor.host_address(&native),
        native,
    }
}

fn typed<T: Any>(native: &Native) -> Result<&T> {
    native.downcast_ref().ok_or_else(foreign)
}

fn at<T: Any>((native, offset): Place<'_>) -> Result<(&T, u64)> {
    Ok((typed(native)?, offset))
}

fn foreign() -> Error {
    Error::invalid("the handle belongs to another backend")
}
