//! The Vulkan objects that an engine has with or without Stowage.

use crate::network::LAUNCHES;
use anyhow::{Context, Result};
use ash::vk;
use std::io::Cursor;

const BINDINGS: u32 = 4;

pub struct Gpu {
    pub instance: ash::Instance,
    pub physical: vk::PhysicalDevice,
    pub family: u32,
    pub device: ash::Device,
    pub set_layout: vk::DescriptorSetLayout,
    pub pipeline_layout: vk::PipelineLayout,
    pub pipeline: vk::Pipeline,
    pub descriptor_pool: vk::DescriptorPool,
    pub command_pool: vk::CommandPool,
    shader: vk::ShaderModule,
    _loader: ash::Entry,
}

impl Gpu {
    /// Opens the first device. A failure ends the program, so it cleans nothing up.
    pub fn new() -> Result<Self> {
        let code = ash::util::read_spv(&mut Cursor::new(include_bytes!("../kernels/dense.spv")))?;
        let storage = vk::DescriptorType::STORAGE_BUFFER;
        // SAFETY: each call gets handles made above it, and descriptions that outlive it.
        unsafe {
            let loader = ash::Entry::load()?;
            // Stowage needs Vulkan 1.2, with timeline semaphores enabled.
            let application = vk::ApplicationInfo::default().api_version(vk::API_VERSION_1_2);
            let mut features =
                vk::PhysicalDeviceVulkan12Features::default().timeline_semaphore(true);

            let info = vk::InstanceCreateInfo::default().application_info(&application);
            let instance = loader.create_instance(&info, None)?;
            let physical = *instance
                .enumerate_physical_devices()?
                .first()
                .context("no Vulkan device")?;
            let family = instance
                .get_physical_device_queue_family_properties(physical)
                .iter()
                .position(|family| family.queue_flags.contains(vk::QueueFlags::COMPUTE))
                .context("no compute queue")? as u32;
            let queues = [vk::DeviceQueueCreateInfo::default()
                .queue_family_index(family)
                .queue_priorities(&[1.0])];
            // To page, it needs those of the sparse features that the driver has.
            let offered = instance.get_physical_device_features(physical);
            let sparse = vk::PhysicalDeviceFeatures {
                sparse_binding: offered.sparse_binding,
                sparse_residency_buffer: offered.sparse_residency_buffer,
                sparse_residency_aliased: offered.sparse_residency_aliased,
                ..Default::default()
            };
            let info = vk::DeviceCreateInfo::default()
                .enabled_features(&sparse)
                .queue_create_infos(&queues)
                .push_next(&mut features);
            let device = instance.create_device(physical, &info, None)?;

            let binding = vk::DescriptorSetLayoutBinding::default()
                .descriptor_type(storage)
                .descriptor_count(1)
                .stage_flags(vk::ShaderStageFlags::COMPUTE);
            let bindings: Vec<_> = (0..BINDINGS).map(|index| binding.binding(index)).collect();
            let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
            let set_layouts = [device.create_descriptor_set_layout(&info, None)?];
            let info = vk::PipelineLayoutCreateInfo::default().set_layouts(&set_layouts);
            let pipeline_layout = device.create_pipeline_layout(&info, None)?;

            let info = vk::ShaderModuleCreateInfo::default().code(&code);
            let shader = device.create_shader_module(&info, None)?;
            let stage = vk::PipelineShaderStageCreateInfo::default()
                .stage(vk::ShaderStageFlags::COMPUTE)
                .module(shader)
                .name(c"dense");
            let info = vk::ComputePipelineCreateInfo::default()
                .stage(stage)
                .layout(pipeline_layout);
            let pipelines =
                device.create_compute_pipelines(vk::PipelineCache::null(), &[info], None);
            let pipeline = pipelines.map_err(|(_, error)| error)?[0];

            let sizes = [vk::DescriptorPoolSize::default()
                .ty(storage)
                .descriptor_count(BINDINGS * LAUNCHES as u32)];
            let info = vk::DescriptorPoolCreateInfo::default()
                .max_sets(LAUNCHES as u32)
                .pool_sizes(&sizes);
            let descriptor_pool = device.create_descriptor_pool(&info, None)?;
            let info = vk::CommandPoolCreateInfo::default().queue_family_index(family);
            let command_pool = device.create_command_pool(&info, None)?;

            Ok(Self {
                instance,
                physical,
                family,
                device,
                set_layout: set_layouts[0],
                pipeline_layout,
                pipeline,
                descriptor_pool,
                command_pool,
                shader,
                _loader: loader,
            })
        }
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        let device = &self.device;
        // SAFETY: Stowage's device has gone, and the wait ends all other use of these.
        unsafe {
            let _ = device.device_wait_idle();
            device.destroy_command_pool(self.command_pool, None);
            device.destroy_descriptor_pool(self.descriptor_pool, None);
            device.destroy_pipeline(self.pipeline, None);
            device.destroy_shader_module(self.shader, None);
            device.destroy_pipeline_layout(self.pipeline_layout, None);
            device.destroy_descriptor_set_layout(self.set_layout, None);
            device.destroy_device(None);
            self.instance.destroy_instance(None);
        }
    }
}
