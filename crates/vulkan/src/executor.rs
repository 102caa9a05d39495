//! A Vulkan device.

use crate::context::Context;
use crate::error::unsupported;
use crate::heap::ALIGNMENT;
use crate::instance::Instance;
use crate::memory::Source;
use crate::pager::Pager;
use crate::staging::Staging;
use crate::{VulkanFence, VulkanMemory, VulkanStream};
use ash::vk;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use stowage_core::{DeviceInfo, Executor, Result, Space, Textures, Transfers, VirtualMemory};

/// One Vulkan 1.2 device, and one family of its queues.
#[derive(Debug)]
pub struct Vulkan {
    pub(crate) staging: ManuallyDrop<Staging>,
    /// Or why the device cannot page.
    pub(crate) pager: Result<Pager>,
    pub(crate) force_staging: bool,
    pub(crate) optimal_tiling: bool,
    pub(crate) streams_made: AtomicUsize,
    pub(crate) source: ManuallyDrop<Source>,
    pub(crate) context: Arc<Context>,
}

impl Vulkan {
    /// The number of devices. Without any, the error says what is missing.
    pub fn count() -> Result<u32> {
        Ok(Instance::create(None)?.devices()?.len() as u32)
    }

    /// Whether any device is a GPU with Vulkan 1.2. A software driver, such as lavapipe, is not.
    pub fn has_gpu() -> bool {
        Instance::create(None).is_ok_and(|instance| instance.has_gpu())
    }

    /// All the device memory that this has from the driver, [`staging_bytes`](Self::staging_bytes)
    /// included, as gpu-allocator counts it.
    pub fn driver_bytes(&self) -> u64 {
        self.source.capacity()
    }

    /// The fixed amount of host-visible memory, just over 4 MiB, that uploads and downloads pass
    /// through. No limit counts it: it shows as the pinned space's
    /// [`overhead_bytes`](stowage_core::Usage::overhead_bytes).
    pub fn staging_bytes(&self) -> u64 {
        self.staging.size
    }

    /// Fails, with the reason, if the device has no virtual memory. It then has no `paged` pool, no
    /// growable buffers and no sleep.
    pub fn check_paging(&self) -> Result<()> {
        self.pager.as_ref().map(drop).map_err(Clone::clone)
    }
}

// SAFETY: each allocation is device memory of its own. Every submission begins and ends with a
// barrier over all commands and the host, and its signal follows all earlier work on the queue.
unsafe impl Executor for Vulkan {
    type Memory = VulkanMemory;
    type Stream = VulkanStream;
    type Fence = VulkanFence;

    fn info(&self) -> DeviceInfo {
        let mut info = self.source.heaps.info.clone();
        info.paging = self.pager.as_ref().ok().map(|pager| pager.paging);
        info
    }

    fn allocate(&self, size: u64, space: Space) -> Result<VulkanMemory> {
        let memory = self.source.allocate(size, space)?;
        if let Some(start) = self.host_address(&memory) {
            // SAFETY: the memory is new, and all mapped. A host slice must be of initialised bytes.
            unsafe { start.write_bytes(0, size as usize) };
        }
        Ok(memory)
    }

    unsafe fn free(&self, memory: VulkanMemory) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match memory.reserved {
                Some(size) => self.free_reservation(memory.buffer, size),
                None => self.source.free(memory),
            }
        }
    }

    fn create_stream(&self) -> Result<VulkanStream> {
        let queues = &self.context.queues;
        let turn = self.streams_made.fetch_add(1, Relaxed);
        let index = turn.checked_rem(queues.len()).ok_or_else(|| {
            unsupported("the Vulkan device was adopted without a queue; use `Vulkan::adopt_stream` or `Vulkan::adopt_timeline`")
        })?;
        VulkanStream::on_queue(&self.context, queues[index])
    }

    fn retire_stream(&self, stream: &VulkanStream) {
        stream.retire();
    }

    fn is_locked_by_caller(&self, stream: &VulkanStream) -> bool {
        stream.is_locked_by_caller()
    }

    fn record_fence(&self, stream: &VulkanStream) -> Result<VulkanFence> {
        stream.record_fence()
    }

    fn is_submitted(&self, fence: &VulkanFence) -> bool {
        fence.is_submitted()
    }

    fn wait_fence(&self, fence: &VulkanFence, timeout: Duration) -> Result<bool> {
        fence.wait(timeout)
    }

    fn order_after(&self, stream: &VulkanStream, fence: &VulkanFence) -> Result<()> {
        stream.order_after(fence)
    }

    fn round_size(&self, size: u64, _: Space) -> u64 {
        size.checked_next_multiple_of(self.source.heaps.granule)
            .unwrap_or(size)
    }

    // Pools align by these two addresses, and descriptors need aligned offsets. So an address that
    // is not itself aligned is kept from them.
    fn device_address(&self, memory: &VulkanMemory) -> Option<u64> {
        memory
            .address
            .filter(|address| address.is_multiple_of(ALIGNMENT))
    }

    fn host_address(&self, memory: &VulkanMemory) -> Option<NonNull<u8>> {
        let aligned = |start: &NonNull<u8>| start.addr().get().is_multiple_of(ALIGNMENT as usize);
        let start = memory.mapping(vk::MemoryPropertyFlags::empty());
        start.filter(|start| memory.space == Space::Pinned && aligned(start))
    }

    fn free_memory(&self) -> Option<u64> {
        self.source.heaps.free_memory(&self.context)
    }

    fn overhead_bytes(&self, space: Space) -> u64 {
        match space {
            Space::Pinned => self.staging.size,
            _ => self.pager.as_ref().map_or(0, Pager::leaving_bytes),
        }
    }

    fn virtual_memory(&self) -> Option<&dyn VirtualMemory<Self>> {
        self.pager.is_ok().then_some(self)
    }

    fn textures(&self) -> Option<&dyn Textures<Self>> {
        Some(self)
    }

    fn transfers(&self) -> Option<&dyn Transfers<Self>> {
        Some(self)
    }
}

impl Drop for Vulkan {
    fn drop(&mut self) {
        self.pager.iter_mut().for_each(Pager::stop);
        // A pending fill may still read the staging memory's table, so in doubt all is leaked.
        if !self.context.drain() {
            return;
        }
        // SAFETY: our work has ended, and the fields are not used again. A drop has nobody to tell.
        unsafe {
            let source = ManuallyDrop::take(&mut self.source);
            let _ = source.free(ManuallyDrop::take(&mut self.staging).memory);
        }
    }
}
