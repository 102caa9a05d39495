//! The raw handles as types of ash 0.38.

use crate::{Binding, Vulkan};
use ash::vk::{self, Handle};

/// The instance and its functions.
pub fn instance(vulkan: &Vulkan) -> &ash::Instance {
    &vulkan.context.instance.raw
}

/// The physical device.
pub fn physical_device(vulkan: &Vulkan) -> vk::PhysicalDevice {
    vulkan.context.physical
}

/// The device and its functions.
pub fn device(vulkan: &Vulkan) -> &ash::Device {
    &vulkan.context.device
}

/// A buffer as a descriptor write takes it.
pub fn descriptor(binding: Binding<'_>) -> vk::DescriptorBufferInfo {
    vk::DescriptorBufferInfo {
        buffer: vk::Buffer::from_raw(binding.raw_buffer()),
        offset: binding.offset(),
        range: binding.range(),
    }
}
