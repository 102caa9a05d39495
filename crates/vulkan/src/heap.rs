//! Which memory each space uses, and how much of it there is.

use crate::context::{Context, name_of};
use crate::error::{failed, unsupported};
use ash::vk::{self, MemoryPropertyFlags as Flags};
use stowage_core::{DeviceInfo, Result, Space};

/// No device may ask more of a storage, uniform or texel buffer's offset.
pub(crate) const ALIGNMENT: u64 = 256;

#[derive(Debug)]
pub(crate) struct Heaps {
    pub usage: vk::BufferUsageFlags,
    /// A buffer whose size is a multiple of this needs its size in memory, or at most this more.
    pub granule: u64,
    pub most_allocations: u32,
    /// The most that one sparse buffer can have, and that all of them can.
    pub largest_buffer: u64,
    pub sparse_addresses: u64,
    pub max_image_side: u64,
    /// Buffers and optimal images must not share a block of this size.
    pub image_granularity: u64,
    /// A copy of part of an image has a multiple of these rows. At zero, there is no such copy.
    pub copy_rows: u64,
    device_type: u32,
    pinned_type: u32,
    device_heap: usize,
    has_budget: bool,
    pub info: DeviceInfo,
}

impl Heaps {
    pub fn survey(context: &Context, ordinal: u32, addresses: bool) -> Result<Self> {
        use vk::BufferUsageFlags as Usage;
        let mut usage = Usage::TRANSFER_SRC
            | Usage::TRANSFER_DST
            | Usage::STORAGE_BUFFER
            | Usage::UNIFORM_BUFFER
            | Usage::STORAGE_TEXEL_BUFFER
            | Usage::UNIFORM_TEXEL_BUFFER
            | Usage::INDIRECT_BUFFER;
        if addresses {
            usage |= Usage::SHADER_DEVICE_ADDRESS;
        }
        // Buffers of one usage all have the same alignment and memory types.
        let (probe, buffers) =
            create_buffer(&context.device, ALIGNMENT, usage, Default::default())?;
        // SAFETY: the buffer is ours and unused.
        unsafe { context.device.destroy_buffer(probe, None) };

        let (instance, physical) = (&context.instance.raw, context.physical);
        let mut limits = vk::PhysicalDeviceMaintenance3Properties::default();
        let mut limits_1_3 = vk::PhysicalDeviceMaintenance4Properties::default();
        // SAFETY: the physical device is of this instance, and has Vulkan 1.2.
        let (memory, has_buffer_limit, has_budget) = unsafe {
            (
                instance.get_physical_device_memory_properties(physical),
                context
                    .instance
                    .device_has(physical, ash::khr::maintenance4::NAME)?,
                context
                    .instance
                    .device_has(physical, ash::ext::memory_budget::NAME)?,
            )
        };
        let mut ids = vk::PhysicalDeviceIDProperties::default();
        let properties = vk::PhysicalDeviceProperties2::default().push_next(&mut limits);
        let mut properties = properties.push_next(&mut ids);
        if has_buffer_limit {
            properties = properties.push_next(&mut limits_1_3);
        }
        // SAFETY: as above, and the device knows each structure in the chain.
        unsafe { instance.get_physical_device_properties2(physical, &mut properties) };
        let properties = properties.properties;

        // SAFETY: the physical device is of this instance.
        let families = unsafe { instance.get_physical_device_queue_family_properties(physical) };
        let copy_granularity = families[context.family as usize].min_image_transfer_granularity;

        let types = memory.memory_types_as_slice();
        let with_images = buffers.memory_type_bits & image_types(&context.device)?;
        let coherent = Flags::HOST_VISIBLE | Flags::HOST_COHERENT;
        let device_type = first_type(types, with_images, Flags::DEVICE_LOCAL).or(first_type(
            types,
            buffers.memory_type_bits,
            Flags::DEVICE_LOCAL,
        ));
        let pinned_type = first_type(
            types,
            buffers.memory_type_bits,
            coherent | Flags::HOST_CACHED,
        )
        .or(first_type(types, buffers.memory_type_bits, coherent));
        let (device_type, pinned_type) = device_type.zip(pinned_type).ok_or_else(|| {
            unsupported("the device lacks device-local or host-coherent memory for buffers")
        })?;

        let device_heap = types[device_type as usize].heap_index as usize;
        let total = memory.memory_heaps[device_heap].size;
        let granule = buffers.alignment.max(ALIGNMENT);
        let largest_buffer = match has_buffer_limit {
            true => limits_1_3.max_buffer_size,
            false => limits.max_memory_allocation_size,
        };
        let largest = (total.min(limits.max_memory_allocation_size)).min(largest_buffer);
        let mut info = DeviceInfo::new("vulkan", ordinal, &name_of(&properties), total);
        info.uuid = Some(ids.device_uuid).filter(|&uuid| uuid != [0; 16]);
        info.survives_fork = false;
        info.largest_allocation = largest / granule * granule;
        // Pinned memory is aligned by its host address, so regions can promise no more.
        (info.alignment, info.region_alignment) = (ALIGNMENT, ALIGNMENT);
        Ok(Self {
            usage,
            granule,
            most_allocations: properties.limits.max_memory_allocation_count,
            largest_buffer,
            sparse_addresses: properties.limits.sparse_address_space_size,
            max_image_side: properties.limits.max_image_dimension2_d.into(),
            image_granularity: properties.limits.buffer_image_granularity,
            copy_rows: copy_granularity.height.into(),
            device_type,
            pinned_type,
            device_heap,
            has_budget,
            info,
        })
    }

    pub fn has_addresses(&self) -> bool {
        (self.usage).contains(vk::BufferUsageFlags::SHADER_DEVICE_ADDRESS)
    }

    pub fn memory_type(&self, space: Space) -> u32 {
        match space {
            Space::Pinned => self.pinned_type,
            _ => self.device_type,
        }
    }

    pub fn free_memory(&self, context: &Context) -> Option<u64> {
        self.has_budget.then(|| {
            let mut budget = vk::PhysicalDeviceMemoryBudgetPropertiesEXT::default();
            let mut memory = vk::PhysicalDeviceMemoryProperties2::default().push_next(&mut budget);
            let instance = &context.instance.raw;
            // SAFETY: the physical device is of this instance, and has the extension.
            unsafe {
                instance.get_physical_device_memory_properties2(context.physical, &mut memory)
            };
            budget.heap_budget[self.device_heap].saturating_sub(budget.heap_usage[self.device_heap])
        })
    }
}

pub(crate) fn create_buffer(
    device: &ash::Device,
    size: u64,
    usage: vk::BufferUsageFlags,
    flags: vk::BufferCreateFlags,
) -> Result<(vk::Buffer, vk::MemoryRequirements)> {
    let info = vk::BufferCreateInfo::default()
        .size(size)
        .usage(usage)
        .flags(flags);
    // SAFETY: the device is alive, and has the features that the usage and flags need.
    unsafe {
        let buffer = device
            .create_buffer(&info, None)
            .map_err(failed("vkCreateBuffer"))?;
        Ok((buffer, device.get_buffer_memory_requirements(buffer)))
    }
}

/// Drivers list types with fewer properties first, so the first match is the plainest.
fn first_type(types: &[vk::MemoryType], allowed: u32, wanted: Flags) -> Option<u32> {
    let fits = |&(index, one): &(u32, &vk::MemoryType)| {
        allowed & (1 << index) != 0 && one.property_flags.contains(wanted)
    };
    (0..).zip(types).find(fits).map(|(index, _)| index)
}

/// The memory types of colour images with optimal tiling, which are the same for all of them.
fn image_types(device: &ash::Device) -> Result<u32> {
    let info = vk::ImageCreateInfo::default()
        .image_type(vk::ImageType::TYPE_2D)
        .format(vk::Format::R8G8B8A8_UNORM)
        .extent(vk::Extent3D::default().width(1).height(1).depth(1))
        .mip_levels(1)
        .array_layers(1)
        .samples(vk::SampleCountFlags::TYPE_1)
        .usage(vk::ImageUsageFlags::STORAGE);
    // SAFETY: every device supports this image, and it is never used.
    unsafe {
        let image = device
            .create_image(&info, None)
            .map_err(failed("vkCreateImage"))?;
        let types = device.get_image_memory_requirements(image).memory_type_bits;
        device.destroy_image(image, None);
        Ok(types)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_allowed_type_with_the_properties_is_chosen() {
        let local = Flags::DEVICE_LOCAL;
        let types = [Flags::empty(), local, local, local | Flags::HOST_VISIBLE]
            .map(|flags| vk::MemoryType::default().property_flags(flags));
        assert_eq!(first_type(&types, 0b1111, local), Some(1));
        assert_eq!(first_type(&types, 0b1101, local), Some(2));
        assert_eq!(first_type(&types, 0b0111, Flags::HOST_VISIBLE), None);
    }
}
