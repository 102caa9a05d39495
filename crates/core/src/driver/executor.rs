//! What a backend implements.

use super::{DeviceInfo, ImageDesc, ImageLayout, ImageObject, Piece, Result, Space};
#[cfg(unix)]
use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::time::Duration;

/// One device's driver calls. Limits, pooling and stream safety are built on top, so an executor
/// has none of them.
///
/// A refused allocation is [`ErrorKind::OutOfMemory`](crate::ErrorKind::OutOfMemory), and a failure
/// that will not go away is [`ErrorKind::DeviceLost`](crate::ErrorKind::DeviceLost).
///
/// # Safety
/// - [`allocate`](Self::allocate) returns memory of the size asked, which nothing else uses and
///   which stays valid until it is freed. Addresses are as aligned as [`DeviceInfo`] says.
/// - A stream runs the work of [`Transfers`] in order. Dropping a stream or fence cancels nothing,
///   and a fence stays usable after its stream is dropped.
/// - A fence passes only when all work queued on its stream before it has finished, and that
///   work's writes are visible to the host and to work queued later on any stream.
/// - If the device is [`synchronous`](DeviceInfo::synchronous), no work is ever unfinished.
/// - Every method, and every drop, works on any thread.
pub unsafe trait Executor: Send + Sync + Sized + 'static {
    /// One allocation of the driver.
    type Memory: Send + Sync + 'static;
    /// An in-order queue. Dropping it destroys the queue, unless that was adopted.
    type Stream: Send + Sync + 'static;
    /// A point in a stream.
    type Fence: Send + Sync + 'static;

    /// The device's fixed facts. It is asked once.
    fn info(&self) -> DeviceInfo;

    /// Takes `size` bytes from the driver. The size is above zero, and is a result of
    /// [`round_size`](Self::round_size).
    fn allocate(&self, size: u64, space: Space) -> Result<Self::Memory>;

    /// Gives memory back. It counts as gone even if this fails.
    ///
    /// # Safety
    /// The memory came from this executor, and no work will touch it any more. If it is a
    /// reservation, nothing is mapped in it.
    unsafe fn free(&self, memory: Self::Memory) -> Result<()>;

    /// Makes a stream.
    fn create_stream(&self) -> Result<Self::Stream>;

    /// Is told that a stream's last fence has been recorded, after which its owner may destroy it.
    /// [`Stream::native`](crate::Stream::native) may have shared the stream, so a backend whose
    /// handle can die refuses every later call on it, and returns only when none is under way.
    fn retire_stream(&self, stream: &Self::Stream) {
        let _ = stream;
    }

    /// Whether the calling thread holds a lock that other threads need for their calls on `stream`,
    /// as an engine does while it submits to a Vulkan queue. Retiring or capturing the stream then
    /// gives an error, where it would have waited for such a call for ever.
    fn is_locked_by_caller(&self, stream: &Self::Stream) -> bool {
        let _ = stream;
        false
    }

    /// Marks the end of the work queued so far, without waiting for any of it.
    fn record_fence(&self, stream: &Self::Stream) -> Result<Self::Fence>;

    /// Waits up to `timeout` and says whether the fence has passed. A zero timeout only looks.
    fn wait_fence(&self, fence: &Self::Fence, timeout: Duration) -> Result<bool>;

    /// Whether the device has been given all the work before a fence. If not, the fence might never
    /// pass, so a request waits for it no longer than the retry timeout.
    fn is_submitted(&self, fence: &Self::Fence) -> bool {
        let _ = fence;
        true
    }

    /// Makes later work on `stream` wait for `fence`. By default the host waits instead.
    fn order_after(&self, stream: &Self::Stream, fence: &Self::Fence) -> Result<()> {
        let _ = stream;
        while !self.wait_fence(fence, Duration::from_secs(1))? {}
        Ok(())
    }

    /// The bytes that the driver really takes for `size`, and so what the limit is charged. It is
    /// at least `size`, and rounding its result again changes nothing.
    fn round_size(&self, size: u64, space: Space) -> u64 {
        let _ = space;
        size
    }

    /// The memory's address as a kernel sees it, where it has one.
    fn device_address(&self, memory: &Self::Memory) -> Option<u64> {
        let _ = memory;
        None
    }

    /// The memory's address on the host, where it is mapped, coherent and initialised.
    fn host_address(&self, memory: &Self::Memory) -> Option<NonNull<u8>> {
        let _ = memory;
        None
    }

    /// The bytes that the driver says are free, where it knows.
    fn free_memory(&self) -> Option<u64> {
        None
    }

    /// The bytes that the executor has from the driver beyond what it has handed out: staging memory,
    /// and memory that was given back but has yet to reach the driver. See
    /// [`Usage::overhead_bytes`](crate::Usage::overhead_bytes).
    fn overhead_bytes(&self, space: Space) -> u64 {
        let _ = space;
        0
    }

    /// Whether the stream is being captured into a graph. No fence is recorded on it meanwhile.
    fn is_capturing(&self, stream: &Self::Stream) -> Result<bool> {
        let _ = stream;
        Ok(false)
    }

    /// The ability to fill and copy.
    fn transfers(&self) -> Option<&dyn Transfers<Self>> {
        None
    }

    /// The ability to make images.
    fn textures(&self) -> Option<&dyn Textures<Self>> {
        None
    }

    /// The ability to map pages, described by [`DeviceInfo::paging`].
    fn virtual_memory(&self) -> Option<&dyn VirtualMemory<Self>> {
        None
    }
}

/// Fills and copies, each queued behind the stream's earlier work. A place is a driver allocation
/// and a byte offset in it. Offsets and lengths have any alignment; lengths are above zero.
///
/// # Safety
/// Each method touches the bytes named and no others.
pub unsafe trait Transfers<E: Executor> {
    /// Sets `len` bytes to `value`.
    ///
    /// # Safety
    /// The range is in bounds, and stays allocated and free of races until the work is done.
    unsafe fn fill(
        &self,
        stream: &E::Stream,
        to: (&E::Memory, u64),
        len: u64,
        value: u8,
    ) -> Result<()>;

    /// Copies from the host. It has finished with `data` when it returns, even with an error.
    ///
    /// # Safety
    /// As for [`fill`](Self::fill).
    unsafe fn upload(&self, stream: &E::Stream, to: (&E::Memory, u64), data: &[u8]) -> Result<()>;

    /// Copies to the host and waits. It has finished with `data` when it returns, even with an error.
    ///
    /// # Safety
    /// As for [`fill`](Self::fill).
    unsafe fn download(
        &self,
        stream: &E::Stream,
        from: (&E::Memory, u64),
        data: &mut [u8],
    ) -> Result<()>;

    /// Copies between any two spaces of this device, or within one allocation.
    ///
    /// # Safety
    /// As for [`fill`](Self::fill), for both ranges. They do not overlap.
    unsafe fn copy(
        &self,
        stream: &E::Stream,
        to: (&E::Memory, u64),
        from: (&E::Memory, u64),
        len: u64,
    ) -> Result<()>;
}

/// Reserved addresses, and pieces of physical memory to map there. Offsets and sizes are multiples of
/// [`Paging::page_size`](crate::Paging::page_size). Stowage keeps track of what is mapped where.
///
/// # Safety
/// Mapped pieces behave as allocated memory, also where a range spans several.
pub unsafe trait VirtualMemory<E: Executor> {
    /// Reserves addresses with no memory behind them. [`Executor::free`] gives them back.
    fn reserve(&self, size: u64) -> Result<E::Memory>;

    /// Takes physical memory from the driver.
    fn create(&self, size: u64) -> Result<Piece>;

    /// Maps pieces side by side from `to` on, without waiting for any work. If it fails, none is mapped.
    ///
    /// With [`Paging::aliasing`](crate::Paging::aliasing), a piece that is mapped twice is the same
    /// memory at both places, and work at one sees the writes at the other where a stream or fence
    /// orders them. Without, this moves the piece, whose contents need not survive.
    ///
    /// # Safety
    /// The pieces are this executor's, and the range is reserved and unmapped. Without aliasing, a
    /// piece that is mapped elsewhere has no work left there, and is unmapped there next.
    unsafe fn map(&self, pieces: &[&Piece], to: (&E::Memory, u64)) -> Result<()>;

    /// Takes a piece away from one place. It counts as unmapped even if this fails. A piece that is
    /// then mapped nowhere may lose its contents.
    ///
    /// # Safety
    /// The piece is mapped there, and no work will touch it any more at these addresses.
    unsafe fn unmap(&self, piece: &Piece, at: (&E::Memory, u64)) -> Result<()>;

    /// Gives a piece back to the driver. It counts as gone even if this fails.
    ///
    /// # Safety
    /// The piece is this executor's, and is mapped nowhere.
    unsafe fn destroy(&self, piece: Piece) -> Result<()>;

    /// A descriptor for another process to [`import`](Self::import). The memory lasts until that is
    /// closed, even if the piece is destroyed. By default it is unsupported.
    ///
    /// # Safety
    /// The piece is this executor's.
    #[cfg(unix)]
    unsafe fn export(&self, _piece: &Piece) -> Result<OwnedFd> {
        Err(super::Error::lacks("share its pages with other processes"))
    }

    /// A piece that is the same memory as an exported one. By default it is unsupported.
    ///
    /// # Safety
    /// The descriptor is from [`export`](Self::export) on this kind of executor, of `size` bytes.
    #[cfg(unix)]
    unsafe fn import(&self, _descriptor: BorrowedFd<'_>, _size: u64) -> Result<Piece> {
        Err(super::Error::lacks("share its pages with other processes"))
    }
}

/// Images. Each side of one is from 1 to its [`max_extent`](Self::max_extent).
///
/// # Safety
/// - An image touches only its layout's bytes. With a pitch, texel (x, y) lies at
///   `y * pitch + x * format.bytes()`, and making the image changes no byte.
/// - Its work runs in the stream's order, as that of [`Transfers`](crate::Transfers) does.
/// - An image may be dropped after the memory under it is freed.
pub unsafe trait Textures<E: Executor> {
    /// The largest width and height.
    fn max_extent(&self) -> [u64; 2];

    /// How such an image is stored. The answer is always the same.
    fn layout(&self, desc: ImageDesc) -> Result<ImageLayout>;

    /// Makes an image that is ready for later work on `stream`.
    ///
    /// # Safety
    /// `over` is given exactly if the layout is [in a buffer](ImageLayout::in_buffer). It then has
    /// the layout's size and alignment, and is free of races until the stream has passed.
    unsafe fn create_image(
        &self,
        stream: &E::Stream,
        desc: ImageDesc,
        over: Option<(&E::Memory, u64)>,
    ) -> Result<ImageObject>;

    /// Sets every texel. It has finished with `data` when it returns, even with an error.
    ///
    /// # Safety
    /// The image is this executor's, of `desc`, and free of races. `data` is all its rows, unpadded.
    unsafe fn upload_image(
        &self,
        stream: &E::Stream,
        image: &ImageObject,
        desc: ImageDesc,
        data: &[u8],
    ) -> Result<()>;

    /// Reads every texel and waits. It has finished with `data` when it returns, even with an error.
    ///
    /// # Safety
    /// As for [`upload_image`](Self::upload_image).
    unsafe fn download_image(
        &self,
        stream: &E::Stream,
        image: &ImageObject,
        desc: ImageDesc,
        data: &mut [u8],
    ) -> Result<()>;
}
