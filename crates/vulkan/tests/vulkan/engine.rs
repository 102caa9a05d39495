//! A small engine, with commands and a timeline of its own.

use ash::vk::{self, Handle};
use std::ffi::c_void;
use stowage_core::Buffer;
use stowage_vulkan::{Vulkan, VulkanBufferExt, ash_0_38};

pub struct Engine<'a> {
    vulkan: &'a Vulkan,
    device: &'a ash::Device,
    pool: vk::CommandPool,
    pub timeline: vk::Semaphore,
}

impl<'a> Engine<'a> {
    pub fn new(vulkan: &'a Vulkan) -> Self {
        let device = ash_0_38::device(vulkan);
        let pool = vk::CommandPoolCreateInfo::default().queue_family_index(vulkan.queue_family());
        let mut kind =
            vk::SemaphoreTypeCreateInfo::default().semaphore_type(vk::SemaphoreType::TIMELINE);
        let semaphore = vk::SemaphoreCreateInfo::default().push_next(&mut kind);
        // SAFETY: the device is alive, with timeline semaphores.
        unsafe {
            Self {
                vulkan,
                device,
                pool: device.create_command_pool(&pool, None).unwrap(),
                timeline: device.create_semaphore(&semaphore, None).unwrap(),
            }
        }
    }

    pub fn queue(&self) -> *mut c_void {
        // SAFETY: the device has a queue of its family.
        unsafe { self.device.get_device_queue(self.vulkan.queue_family(), 0) }.as_raw() as _
    }

    /// Records a kernel that sets all of a buffer to `value`, after a barrier or not.
    pub fn record_write(&self, buffer: &Buffer, value: u8, barrier: bool) -> vk::CommandBuffer {
        let target = ash_0_38::descriptor(buffer.binding().unwrap());
        let info = vk::CommandBufferAllocateInfo::default()
            .command_pool(self.pool)
            .command_buffer_count(1);
        // SAFETY: the pool is this thread's, and the range is the buffer's.
        unsafe {
            let commands = self.device.allocate_command_buffers(&info).unwrap()[0];
            self.device
                .begin_command_buffer(commands, &Default::default())
                .unwrap();
            if barrier {
                self.vulkan.record_barrier(commands.as_raw() as _);
            }
            let word = u32::from_ne_bytes([value; 4]);
            self.device
                .cmd_fill_buffer(commands, target.buffer, target.offset, target.range, word);
            self.device.end_command_buffer(commands).unwrap();
            commands
        }
    }

    pub fn submit(&self, queue: *mut c_void, commands: vk::CommandBuffer, signal: u64) {
        let (commands, semaphore, value) = ([commands], [self.timeline], [signal]);
        let mut values = vk::TimelineSemaphoreSubmitInfo::default().signal_semaphore_values(&value);
        let info = vk::SubmitInfo::default()
            .command_buffers(&commands)
            .signal_semaphores(&semaphore)
            .push_next(&mut values);
        let queue = vk::Queue::from_raw(queue as u64);
        // SAFETY: the tests give a queue that they alone are using, and rising values.
        unsafe { self.device.queue_submit(queue, &[info], vk::Fence::null()) }.unwrap();
    }
}

impl Drop for Engine<'_> {
    fn drop(&mut self) {
        // SAFETY: no other thread submits, and the wait ends all use of both.
        unsafe {
            self.device.device_wait_idle().unwrap();
            self.device.destroy_command_pool(self.pool, None);
            self.device.destroy_semaphore(self.timeline, None);
        }
    }
}
