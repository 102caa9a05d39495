//! gpu-allocator with its default settings, as a peer of the C benchmark in `binding/`.
//!
//! Each function has the contract that `binding/peers.h` implies: valid handles, used once.

use ash::vk;
use gpu_allocator::MemoryLocation;
use gpu_allocator::vulkan::{
    Allocation, AllocationCreateDesc, AllocationScheme, Allocator, AllocatorCreateDesc,
};
use std::sync::Mutex;

/// The other two can be shared between threads, so this has a lock.
struct Peer(Mutex<Allocator>, ash::Device);

#[unsafe(no_mangle)]
unsafe extern "C" fn gpu_allocator_open(
    get_instance_proc_addr: vk::PFN_vkGetInstanceProcAddr,
    instance: vk::Instance,
    physical_device: vk::PhysicalDevice,
    device: vk::Device,
) -> Option<Box<Peer>> {
    // SAFETY: the handles are that loader's.
    let (device, instance) = unsafe {
        let instance = ash::Instance::load(
            &ash::StaticFn {
                get_instance_proc_addr,
            },
            instance,
        );
        (ash::Device::load(instance.fp_v1_0(), device), instance)
    };
    let allocator = Allocator::new(&AllocatorCreateDesc {
        instance,
        device: device.clone(),
        physical_device,
        debug_settings: Default::default(),
        buffer_device_address: false,
        allocation_sizes: Default::default(),
    });
    Some(Box::new(Peer(allocator.ok()?.into(), device)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn gpu_allocator_bind(
    peer: &Peer,
    buffer: vk::Buffer,
    image: vk::Image,
) -> Option<Box<Allocation>> {
    let (Peer(allocator, device), linear) = (peer, image == vk::Image::null());
    // SAFETY: the buffer or image is the device's, and has no memory.
    unsafe {
        let wanted = AllocationCreateDesc {
            name: "",
            requirements: match linear {
                true => device.get_buffer_memory_requirements(buffer),
                false => device.get_image_memory_requirements(image),
            },
            location: MemoryLocation::GpuOnly,
            linear,
            allocation_scheme: AllocationScheme::GpuAllocatorManaged,
        };
        let memory = allocator.lock().ok()?.allocate(&wanted).ok()?;
        let bound = match linear {
            true => device.bind_buffer_memory(buffer, memory.memory(), memory.offset()),
            false => device.bind_image_memory(image, memory.memory(), memory.offset()),
        };
        bound.ok().map(|()| Box::new(memory))
    }
}

#[unsafe(no_mangle)]
extern "C" fn gpu_allocator_free(peer: &Peer, memory: Box<Allocation>) {
    _ = peer.0.lock().map(|mut allocator| allocator.free(*memory));
}

#[unsafe(no_mangle)]
extern "C" fn gpu_allocator_close(_: Box<Peer>) {}
