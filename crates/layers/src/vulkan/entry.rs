//! What the loader calls.

use super::device::{self, DEVICES};
use super::instance::{self, INSTANCES};
use super::loader::Negotiation;
use super::{growing, memory};
use crate::guard::guarded;
use crate::meter::VULKAN;
use ash::vk;
use std::ffi::{CStr, c_char};
use std::ptr::null;

const INTERFACE_VERSION: u32 = 2;
/// Stowage's own Vulkan code looks this up when it opens or adopts a device.
const COUNTS_ITSELF: &[u8] = b"vkCountsItselfSTOWAGE";

#[unsafe(no_mangle)]
unsafe extern "system" fn stowage_layer_negotiate(offer: *mut Negotiation) -> vk::Result {
    // SAFETY: the loader's structure, whose functions are only written.
    unsafe {
        if (*offer).version < INTERFACE_VERSION {
            return vk::Result::ERROR_INITIALIZATION_FAILED;
        }
        (*offer).version = INTERFACE_VERSION;
        (*offer).get_instance_proc_addr = get_instance_proc_addr;
        (*offer).get_device_proc_addr = get_device_proc_addr;
        (*offer).get_physical_device_proc_addr = null();
    }
    vk::Result::SUCCESS
}

/// Null for a call that the layer leaves alone.
fn device_call(name: &[u8], has_growing_cache: bool) -> *const () {
    match name {
        b"vkGetDeviceProcAddr" => get_device_proc_addr as _,
        b"vkDestroyDevice" => device::destroy as _,
        b"vkAllocateMemory" => memory::allocate as _,
        b"vkFreeMemory" => memory::free as _,
        _ if !has_growing_cache => null(),
        b"vkCreateBuffer" => growing::create_buffer as _,
        b"vkGetBufferMemoryRequirements" => growing::get_requirements as _,
        b"vkBindBufferMemory" => growing::bind_buffer as _,
        b"vkQueueSubmit" => growing::queue_submit as _,
        b"vkQueueWaitIdle" => growing::queue_wait_idle as _,
        b"vkDeviceWaitIdle" => growing::device_wait_idle as _,
        _ => null(),
    }
}

fn erased(call: *const ()) -> vk::PFN_vkVoidFunction {
    // SAFETY: it is null or a function, and the caller casts it back.
    unsafe { std::mem::transmute::<*const (), vk::PFN_vkVoidFunction>(call) }
}

unsafe extern "system" fn get_instance_proc_addr(
    instance: vk::Instance,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: the loader's arguments.
    unsafe {
        let known = INSTANCES.get(instance);
        let next = || (known.as_ref()?.get_proc_addr)(instance, name);
        let own = match CStr::from_ptr(name).to_bytes() {
            b"vkGetInstanceProcAddr" => get_instance_proc_addr as _,
            b"vkCreateInstance" => instance::create as _,
            b"vkDestroyInstance" => instance::destroy as _,
            b"vkCreateDevice" => device::create as _,
            b"vkGetPhysicalDeviceMemoryProperties" => memory::get_properties as _,
            b"vkGetPhysicalDeviceMemoryProperties2"
            | b"vkGetPhysicalDeviceMemoryProperties2KHR" => {
                next().map(|_| memory::get_properties_2 as _)?
            }
            name => device_call(name, known.as_ref().is_some_and(|it| it.has_growing_cache)),
        };
        erased(own).or_else(next)
    }
}

unsafe extern "system" fn get_device_proc_addr(
    device: vk::Device,
    name: *const c_char,
) -> vk::PFN_vkVoidFunction {
    // SAFETY: the loader's arguments.
    unsafe {
        let (known, bytes) = (DEVICES.get(device)?, CStr::from_ptr(name).to_bytes());
        if bytes == COUNTS_ITSELF {
            guarded((), || VULKAN.turn_off());
            return None;
        }
        erased(device_call(bytes, known.binder.is_some()))
            .or_else(|| (known.get_proc_addr)(device, name))
    }
}
