//! The peers on Vulkan. Neither pays for the `VkBuffer` that it would still have to make and bind.

use crate::Backend;
use crate::replay::{Peer, nanoseconds_per_event, warm};
use anyhow::{Context, Result};
use ash::vk;
use gpu_allocator::MemoryLocation;
use gpu_allocator::vulkan::{
    AllocationCreateDesc, AllocationScheme, Allocator, AllocatorCreateDesc,
};
use stowage_core::Device;
use stowage_pool::Policy;
use stowage_trace::Trace;
use stowage_vulkan::{Vulkan, ash_0_38};

pub const BACKEND: Backend = Backend {
    name: "vulkan",
    open: |ordinal| Device::new(Vulkan::new(ordinal)?),
    peers: &[
        Peer {
            name: "paged",
            time: |device, trace| warm(Policy::PAGED, device, trace),
            target: None,
        },
        Peer {
            name: "vkAllocateMemory",
            time: driver,
            target: None,
        },
        Peer {
            name: "gpu-allocator",
            time: gpu_allocator,
            target: Some(5.0),
        },
    ],
};

/// The executor, and the memory type that its pools use.
fn executor_and_type(device: &Device) -> Result<(&Vulkan, u32)> {
    let buffer = Policy::DIRECT.pool(device)?.allocate(1)?;
    let memory_type = buffer.memory::<Vulkan>().map(|memory| memory.memory_type());
    device
        .executor()
        .zip(memory_type)
        .context("not a Vulkan device")
}

fn driver(device: &Device, trace: &Trace) -> Result<f64> {
    let (vulkan, memory_type) = executor_and_type(device)?;
    let info = vk::MemoryAllocateInfo::default().memory_type_index(memory_type);
    nanoseconds_per_event(
        trace,
        &mut ash_0_38::device(vulkan),
        // SAFETY: the type is the device's, and the size is above zero.
        |device, size| Ok(unsafe { device.allocate_memory(&info.allocation_size(size), None)? }),
        |device, memory| {
            // SAFETY: each allocation is unused, and freed once.
            unsafe { device.free_memory(memory, None) };
            Ok(())
        },
    )
}

/// With its default settings, and without the lock that threads would need around it.
fn gpu_allocator(device: &Device, trace: &Trace) -> Result<f64> {
    let (vulkan, memory_type) = executor_and_type(device)?;
    let mut allocator = Allocator::new(&AllocatorCreateDesc {
        instance: ash_0_38::instance(vulkan).clone(),
        device: ash_0_38::device(vulkan).clone(),
        physical_device: ash_0_38::physical_device(vulkan),
        debug_settings: Default::default(),
        buffer_device_address: false,
        allocation_sizes: Default::default(),
    })?;
    let requirements = vk::MemoryRequirements::default()
        .alignment(device.info().alignment)
        .memory_type_bits(1 << memory_type);
    nanoseconds_per_event(
        trace,
        &mut allocator,
        |allocator, size| {
            Ok(allocator.allocate(&AllocationCreateDesc {
                name: "",
                requirements: requirements.size(size),
                location: MemoryLocation::GpuOnly,
                linear: true,
                allocation_scheme: AllocationScheme::GpuAllocatorManaged,
            })?)
        },
        |allocator, allocation| Ok(allocator.free(allocation)?),
    )
}
