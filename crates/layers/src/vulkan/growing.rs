//! Turns a buffer that ggml makes into a sparse one.
//!
//! While ggml makes it, no memory looks host-visible, so that ggml copies where it would have mapped.
//! The buffer seems to need one byte, and that allocation is never bound.

use super::device::DEVICES;
use super::sparse::SparseBuffer;
use crate::guard::guarded;
use ash::vk;
use std::cell::{Cell, RefCell};

const UNKNOWN_DEVICE: vk::Result = vk::Result::ERROR_DEVICE_LOST;

thread_local! {
    /// The arguments for the buffer that this thread is making.
    static WANTED: Cell<Option<[u64; 2]>> = const { Cell::new(None) };
    static MADE: RefCell<Option<Result<SparseBuffer, String>>> = const { RefCell::new(None) };
}

/// Calls `make`, which creates one buffer. Its pages have at least `step` bytes, and it is one of
/// several that have `total`.
pub fn make_sparse<T>(
    step: u64,
    total: u64,
    make: impl FnOnce() -> T,
) -> (T, Result<SparseBuffer, String>) {
    WANTED.set(Some([step, total]));
    let result = make();
    WANTED.set(None);
    let unseen = || Err("ggml made no buffer through Stowage's Vulkan layer".into());
    (result, MADE.take().unwrap_or_else(unseen))
}

pub fn hide_mappable_types(properties: &mut vk::PhysicalDeviceMemoryProperties) {
    if WANTED.get().is_some() {
        for kind in &mut properties.memory_types {
            kind.property_flags &= vk::MemoryPropertyFlags::DEVICE_LOCAL;
        }
    }
}

fn is_being_made(buffer: vk::Buffer) -> bool {
    let is_it =
        |made: &Option<_>| matches!(made, Some(Ok(made)) if SparseBuffer::raw(made) == buffer);
    WANTED.get().is_some() && MADE.with_borrow(is_it)
}

pub unsafe extern "system" fn create_buffer(
    device: vk::Device,
    info: *const vk::BufferCreateInfo<'_>,
    callbacks: *const vk::AllocationCallbacks<'_>,
    buffer: *mut vk::Buffer,
) -> vk::Result {
    let refused = vk::Result::ERROR_OUT_OF_DEVICE_MEMORY;
    // SAFETY: the program's own arguments, with flags that a device with a binder allows.
    guarded(refused, || unsafe {
        let Some(known) = DEVICES.get(device) else {
            return UNKNOWN_DEVICE;
        };
        let calls = known.next.fp_v1_0();
        let (Some(sizes), Some(binder)) = (WANTED.get(), &known.binder) else {
            return (calls.create_buffer)(device, info, callbacks, buffer);
        };
        let made = binder.clone().map_err(String::from).and_then(|binder| {
            if MADE.with_borrow(Option::is_some) {
                return Err("ggml made several buffers for one tensor".into());
            }
            let sparse =
                vk::BufferCreateFlags::SPARSE_BINDING | vk::BufferCreateFlags::SPARSE_RESIDENCY;
            let created = (calls.create_buffer)(device, &(*info).flags(sparse), callbacks, buffer);
            (created.result()).map_err(|result| format!("vkCreateBuffer failed: {result:?}"))?;
            SparseBuffer::new(&binder, *buffer, (*info).usage, sizes)
                .inspect_err(|_| (calls.destroy_buffer)(device, *buffer, callbacks))
        });
        let result = made.as_ref().map_or(refused, |_| vk::Result::SUCCESS);
        MADE.set(Some(made));
        result
    })
}

pub unsafe extern "system" fn get_requirements(
    device: vk::Device,
    buffer: vk::Buffer,
    needs: *mut vk::MemoryRequirements,
) {
    // SAFETY: the program's own arguments.
    unsafe {
        if let Some(known) = DEVICES.get(device) {
            (known.next.fp_v1_0().get_buffer_memory_requirements)(device, buffer, needs);
            if is_being_made(buffer) {
                (*needs).size = 1;
            }
        }
    }
}

pub unsafe extern "system" fn bind_buffer(
    device: vk::Device,
    buffer: vk::Buffer,
    memory: vk::DeviceMemory,
    offset: u64,
) -> vk::Result {
    // SAFETY: the program's own arguments.
    unsafe {
        match DEVICES.get(device) {
            _ if is_being_made(buffer) => vk::Result::SUCCESS,
            Some(known) => {
                (known.next.fp_v1_0().bind_buffer_memory)(device, buffer, memory, offset)
            }
            None => UNKNOWN_DEVICE,
        }
    }
}

/// Defines the calls by which ggml uses its queues, one of which also binds pages.
macro_rules! with_queues_locked {
    ($($name:ident($first:ident: $handle:ty $(, $argument:ident: $kind:ty)*);)*) => {$(
        pub unsafe extern "system" fn $name($first: $handle $(, $argument: $kind)*) -> vk::Result {
            // SAFETY: the program's own arguments.
            unsafe {
                let Some(known) = DEVICES.get($first) else {
                    return UNKNOWN_DEVICE;
                };
                let _queues = known.binder.iter().flatten().next().map(|it| it.queues.lock());
                (known.next.fp_v1_0().$name)($first $(, $argument)*)
            }
        }
    )*};
}

with_queues_locked! {
    queue_submit(queue: vk::Queue, count: u32, batches: *const vk::SubmitInfo<'_>, fence: vk::Fence);
    queue_wait_idle(queue: vk::Queue);
    device_wait_idle(device: vk::Device);
}
