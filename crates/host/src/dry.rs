//! A device that counts bytes and holds none.

use std::time::Duration;
use stowage_core::{DeviceInfo, Executor, Paging, Result, Space, Textures, VirtualMemory};

/// A device of 16 TiB with CUDA's alignment, page size and mapping cost, for finding out what a
/// pool would hold. Its buffers have no address and no contents, and its streams are always idle.
#[derive(Debug, Clone)]
pub struct Dry {
    ordinal: u32,
}

impl Dry {
    /// A device with any ordinal.
    pub fn new(ordinal: u32) -> Self {
        Self { ordinal }
    }
}

// SAFETY: nothing can reach the memory, and there is no work.
unsafe impl Executor for Dry {
    type Memory = ();
    type Stream = ();
    type Fence = ();

    fn info(&self) -> DeviceInfo {
        let mut info = DeviceInfo::new("dry", self.ordinal, "no memory, only counts", 16 << 40);
        (info.region_alignment, info.synchronous) = (1 << 30, true);
        info.paging = Some(Paging::new(2 << 20, Duration::from_micros(200)));
        info
    }

    fn allocate(&self, _: u64, _: Space) -> Result<()> {
        Ok(())
    }

    unsafe fn free(&self, _: ()) -> Result<()> {
        Ok(())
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
unsafe impl VirtualMemory<Dry> for Dry {
    fn reserve(&self, _: u64) -> Result<()> {
        Ok(())
    }

    unsafe fn map(&self, _: &(), _: u64, _: u64) -> Result<()> {
        Ok(())
    }

    unsafe fn unmap(&self, _: &(), _: u64, _: u64) -> Result<()> {
        Ok(())
    }

    unsafe fn remap(&self, _: &(), _: u64, _: u64, _: u64) -> Result<()> {
        Ok(())
    }
}
