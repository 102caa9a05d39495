//! The host as a device.

use crate::HostMemory;
use crate::system::{huge_page_size, page_size_and_total};
use std::ptr::NonNull;
use std::time::Duration;
use stowage_core::{DeviceInfo, Executor, Result, Space, Textures, Transfers};

/// The host's memory. Its streams finish each call before it returns.
#[derive(Debug, Clone)]
pub struct Host {
    ordinal: u32,
    page_size: u64,
    huge_page_size: Option<u64>,
    total_memory: u64,
    #[cfg(target_os = "linux")]
    pub(crate) linux_release: [u32; 2],
}

impl Host {
    /// A device with any ordinal. All share the machine's memory, and each has its own limit.
    /// In a container, the device's total memory is the container's limit.
    pub fn new(ordinal: u32) -> Self {
        let (page_size, total_memory) = page_size_and_total();
        Self {
            ordinal,
            page_size,
            huge_page_size: huge_page_size(),
            total_memory,
            #[cfg(target_os = "linux")]
            linux_release: crate::system::linux_release(),
        }
    }

    /// An estimate of how much more the process can touch without swapping or being killed. Only
    /// Linux gives one.
    pub fn available_memory(&self) -> Option<u64> {
        crate::system::available_memory(self.total_memory)
    }
}

// SAFETY: each allocation is a private mapping of its own, and no work outlasts its call.
unsafe impl Executor for Host {
    type Memory = HostMemory;
    type Stream = ();
    type Fence = ();

    fn info(&self) -> DeviceInfo {
        let mut info = DeviceInfo::new("host", self.ordinal, "host memory", self.total_memory);
        (info.alignment, info.region_alignment, info.synchronous) = (64, self.page_size, true);
        let mut paging = stowage_core::Paging::new(self.page_size);
        paging.preferred_page_size = crate::memory::HUGE_PAGE;
        #[cfg(target_os = "linux")]
        {
            paging.address_space = crate::system::address_space();
        }
        info.paging = Some(paging);
        info
    }

    fn allocate(&self, size: u64, _: Space) -> Result<HostMemory> {
        HostMemory::allocate(size, self.huge_page_size)
    }

    unsafe fn free(&self, memory: HostMemory) -> Result<()> {
        drop(memory);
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

    fn round_size(&self, size: u64, _: Space) -> u64 {
        size.next_multiple_of(self.page_size)
    }

    fn device_address(&self, memory: &HostMemory) -> Option<u64> {
        Some(memory.start().expose_provenance().get() as u64)
    }

    fn host_address(&self, memory: &HostMemory) -> Option<NonNull<u8>> {
        Some(memory.start())
    }

    fn textures(&self) -> Option<&dyn Textures<Self>> {
        Some(self)
    }

    fn transfers(&self) -> Option<&dyn Transfers<Self>> {
        Some(self)
    }

    #[cfg(target_os = "linux")]
    fn virtual_memory(&self) -> Option<&dyn stowage_core::VirtualMemory<Self>> {
        Some(self)
    }
}
