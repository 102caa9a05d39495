//! The engine on a Vulkan device of its own.

use crate::network::{self, Job, Run};
use crate::vulkan_device::Gpu;
use anyhow::{Context, Result};
use ash::vk::{self, Handle};
use stowage::vulkan::{Vulkan, VulkanBufferExt, VulkanStreamExt, ash_0_38};
use stowage::{Buffer, Device, Stream};

/// As in the kernel.
const WORKGROUP_SIZE: u32 = 64;

pub fn run(job: Job) -> Result<Run> {
    let gpu = Gpu::new()?;
    // SAFETY: `gpu` is declared first, so it outlives the device.
    let stream = unsafe { adopt(&gpu) }?.create_stream()?;
    network::infer(job, &stream, |layer| {
        let (input, [weights, bias]) = (layer.input.buffer()?, layer.parameters);
        launch(
            &gpu,
            &stream,
            [&*input, weights, bias, &*layer.output.buffer()?],
        )
    })
}

/// # Safety
/// `gpu` outlives the result, and all that is made from it.
pub unsafe fn adopt(gpu: &Gpu) -> Result<Device> {
    // SAFETY: `gpu` has Vulkan 1.2, timeline semaphores and the driver's sparse features, and its
    // queue is used only inside `with_queue`.
    let vulkan = unsafe {
        let queue = gpu.device.get_device_queue(gpu.family, 0).as_raw() as _;
        Vulkan::builder().binding_queue(gpu.family, queue).adopt(
            gpu.instance.handle().as_raw() as _,
            gpu.physical.as_raw() as _,
            gpu.device.handle().as_raw() as _,
            gpu.family,
            queue,
        )
    };
    Ok(Device::new(vulkan?)?)
}

/// Queues one layer on its input, weights, bias and output, whose sizes give it its shape.
pub fn launch(gpu: &Gpu, stream: &Stream, buffers: [&Buffer; 4]) -> Result<()> {
    let vulkan = stream.device().executor().context("not a Vulkan device")?;
    let commands = [record(gpu, vulkan, buffers)?];
    let batch = [vk::SubmitInfo::default().command_buffers(&commands)];
    Ok(stream.with_queue(|queue| {
        let queue = vk::Queue::from_raw(queue as u64);
        // SAFETY: the commands are complete, and Stowage holds the queue's lock.
        unsafe { gpu.device.queue_submit(queue, &batch, vk::Fence::null()) }
    })??)
}

fn record(gpu: &Gpu, vulkan: &Vulkan, buffers: [&Buffer; 4]) -> Result<vk::CommandBuffer> {
    let outputs = buffers[3].size() as u32 / size_of::<f32>() as u32;
    let (device, compute) = (&gpu.device, vk::PipelineBindPoint::COMPUTE);
    let layouts = [gpu.set_layout];
    let set = vk::DescriptorSetAllocateInfo::default()
        .descriptor_pool(gpu.descriptor_pool)
        .set_layouts(&layouts);
    let commands = vk::CommandBufferAllocateInfo::default()
        .command_pool(gpu.command_pool)
        .command_buffer_count(1);
    // SAFETY: every handle is of this device and used by this thread alone, and the kernel stays
    // within its bindings.
    unsafe {
        let set = device.allocate_descriptor_sets(&set)?[0];
        for (index, buffer) in (0..).zip(buffers) {
            let range = [ash_0_38::descriptor(buffer.binding()?)];
            let write = vk::WriteDescriptorSet::default()
                .dst_set(set)
                .dst_binding(index)
                .descriptor_type(vk::DescriptorType::STORAGE_BUFFER)
                .buffer_info(&range);
            device.update_descriptor_sets(&[write], &[]);
        }
        let commands = device.allocate_command_buffers(&commands)?[0];
        device.begin_command_buffer(commands, &Default::default())?;
        // The output may be memory that an earlier kernel still reads. This also awaits the input.
        vulkan.record_barrier(commands.as_raw() as _);
        device.cmd_bind_pipeline(commands, compute, gpu.pipeline);
        device.cmd_bind_descriptor_sets(commands, compute, gpu.pipeline_layout, 0, &[set], &[]);
        device.cmd_dispatch(commands, outputs.div_ceil(WORKGROUP_SIZE), 1, 1);
        device.end_command_buffer(commands)?;
        Ok(commands)
    }
}
