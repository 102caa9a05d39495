//! A device that counts bytes and holds none.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use stowage_core::{DeviceInfo, Executor, Paging, Piece, Result, Space, Textures, VirtualMemory};

const PAGE: u64 = 2 << 20;
/// What CUDA's calls take for a piece of 2 MiB on an A100, in microseconds, by kvcached's benchmark.
const CREATE: u64 = 192;
const MAP: u64 = 38;
const UNMAP: u64 = 26;

/// A device of 16 TiB with CUDA's alignment, rounding, pages and costs, for finding out what a pool
/// would hold. Its buffers have no address and no contents.
///
/// Its streams keep their frees apart as a GPU's do, and are always idle. [`Lagging`](crate::Lagging)
/// has streams that run behind.
#[derive(Debug, Clone)]
pub struct Dry {
    ordinal: u32,
    microseconds: Arc<AtomicU64>,
    piece_calls: Arc<AtomicU64>,
}

impl Dry {
    /// A device with any ordinal. Its clones count their time together.
    pub fn new(ordinal: u32) -> Self {
        Self {
            ordinal,
            microseconds: Arc::default(),
            piece_calls: Arc::default(),
        }
    }

    /// The time that CUDA would have taken for the calls so far: 230 us to make a piece, 38 to map it
    /// at a further place, and 26 to unmap it from one, so 64 to move it. It is assumed that the
    /// size does not matter, and that a region costs what a piece does.
    pub fn modelled_driver_time(&self) -> Duration {
        Duration::from_micros(self.microseconds.load(Relaxed))
    }

    /// How many pieces of physical memory have been created or destroyed so far.
    pub fn pieces_created_or_destroyed(&self) -> u64 {
        self.piece_calls.load(Relaxed)
    }

    fn spend(&self, microseconds: u64) -> Result<()> {
        self.microseconds.fetch_add(microseconds, Relaxed);
        Ok(())
    }
}

// SAFETY: nothing can reach the memory, and there is no work.
unsafe impl Executor for Dry {
    type Memory = ();
    type Stream = ();
    type Fence = ();

    fn info(&self) -> DeviceInfo {
        let mut info = DeviceInfo::new("dry", self.ordinal, "no memory, only counts", 16 << 40);
        let mut paging = Paging::new(PAGE);
        paging.aliasing = true;
        (info.region_alignment, info.paging) = (1 << 30, Some(paging));
        info.free_may_wait = true;
        info
    }

    fn allocate(&self, _: u64, _: Space) -> Result<()> {
        self.spend(CREATE + MAP)
    }

    unsafe fn free(&self, _: ()) -> Result<()> {
        self.spend(UNMAP)
    }

    fn round_size(&self, size: u64, space: Space) -> u64 {
        match space == Space::Device && size > PAGE / 2 {
            true => size.next_multiple_of(PAGE),
            false => size,
        }
    }

    fn create_stream(&self) -> Result<()> {
        Ok(())
    }

    fn record_fence(&self, _: &()) -> Result<()> {
        Ok(())
    }

    fn wait_fence(&self, _: &(), _: Duration) -> Result<bool> {
        Ok(true)
    }

    fn textures(&self) -> Option<&dyn Textures<Self>> {
        Some(self)
    }

    fn virtual_memory(&self) -> Option<&dyn VirtualMemory<Self>> {
        Some(self)
    }
}

// SAFETY: nothing can reach the memory.
unsafe impl<E: Executor<Memory = ()>> VirtualMemory<E> for Dry {
    fn reserve(&self, _: u64) -> Result<()> {
        Ok(())
    }

    fn create(&self, size: u64) -> Result<Piece> {
        self.piece_calls.fetch_add(1, Relaxed);
        self.spend(CREATE).map(|()| Piece::new(size, ()))
    }

    unsafe fn map(&self, pieces: &[&Piece], _: (&(), u64)) -> Result<()> {
        self.spend(MAP * pieces.len() as u64)
    }

    unsafe fn unmap(&self, _: &Piece, _: (&(), u64)) -> Result<()> {
        self.spend(UNMAP)
    }

    unsafe fn destroy(&self, _: Piece) -> Result<()> {
        self.piece_calls.fetch_add(1, Relaxed);
        Ok(())
    }
}
