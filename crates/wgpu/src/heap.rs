//! The Vulkan memory under a wgpu device.

use crate::error::{failed, unsupported};
use ash::vk::{self, BufferUsageFlags as Usage};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use stowage_core::{Error, ErrorKind, Result};

/// Every buffer has all of these, so that all have the same alignment and memory types. wgpu itself
/// keeps each to the usages that were asked for.
const USAGE: Usage = Usage::from_raw(
    Usage::TRANSFER_SRC.as_raw()
        | Usage::TRANSFER_DST.as_raw()
        | Usage::STORAGE_BUFFER.as_raw()
        | Usage::UNIFORM_BUFFER.as_raw()
        | Usage::INDIRECT_BUFFER.as_raw()
        | Usage::VERTEX_BUFFER.as_raw()
        | Usage::INDEX_BUFFER.as_raw(),
);
/// wgpu needs allocations too, and does not say how many it has.
const SHARE_OF_ALLOCATIONS: u32 = 2;

pub(crate) struct Heap {
    pub raw: ash::Device,
    pub size: u64,
    pub alignment: u64,
    memory_type: u32,
    allocations_left: AtomicU32,
    /// Keeps the `VkDevice` alive.
    _gpu: wgpu::Device,
}

impl Heap {
    /// `None` if the device is not on Vulkan.
    pub fn of(gpu: &wgpu::Device) -> Result<Option<Self>> {
        // SAFETY: nothing of wgpu's is destroyed or changed through it.
        let Some(hal) = (unsafe { gpu.as_hal::<wgpu::hal::api::Vulkan>() }) else {
            return Ok(None);
        };
        let (raw, physical) = (hal.raw_device().clone(), hal.raw_physical_device());
        let instance = hal.shared_instance().raw_instance();
        // The lookup tells the layer of `stowage run` not to count this process's memory again.
        // SAFETY: the device is alive, and a driver answers an unknown name with null.
        unsafe { instance.get_device_proc_addr(raw.handle(), c"vkCountsItselfSTOWAGE".as_ptr()) };
        let (probe, needs) = create_buffer(&raw, wgpu::COPY_BUFFER_ALIGNMENT)?;
        // SAFETY: the probe is ours and unused, and the physical device is of this instance.
        let (memory, limits) = unsafe {
            raw.destroy_buffer(probe, None);
            (
                instance.get_physical_device_memory_properties(physical),
                instance.get_physical_device_properties(physical).limits,
            )
        };
        // Drivers list the plainest types first.
        let suits = |&(index, kind): &(u32, &vk::MemoryType)| {
            needs.memory_type_bits >> index & 1 == 1
                && (kind.property_flags).contains(vk::MemoryPropertyFlags::DEVICE_LOCAL)
        };
        let (memory_type, kind) = ((0..).zip(memory.memory_types_as_slice()).find(suits))
            .ok_or_else(|| unsupported("the device has no device-local memory for buffers"))?;
        Ok(Some(Self {
            raw,
            size: memory.memory_heaps[kind.heap_index as usize].size,
            alignment: needs.alignment,
            memory_type,
            allocations_left: (limits.max_memory_allocation_count / SHARE_OF_ALLOCATIONS).into(),
            _gpu: gpu.clone(),
        }))
    }

    pub fn allocate(&self, size: u64) -> Result<vk::DeviceMemory> {
        let left = &self.allocations_left;
        if (left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1))).is_err() {
            let message = "the pools have their half of the driver's `maxMemoryAllocationCount`";
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        let info = (vk::MemoryAllocateInfo::default().allocation_size(size))
            .memory_type_index(self.memory_type);
        // SAFETY: the device is alive, and the type is one of its own.
        unsafe { self.raw.allocate_memory(&info, None) }.map_err(|result| {
            left.fetch_add(1, Relaxed);
            failed("vkAllocateMemory", result)
        })
    }

    /// # Safety
    /// The memory came from here, and no work will touch it any more.
    pub unsafe fn free(&self, memory: vk::DeviceMemory) {
        // SAFETY: the caller's promise.
        unsafe { self.raw.free_memory(memory, None) };
        self.allocations_left.fetch_add(1, Relaxed);
    }
}

/// A buffer with no memory yet, and what it needs. The size is one that the device allows.
pub(crate) fn create_buffer(
    device: &ash::Device,
    size: u64,
) -> Result<(vk::Buffer, vk::MemoryRequirements)> {
    let info = vk::BufferCreateInfo::default().size(size).usage(USAGE);
    // SAFETY: the device is alive, and these usages need no feature.
    unsafe {
        let created = device.create_buffer(&info, None);
        let buffer = created.map_err(|result| failed("vkCreateBuffer", result))?;
        Ok((buffer, device.get_buffer_memory_requirements(buffer)))
    }
}
