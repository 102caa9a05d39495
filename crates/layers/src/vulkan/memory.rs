//! The calls that take memory, give it back, and say how much there is.

use super::device::DEVICES;
use super::growing::hide_mappable_types;
use super::instance::INSTANCES;
use super::loader::chain;
use crate::guard::guarded;
use crate::meter::VULKAN;
use ash::vk::{self, StructureType as Type};
use std::ffi::c_void;
use stowage::Request;

/// Whether an allocation only names memory that exists already.
///
/// # Safety
/// The chain is valid.
unsafe fn is_import(first: *const c_void) -> bool {
    // SAFETY: the caller's promise, and each structure is read as its own type.
    unsafe {
        chain(first).any(|(kind, info)| match kind {
            Type::IMPORT_MEMORY_FD_INFO_KHR => !(*info.cast::<vk::ImportMemoryFdInfoKHR<'_>>())
                .handle_type
                .is_empty(),
            Type::IMPORT_MEMORY_HOST_POINTER_INFO_EXT => !(*info
                .cast::<vk::ImportMemoryHostPointerInfoEXT<'_>>())
            .handle_type
            .is_empty(),
            _ => false,
        })
    }
}

pub unsafe extern "system" fn allocate(
    device: vk::Device,
    info: *const vk::MemoryAllocateInfo<'_>,
    callbacks: *const vk::AllocationCallbacks<'_>,
    memory: *mut vk::DeviceMemory,
) -> vk::Result {
    // SAFETY: the program's own arguments.
    let allocate = || unsafe {
        let (known, kind) = (DEVICES.get(device)?, (*info).memory_type_index);
        let size = (*info).allocation_size * u64::from(!is_import((*info).p_next));
        let (name, space) = (
            format!("memory type {kind}"),
            known.physical.heaps.space_of(kind),
        );
        let request = Request::new(size)
            .space(space)
            .name(&name)
            .wait_for_threads(false);
        let charge = VULKAN.charge(known.physical.key, request).ok()?;
        let result = (known.next.fp_v1_0().allocate_memory)(device, info, callbacks, memory);
        if result == vk::Result::SUCCESS {
            known.charges.lock().insert(*memory, charge);
        }
        Some(result)
    };
    guarded(None, allocate).unwrap_or(vk::Result::ERROR_OUT_OF_DEVICE_MEMORY)
}

pub unsafe extern "system" fn free(
    device: vk::Device,
    memory: vk::DeviceMemory,
    callbacks: *const vk::AllocationCallbacks<'_>,
) {
    // SAFETY: the program's own arguments.
    guarded((), || unsafe {
        if let Some(known) = DEVICES.get(device) {
            // First, since another thread may get the same handle next.
            let _charge = known.charges.lock().remove(&memory);
            (known.next.fp_v1_0().free_memory)(device, memory, callbacks);
        }
    });
}

pub unsafe extern "system" fn get_properties(
    physical: vk::PhysicalDevice,
    properties: *mut vk::PhysicalDeviceMemoryProperties,
) {
    // SAFETY: the program's own arguments.
    guarded((), || unsafe {
        if let Some(instance) = INSTANCES.get(physical) {
            let known = instance.open(physical);
            let mut shown = known.heaps.real;
            if let Some(room) = VULKAN.room(known.key) {
                known.heaps.limit_sizes(room, &mut shown);
            }
            hide_mappable_types(&mut shown);
            properties.write(shown);
        }
    });
}

pub unsafe extern "system" fn get_properties_2(
    physical: vk::PhysicalDevice,
    properties: *mut vk::PhysicalDeviceMemoryProperties2<'_>,
) {
    // SAFETY: the program's own arguments, and each structure is read as its own type.
    guarded((), || unsafe {
        let Some(instance) = INSTANCES.get(physical) else {
            return;
        };
        (instance
            .next
            .fp_v1_1()
            .get_physical_device_memory_properties2)(physical, properties);
        get_properties(physical, &raw mut (*properties).memory_properties);
        let known = instance.open(physical);
        let kind = Type::PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT;
        if let Some((_, budget)) = chain((*properties).p_next).find(|one| one.0 == kind)
            && let Some(room) = VULKAN.room(known.key)
        {
            known.heaps.limit_budgets(room, &mut *budget.cast());
        }
    });
}
