//! Makes a `wgpu::Buffer` of a range of a pool's memory.
//!
//! wgpu tracks uses by buffer, so each range gets a `VkBuffer` of its own. wgpu calls back when the
//! last handle, bind group, command buffer and submission that has it is gone, and only then does
//! the range return to the pool.

use crate::error::{catching, failed, unsupported};
use crate::executor::Wgpu;
use crate::heap::{Heap, create_buffer};
use ash::vk;
use std::sync::Arc;
use stowage_core::{Buffer, Error, ErrorKind, Result};
use stowage_pool::{Pool, Request};
use wgpu::{
    BufferDescriptor, BufferUsages as Usages, BufferUses as Uses, COPY_BUFFER_ALIGNMENT as WORD,
};

const IMPORTABLE: Usages = (Usages::COPY_SRC.union(Usages::COPY_DST))
    .union(Usages::STORAGE.union(Usages::UNIFORM))
    .union(Usages::INDIRECT.union(Usages::VERTEX).union(Usages::INDEX));
/// wgpu lets reads share a barrier, and no write.
const EVERY_USE: [Uses; 3] = [
    (Uses::COPY_SRC
        .union(Uses::STORAGE_READ_ONLY)
        .union(Uses::UNIFORM))
    .union(Uses::INDIRECT.union(Uses::VERTEX).union(Uses::INDEX)),
    Uses::STORAGE_READ_WRITE,
    Uses::COPY_DST,
];

/// A `VkBuffer` that no work uses once this is dropped, and the range under it.
struct Bound {
    raw: vk::Buffer,
    range: Buffer,
}

impl Drop for Bound {
    fn drop(&mut self) {
        let executor = self
            .range
            .device()
            .and_then(|device| device.executor::<Wgpu>());
        if let Some(heap) = executor.and_then(|executor| executor.heap.as_ref()) {
            // SAFETY: the buffer is of this device, and wgpu has finished with it or never saw it.
            unsafe { heap.raw.destroy_buffer(self.raw, None) };
        }
    }
}

/// The pool is of `executor`, whose heap that is, and the size is one that the device allows.
pub(crate) fn import(
    (executor, heap): (&Wgpu, &Heap),
    pool: &Pool,
    desc: &BufferDescriptor<'_>,
    request: Request<'_>,
) -> Result<wgpu::Buffer> {
    check(desc)?;
    // As wgpu does: it clears whole words, and may bind an empty range of vertices at the very end.
    let has_vertices = desc.usage.intersects(Usages::VERTEX | Usages::INDEX);
    let size = desc.size.next_multiple_of(WORD) + WORD * u64::from(has_vertices);
    let (raw, needs) = create_buffer(&heap.raw, size)?;
    let range = pool.allocate(request.size(needs.size).zeroed(false));
    // SAFETY: the buffer is ours and unused.
    let range = range.inspect_err(|_| unsafe { heap.raw.destroy_buffer(raw, None) })?;
    let bound = Bound { raw, range };
    let memory = (bound.range.memory::<Wgpu>().and_then(|memory| memory.0))
        .ok_or_else(|| unsupported("the pool gave a buffer with no memory"))?;
    // SAFETY: the range is ours alone, and has the size, alignment and type that the buffer needs.
    unsafe {
        heap.raw
            .bind_buffer_memory(raw, memory, bound.range.offset())
    }
    .map_err(|result| failed("vkBindBufferMemory", result))?;
    let bound = Arc::new(bound);
    let hand_over = |desc: &BufferDescriptor<'_>| {
        let bound = bound.clone();
        // SAFETY: the buffer is of this device, has the size and every usage, is never mapped, and
        // lives until the callback. Its bytes are unspecified but fixed, and only the device reads them.
        unsafe {
            let release = Box::new(move || drop(bound));
            let hal = wgpu::hal::vulkan::Buffer::from_raw_externally_owned(raw, release);
            (executor.gpu).create_buffer_from_hal::<wgpu::hal::api::Vulkan>(hal, desc)
        }
    };
    if request.is_zeroed() {
        // Through a second handle, since the caller's may lack the usage or end within a word.
        let whole = BufferDescriptor {
            size,
            usage: Usages::COPY_DST,
            ..*desc
        };
        catching(&executor.gpu, || clear(executor, &hand_over(&whole)))?;
    }
    // Only for these does wgpu make objects of its own, which can fail.
    match desc.usage.contains(Usages::INDIRECT) {
        true => catching(&executor.gpu, || hand_over(desc)),
        false => Ok(hand_over(desc)),
    }
}

/// wgpu takes an imported buffer as initialised, and has no hook before a submission, so the fill
/// is submitted at once.
fn clear(executor: &Wgpu, buffer: &wgpu::Buffer) {
    // Without a queue, nothing can ever read the buffer.
    let Some(queue) = executor.core.get_queue().map(wgpu::Queue::from_core) else {
        return;
    };
    let mut encoder = executor.gpu.create_command_encoder(&Default::default());
    encoder.clear_buffer(buffer, 0, None);
    // wgpu does not know that the caller's handle has this memory, so barriers cover every use.
    for state in EVERY_USE {
        let transition = wgpu::BufferTransition { buffer, state };
        encoder.transition_resources(std::iter::once(transition), std::iter::empty());
    }
    queue.submit([encoder.finish()]);
}

fn check(desc: &BufferDescriptor<'_>) -> Result<()> {
    let others = desc.usage.difference(IMPORTABLE);
    if desc.usage.is_empty() {
        Err(Error::new(
            ErrorKind::InvalidInput,
            "a buffer needs a usage",
        ))
    } else if !others.is_empty() {
        Err(unsupported(format!(
            "pooled device memory cannot have {others:?}; take such a buffer from a pool of pinned memory"
        )))
    } else if desc.mapped_at_creation {
        Err(unsupported(
            "pooled device memory cannot be `mapped_at_creation`; fill it with `Queue::write_buffer`",
        ))
    } else {
        Ok(())
    }
}
