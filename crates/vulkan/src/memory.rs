//! Device memory, each allocation with one buffer over all of it.

use crate::context::Context;
use crate::error::{allocation_failed, failed};
use crate::heap::{Heaps, create_buffer};
use ash::vk::{self, Handle};
use gpu_allocator::vulkan::{
    Allocation, AllocationCreateDesc, AllocationScheme, Allocator, AllocatorCreateDesc,
};
use gpu_allocator::{AllocatorDebugSettings, MemoryLocation};
use parking_lot::Mutex;
use std::ptr::NonNull;
use std::sync::Arc;
use stowage_core::{Error, ErrorKind, Result, Space};

/// One `VkDeviceMemory` and the `VkBuffer` that covers it. Images may be bound in it too.
///
/// Paged memory is a sparse `VkBuffer` instead, which has no one `VkDeviceMemory` and takes no image.
#[derive(Debug)]
pub struct VulkanMemory {
    pub(crate) buffer: vk::Buffer,
    pub(crate) address: Option<u64>,
    pub(crate) space: Space,
    allocation: Allocation,
    memory_type: u32,
    /// The size of a sparse buffer, whose allocation is null.
    pub(crate) reserved: Option<u64>,
}

impl VulkanMemory {
    /// The `VkBuffer`, bound at offset 0.
    pub fn raw_buffer(&self) -> u64 {
        self.buffer.as_raw()
    }

    /// The `VkDeviceMemory`, or zero for paged memory. Do not map, unmap or free it.
    pub fn raw_memory(&self) -> u64 {
        // SAFETY: only the handle's value is taken.
        unsafe { self.allocation.memory() }.as_raw()
    }

    /// The index of its memory type.
    pub fn memory_type(&self) -> u32 {
        self.memory_type
    }

    /// Where the host can reach it, if it is coherent and has these properties too.
    pub(crate) fn mapping(&self, also: vk::MemoryPropertyFlags) -> Option<NonNull<u8>> {
        let wanted = vk::MemoryPropertyFlags::HOST_COHERENT | also;
        let has_all = self.allocation.memory_properties().contains(wanted);
        Some(self.allocation.mapped_ptr().filter(|_| has_all)?.cast())
    }
}

/// The allocator, and how many allocations it has.
#[derive(Debug)]
pub(crate) struct Allocations(Mutex<(Allocator, u32)>);

impl Allocations {
    /// # Safety
    /// It came from here, and no work or bind will touch it any more.
    pub unsafe fn free(&self, allocation: Allocation) -> Result<()> {
        let (allocator, count) = &mut *self.0.lock();
        *count -= u32::from(!allocation.is_null());
        allocator.free(allocation).map_err(allocation_failed)
    }
}

/// Takes memory from the driver and gives it back.
#[derive(Debug)]
pub(crate) struct Source {
    pub allocations: Arc<Allocations>,
    pub heaps: Heaps,
    context: Arc<Context>,
}

impl Source {
    pub fn new(context: &Arc<Context>, ordinal: u32, addresses: bool) -> Result<Self> {
        let allocator = Allocator::new(&AllocatorCreateDesc {
            instance: context.instance.raw.clone(),
            device: context.device.clone(),
            physical_device: context.physical,
            debug_settings: AllocatorDebugSettings::default(),
            buffer_device_address: addresses,
            allocation_sizes: Default::default(),
        });
        let allocator = allocator.map_err(allocation_failed)?;
        Ok(Self {
            allocations: Arc::new(Allocations(Mutex::new((allocator, 0)))),
            heaps: Heaps::survey(context, ordinal, addresses)?,
            context: context.clone(),
        })
    }

    pub fn capacity(&self) -> u64 {
        self.allocations.0.lock().0.capacity()
    }

    pub fn allocate(&self, size: u64, space: Space) -> Result<VulkanMemory> {
        if !(1..=self.heaps.info.largest_allocation).contains(&size) {
            return Err(Error::new(
                ErrorKind::TooLarge,
                format!("a Vulkan buffer here cannot have {size} bytes"),
            ));
        }
        let (mut memory, requirements) = self.unbacked(size, space, Default::default())?;
        match self.back(&mut memory, size, requirements) {
            Ok(()) => Ok(memory),
            Err(error) => {
                // SAFETY: no work has seen it. The first error is the one that names the cause.
                let _ = unsafe { self.free(memory) };
                Err(error)
            }
        }
    }

    /// Makes a sparse buffer, of a size that the device allows.
    pub fn reserve(&self, size: u64, flags: vk::BufferCreateFlags) -> Result<VulkanMemory> {
        let (mut memory, _) = self.unbacked(size, Space::Device, flags)?;
        memory.reserved = Some(size);
        self.find_address(&mut memory);
        Ok(memory)
    }

    fn unbacked(
        &self,
        size: u64,
        space: Space,
        flags: vk::BufferCreateFlags,
    ) -> Result<(VulkanMemory, vk::MemoryRequirements)> {
        let (buffer, needs) = create_buffer(&self.context.device, size, self.heaps.usage, flags)?;
        let memory = VulkanMemory {
            buffer,
            address: None,
            space,
            allocation: Allocation::default(),
            memory_type: self.heaps.memory_type(space),
            reserved: None,
        };
        Ok((memory, needs))
    }

    fn back(
        &self,
        memory: &mut VulkanMemory,
        size: u64,
        needs: vk::MemoryRequirements,
    ) -> Result<()> {
        // Mesa's V3DV adds one alignment to a buffer of whole pages.
        if needs.size > size + self.heaps.granule {
            let message = format!(
                "the driver wants {} bytes for a buffer of {size}, more than the limit was charged",
                needs.size
            );
            return Err(Error::new(ErrorKind::Driver, message));
        }
        memory.allocation = self.take(
            needs
                .size(size.max(needs.size))
                .memory_type_bits(1 << memory.memory_type),
        )?;
        let device = &self.context.device;
        // SAFETY: the memory is the buffer's alone, of a type and size that suit it.
        unsafe { device.bind_buffer_memory(memory.buffer, memory.allocation.memory(), 0) }
            .map_err(failed("vkBindBufferMemory"))?;
        self.find_address(memory);
        Ok(())
    }

    fn find_address(&self, memory: &mut VulkanMemory) {
        if self.heaps.has_addresses() {
            let info = vk::BufferDeviceAddressInfo::default().buffer(memory.buffer);
            // SAFETY: the feature is enabled, and the buffer is bound or sparse.
            memory.address = Some(unsafe { self.context.device.get_buffer_device_address(&info) });
        }
    }

    pub fn take(&self, requirements: vk::MemoryRequirements) -> Result<Allocation> {
        let (allocator, count) = &mut *self.allocations.0.lock();
        if *count >= self.heaps.most_allocations {
            let message = format!("the Vulkan driver allows no more than {count} allocations");
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        let allocation = allocator.allocate(&AllocationCreateDesc {
            name: "",
            requirements,
            location: MemoryLocation::Unknown,
            linear: true,
            // Managed memory comes in blocks of 4 MiB or more, which no limit would see. This has
            // the exact size, and being dedicated to no buffer, it takes any buffer or image.
            allocation_scheme: AllocationScheme::DedicatedBuffer(vk::Buffer::null()),
        });
        *count += u32::from(allocation.is_ok());
        allocation.map_err(allocation_failed)
    }

    /// # Safety
    /// The memory came from [`allocate`](Self::allocate), and no work will touch it any more.
    pub unsafe fn free(&self, memory: VulkanMemory) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            self.context.device.destroy_buffer(memory.buffer, None);
            self.allocations.free(memory.allocation)
        }
    }
}
