//! An executor between core and the one under test, which counts and can refuse.

// A method left to its default here would go untested in every backend.
#![warn(clippy::missing_trait_methods)]

mod textures;

#[cfg(unix)]
use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;
use stowage_core::{
    DeviceInfo, Error, ErrorKind, Executor, Piece, Result, Space, Textures, Transfers,
    VirtualMemory,
};

#[derive(Default)]
pub(crate) struct Counts {
    bytes: AtomicU64,
    peak_bytes: AtomicU64,
    objects: AtomicU64,
    requests: AtomicU64,
    refusing: AtomicBool,
}

impl Counts {
    pub fn bytes(&self) -> u64 {
        self.bytes.load(SeqCst)
    }

    pub fn peak_bytes(&self) -> u64 {
        self.peak_bytes.load(SeqCst)
    }

    /// The allocations and reservations that exist.
    pub fn objects(&self) -> u64 {
        self.objects.load(SeqCst)
    }

    /// The calls that asked for memory, refused ones included.
    pub fn requests(&self) -> u64 {
        self.requests.load(SeqCst)
    }

    /// Makes the driver seem full. Really filling one can end the process.
    pub fn refuse(&self, refusing: bool) {
        self.refusing.store(refusing, SeqCst);
    }

    fn take<T>(&self, size: u64, call: impl FnOnce() -> Result<T>) -> Result<T> {
        self.requests.fetch_add(1, SeqCst);
        if self.refusing.load(SeqCst) {
            return Err(Error::new(ErrorKind::OutOfMemory, "refused by the suite"));
        }
        let taken = call()?;
        let bytes = self.bytes.fetch_add(size, SeqCst) + size;
        self.peak_bytes.fetch_max(bytes, SeqCst);
        Ok(taken)
    }
}

pub(crate) struct Watched<E> {
    inner: Arc<E>,
    pub counts: Arc<Counts>,
}

pub(crate) struct Memory<E: Executor> {
    /// Boxed, as in core, in case its address points into it.
    inner: Box<E::Memory>,
    /// Zero for a reservation, whose pieces are counted.
    bytes: u64,
}

type Place<'a, E> = (&'a Memory<E>, u64);

impl<E: Executor> Watched<E> {
    pub fn new(inner: Arc<E>) -> Self {
        let counts = Arc::default();
        Self { inner, counts }
    }

    fn track(&self, memory: E::Memory, bytes: u64) -> Memory<E> {
        self.counts.objects.fetch_add(1, SeqCst);
        let inner = Box::new(memory);
        Memory { inner, bytes }
    }

    fn data(&self) -> Result<&dyn Transfers<E>> {
        self.inner.transfers().ok_or_else(withdrawn)
    }

    fn pages(&self) -> Result<&dyn VirtualMemory<E>> {
        self.inner.virtual_memory().ok_or_else(withdrawn)
    }
}

fn withdrawn() -> Error {
    Error::new(ErrorKind::Driver, "the executor withdrew an ability")
}

fn at<E: Executor>((memory, offset): Place<'_, E>) -> (&E::Memory, u64) {
    (&memory.inner, offset)
}

// SAFETY: every call goes to the inner executor unchanged, or is refused.
unsafe impl<E: Executor> Executor for Watched<E> {
    type Memory = Memory<E>;
    type Stream = E::Stream;
    type Fence = E::Fence;

    fn info(&self) -> DeviceInfo {
        self.inner.info()
    }

    fn allocate(&self, size: u64, space: Space) -> Result<Memory<E>> {
        let memory = self
            .counts
            .take(size, || self.inner.allocate(size, space))?;
        Ok(self.track(memory, size))
    }

    unsafe fn free(&self, memory: Memory<E>) -> Result<()> {
        self.counts.bytes.fetch_sub(memory.bytes, SeqCst);
        // SAFETY: the caller's promise.
        unsafe { self.inner.free(*memory.inner) }?;
        // Only on success, so that a failure which core merely logs fails the case.
        self.counts.objects.fetch_sub(1, SeqCst);
        Ok(())
    }

    fn create_stream(&self) -> Result<E::Stream> {
        self.inner.create_stream()
    }

    fn retire_stream(&self, stream: &E::Stream) {
        self.inner.retire_stream(stream);
    }

    fn is_locked_by_caller(&self, stream: &E::Stream) -> bool {
        self.inner.is_locked_by_caller(stream)
    }

    fn record_fence(&self, stream: &E::Stream) -> Result<E::Fence> {
        self.inner.record_fence(stream)
    }

    fn is_submitted(&self, fence: &E::Fence) -> bool {
        self.inner.is_submitted(fence)
    }

    fn wait_fence(&self, fence: &E::Fence, timeout: Duration) -> Result<bool> {
        self.inner.wait_fence(fence, timeout)
    }

    fn order_after(&self, stream: &E::Stream, fence: &E::Fence) -> Result<()> {
        self.inner.order_after(stream, fence)
    }

    fn round_size(&self, size: u64, space: Space) -> u64 {
        self.inner.round_size(size, space)
    }

    fn device_address(&self, memory: &Memory<E>) -> Option<u64> {
        self.inner.device_address(&memory.inner)
    }

    fn host_address(&self, memory: &Memory<E>) -> Option<NonNull<u8>> {
        self.inner.host_address(&memory.inner)
    }

    fn free_memory(&self) -> Option<u64> {
        self.inner.free_memory()
    }

    fn overhead_bytes(&self, space: Space) -> u64 {
        self.inner.overhead_bytes(space)
    }

    fn is_capturing(&self, stream: &E::Stream) -> Result<bool> {
        self.inner.is_capturing(stream)
    }

    fn textures(&self) -> Option<&dyn Textures<Self>> {
        self.inner.textures().map(|_| self as _)
    }

    fn transfers(&self) -> Option<&dyn Transfers<Self>> {
        self.inner.transfers().map(|_| self as _)
    }

    fn virtual_memory(&self) -> Option<&dyn VirtualMemory<Self>> {
        self.inner.virtual_memory().map(|_| self as _)
    }
}

// SAFETY: as above.
unsafe impl<E: Executor> Transfers<Self> for Watched<E> {
    unsafe fn fill(&self, on: &E::Stream, to: Place<'_, E>, len: u64, value: u8) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.data()?.fill(on, at(to), len, value) }
    }

    unsafe fn upload(&self, on: &E::Stream, to: Place<'_, E>, data: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.data()?.upload(on, at(to), data) }
    }

    unsafe fn download(&self, on: &E::Stream, from: Place<'_, E>, data: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.data()?.download(on, at(from), data) }
    }

    unsafe fn copy(
        &self,
        on: &E::Stream,
        to: Place<'_, E>,
        from: Place<'_, E>,
        len: u64,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.data()?.copy(on, at(to), at(from), len) }
    }
}

// SAFETY: as above.
unsafe impl<E: Executor> VirtualMemory<Self> for Watched<E> {
    fn reserve(&self, size: u64) -> Result<Memory<E>> {
        Ok(self.track(self.pages()?.reserve(size)?, 0))
    }

    fn create(&self, size: u64) -> Result<Piece> {
        self.counts.take(size, || self.pages()?.create(size))
    }

    unsafe fn map(&self, pieces: &[&Piece], to: Place<'_, E>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.pages()?.map(pieces, at(to)) }
    }

    unsafe fn unmap(&self, piece: &Piece, place: Place<'_, E>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.pages()?.unmap(piece, at(place)) }
    }

    unsafe fn destroy(&self, piece: Piece) -> Result<()> {
        let size = piece.size();
        // SAFETY: the caller's promise.
        unsafe { self.pages()?.destroy(piece) }?;
        self.counts.bytes.fetch_sub(size, SeqCst);
        Ok(())
    }

    #[cfg(unix)]
    unsafe fn export(&self, piece: &Piece) -> Result<OwnedFd> {
        // SAFETY: the caller's promise.
        unsafe { self.pages()?.export(piece) }
    }

    #[cfg(unix)]
    unsafe fn import(&self, descriptor: BorrowedFd<'_>, size: u64) -> Result<Piece> {
        // SAFETY: the caller's promise.
        let import = || unsafe { self.pages()?.import(descriptor, size) };
        self.counts.take(size, import)
    }
}
