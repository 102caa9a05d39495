//! Logical devices.

use super::instance::{INSTANCES, Instance, Physical};
use super::loader::{self, Registry};
use super::sparse::Binder;
use crate::guard::guarded;
use ash::vk::{self, Handle};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::ffi::CStr;
use std::ptr::null;
use std::sync::Arc;
use stowage::Buffer;

pub static DEVICES: Registry<Device> = Registry::new();

pub struct Device {
    pub next: ash::Device,
    pub get_proc_addr: vk::PFN_vkGetDeviceProcAddr,
    pub physical: Physical,
    pub charges: Mutex<HashMap<vk::DeviceMemory, Buffer>>,
    /// Under `--growing-cache`: what binds pages, or why nothing can.
    pub binder: Option<Result<Arc<Binder>, &'static str>>,
}

pub unsafe extern "system" fn create(
    physical: vk::PhysicalDevice,
    info: *const vk::DeviceCreateInfo<'_>,
    callbacks: *const vk::AllocationCallbacks<'_>,
    device: *mut vk::Device,
) -> vk::Result {
    // SAFETY: the loader's arguments.
    let create = || unsafe { create_below(physical, *info, callbacks, device) };
    guarded(None, create).unwrap_or(vk::Result::ERROR_INITIALIZATION_FAILED)
}

unsafe fn create_below(
    raw: vk::PhysicalDevice,
    info: vk::DeviceCreateInfo<'_>,
    callbacks: *const vk::AllocationCallbacks<'_>,
    device: *mut vk::Device,
) -> Option<vk::Result> {
    // SAFETY: the loader's arguments, and the next layer's function of that name. A queue that is
    // added is of a family that the program has not asked for.
    unsafe {
        let instance = INSTANCES.get(raw)?;
        let link = loader::take_link(info.p_next, vk::StructureType::LOADER_DEVICE_CREATE_INFO)?;
        let (get_proc_addr, set_data) = (
            link.get_device_proc_addr?,
            loader::set_loader_data(info.p_next),
        );
        let create =
            (link.get_instance_proc_addr)(instance.next.handle(), c"vkCreateDevice".as_ptr())?;
        let create =
            std::mem::transmute::<unsafe extern "system" fn(), vk::PFN_vkCreateDevice>(create);

        let queue = |at| *info.p_queue_create_infos.add(at);
        let mut queues: Vec<_> = (0..info.queue_create_info_count as usize)
            .map(queue)
            .collect();
        let family = (instance.has_growing_cache)
            .then(|| binding_family(&instance, raw, &info, &mut queues));
        let result = create(raw, &info.queue_create_infos(&queues), callbacks, device);
        if result != vk::Result::SUCCESS {
            return Some(result);
        }

        let load =
            |name: &CStr| get_proc_addr(*device, name.as_ptr()).map_or(null(), |call| call as _);
        let (next, physical) = (ash::Device::load_with(load, *device), instance.open(raw));
        let binder = |family: Result<u32, _>| {
            let queue = next.get_device_queue(family?, 0);
            _ = set_data.ok_or("the Vulkan loader is too old")?(*device, queue.as_raw() as _);
            Ok(Arc::new(Binder {
                device: next.clone(),
                key: physical.key,
                heaps: physical.heaps,
                limits: physical.properties.limits,
                queue,
                queues: Mutex::default(),
                addresses: 0.into(),
            }))
        };
        let known = Device {
            binder: family.map(binder),
            next,
            get_proc_addr,
            physical,
            charges: Mutex::default(),
        };
        DEVICES.insert(*device, known);
        Some(result)
    }
}

/// Finds a family whose first queue can bind pages, and adds it to `queues` if need be. ggml itself
/// enables every basic feature that the driver has.
///
/// # Safety
/// The physical device is of the instance, and `info` is valid.
unsafe fn binding_family(
    instance: &Instance,
    physical: vk::PhysicalDevice,
    info: &vk::DeviceCreateInfo<'_>,
    queues: &mut Vec<vk::DeviceQueueCreateInfo<'_>>,
) -> Result<u32, &'static str> {
    // SAFETY: the caller's promise, and each structure is read as its own type.
    let (features, families) = unsafe {
        let chained = loader::chain(info.p_next)
            .find(|one| one.0 == vk::StructureType::PHYSICAL_DEVICE_FEATURES_2)
            .map(|one| (*one.1.cast::<vk::PhysicalDeviceFeatures2<'_>>()).features);
        (
            chained
                .or(info.p_enabled_features.as_ref().copied())
                .unwrap_or_default(),
            instance
                .next
                .get_physical_device_queue_family_properties(physical),
        )
    };
    if features.sparse_binding == vk::FALSE || features.sparse_residency_buffer == vk::FALSE {
        return Err("the Vulkan driver lacks `sparseBinding` or `sparseResidencyBuffer`");
    }
    let can_bind = |&family: &u32| {
        let properties = families.get(family as usize);
        properties.is_some_and(|it| it.queue_flags.contains(vk::QueueFlags::SPARSE_BINDING))
    };
    if let Some(family) = (queues.iter().map(|queue| queue.queue_family_index)).find(can_bind) {
        return Ok(family);
    }
    let family = (0..families.len() as u32).find(can_bind);
    let family = family.ok_or("no queue of the Vulkan device can bind pages")?;
    let queue = vk::DeviceQueueCreateInfo::default().queue_family_index(family);
    queues.push(queue.queue_priorities(&[1.0]));
    Ok(family)
}

pub unsafe extern "system" fn destroy(
    device: vk::Device,
    callbacks: *const vk::AllocationCallbacks<'_>,
) {
    // SAFETY: the program's own arguments.
    guarded((), || unsafe {
        if let Some(known) = DEVICES.remove(device) {
            (known.next.fp_v1_0().destroy_device)(device, callbacks);
        }
    });
}
