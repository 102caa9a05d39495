//! Images bound in a region's memory, and always in the general layout.
//!
//! A linear image shares its texels with the region's buffer. Where the device has none that will
//! do, an optimal one shares only the memory.

use crate::context::Context;
use crate::error::{failed, invalid, unsupported};
use crate::heap::ALIGNMENT;
use crate::staging::{SLOT_SIZE, Slot};
use crate::{Vulkan, VulkanMemory, VulkanStream};
use ash::vk::{self, Handle, ImageTiling as Tiling, ImageUsageFlags as Usage};
use std::ptr::copy_nonoverlapping;
use std::sync::Arc;
use stowage_core::{
    ImageDesc, ImageLayout, ImageObject, Result, Size, Space, TexelFormat, Textures,
};

const COLOR: vk::ImageAspectFlags = vk::ImageAspectFlags::COLOR;
const GENERAL: vk::ImageLayout = vk::ImageLayout::GENERAL;

struct Owned {
    raw: vk::Image,
    first_layout: vk::ImageLayout,
    context: Arc<Context>,
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: it is ours, and is dropped only when no work uses it.
        unsafe { self.context.device.destroy_image(self.raw, None) };
    }
}

impl Vulkan {
    /// An image with no memory yet, and what it needs.
    fn unbound_image(&self, desc: ImageDesc) -> Result<(Owned, ImageLayout)> {
        let side = 1..=self.source.heaps.max_image_side;
        if !(side.contains(&desc.width) && side.contains(&desc.height)) {
            return Err(unsupported(format!("the device cannot make {desc}")));
        }
        if !self.optimal_tiling
            && let Some(linear) = self.try_tiling(desc, Tiling::LINEAR)?
        {
            return Ok(linear);
        }
        self.try_tiling(desc, Tiling::OPTIMAL)?.ok_or_else(|| {
            unsupported(format!(
                "the device cannot keep {desc} in its buffers' memory"
            ))
        })
    }

    fn try_tiling(&self, desc: ImageDesc, tiling: Tiling) -> Result<Option<(Owned, ImageLayout)>> {
        let format = match desc.format {
            TexelFormat::RgbaF16 => vk::Format::R16G16B16A16_SFLOAT,
            TexelFormat::RgbaF32 => vk::Format::R32G32B32A32_SFLOAT,
            _ => return Ok(None),
        };
        let usage = Usage::SAMPLED | Usage::STORAGE | Usage::TRANSFER_SRC | Usage::TRANSFER_DST;
        let (context, kind) = (&self.context, vk::ImageType::TYPE_2D);
        // SAFETY: the physical device is of this instance.
        let allowed = unsafe {
            (context.instance.raw).get_physical_device_image_format_properties(
                context.physical,
                format,
                kind,
                tiling,
                usage,
                vk::ImageCreateFlags::empty(),
            )
        };
        let extent = extent(desc.width, desc.height);
        let fits = |most: vk::Extent3D| most.width >= extent.width && most.height >= extent.height;
        if !allowed.is_ok_and(|allowed| fits(allowed.max_extent)) {
            return Ok(None);
        }
        let first_layout = match tiling {
            // The only one whose transition keeps the bytes.
            Tiling::LINEAR => vk::ImageLayout::PREINITIALIZED,
            _ => vk::ImageLayout::UNDEFINED,
        };
        let info = vk::ImageCreateInfo::default()
            .image_type(kind)
            .format(format)
            .extent(extent)
            .mip_levels(1)
            .array_layers(1)
            .samples(vk::SampleCountFlags::TYPE_1)
            .tiling(tiling)
            .usage(usage)
            .initial_layout(first_layout);
        let image = Owned {
            // SAFETY: the device has just said that it supports such an image.
            raw: unsafe { context.device.create_image(&info, None) }
                .map_err(failed("vkCreateImage"))?,
            first_layout,
            context: context.clone(),
        };
        Ok(self.measure(&image, tiling).map(|layout| (image, layout)))
    }

    /// `None` if the image cannot lie in a region, or its rows do not start at its first byte.
    fn measure(&self, image: &Owned, tiling: Tiling) -> Option<ImageLayout> {
        let (device, heaps) = (&self.context.device, &self.source.heaps);
        // SAFETY: the image is of this device.
        let needs = unsafe { device.get_image_memory_requirements(image.raw) };
        if needs.memory_type_bits & (1 << heaps.memory_type(Space::Device)) == 0 {
            return None;
        }
        if tiling == Tiling::OPTIMAL {
            // It must share no granule with a buffer.
            let alignment = needs.alignment.max(heaps.image_granularity);
            let size = needs.size.next_multiple_of(heaps.image_granularity);
            return Some(ImageLayout::opaque(size, alignment));
        }
        let color = vk::ImageSubresource::default().aspect_mask(COLOR);
        // SAFETY: as above, and the image is linear.
        let rows = unsafe { device.get_image_subresource_layout(image.raw, color) };
        let mut layout = ImageLayout::opaque(needs.size, needs.alignment);
        layout.pitch = Some(rows.row_pitch);
        (rows.offset == 0).then_some(layout)
    }

    /// What an image asks of a pool. Pools align memory by its device address where it has one, but
    /// an image is bound by offset, so one that no buffer views gets room to move up to that.
    fn room_for(&self, layout: ImageLayout) -> ImageLayout {
        match layout.alignment.checked_sub(ALIGNMENT) {
            Some(slack) if layout.pitch.is_none() && self.source.heaps.has_addresses() => {
                ImageLayout::opaque(layout.size + slack, ALIGNMENT)
            }
            _ => layout,
        }
    }

    /// Waits for the stream, so that a stalled one holds no slot, and says how many bytes of whole
    /// rows to copy at a time.
    fn start_staging(&self, stream: &VulkanStream, desc: ImageDesc) -> Result<usize> {
        let (fitting, granule) = (
            SLOT_SIZE as u64 / desc.row_bytes(),
            self.source.heaps.copy_rows,
        );
        let rows = match fitting.checked_rem(granule) {
            _ if desc.height <= fitting => desc.height,
            Some(rest) if rest < fitting => fitting - rest,
            _ => {
                return Err(unsupported(format!(
                    "the `minImageTransferGranularity` of queue family {} is too coarse to copy \
                     {desc} in parts of {}; use a compute or graphics family",
                    self.context.family,
                    Size(SLOT_SIZE as u64)
                )));
            }
        };
        stream.submit(|_| {})?.finish()?;
        Ok((rows * desc.row_bytes()) as usize)
    }
}

fn extent(width: u64, height: u64) -> vk::Extent3D {
    (vk::Extent3D::default().width(width as u32))
        .height(height as u32)
        .depth(1)
}

/// The copy between a slot and the rows that are `len` unpadded bytes from `start`.
fn band(slot: &Slot<'_>, desc: ImageDesc, start: usize, len: usize) -> [vk::BufferImageCopy; 1] {
    let [first, rows] = [start, len].map(|bytes| bytes as u64 / desc.row_bytes());
    let color = vk::ImageSubresourceLayers::default().aspect_mask(COLOR);
    [vk::BufferImageCopy::default()
        .buffer_offset(slot.place().1)
        .image_subresource(color.layer_count(1))
        .image_offset(vk::Offset3D::default().y(first as i32))
        .image_extent(extent(desc.width, rows))]
}

// SAFETY: the layout is the driver's own answer. Linear images in the preinitialised and general
// layouts agree with a buffer over the same memory, and every submission is between barriers.
unsafe impl Textures<Vulkan> for Vulkan {
    fn max_extent(&self) -> [u64; 2] {
        let side = self.source.heaps.max_image_side;
        // A row must fit a slot.
        let widest = SLOT_SIZE as u64 / TexelFormat::RgbaF32.bytes();
        [side.min(widest), side]
    }

    fn layout(&self, desc: ImageDesc) -> Result<ImageLayout> {
        Ok(self.room_for(self.unbound_image(desc)?.1))
    }

    unsafe fn create_image(
        &self,
        stream: &VulkanStream,
        desc: ImageDesc,
        over: Option<(&VulkanMemory, u64)>,
    ) -> Result<ImageObject> {
        let (device, (image, layout)) = (&self.context.device, self.unbound_image(desc)?);
        let (memory, start) = over.ok_or_else(|| invalid(format!("{desc} needs a buffer")))?;
        if memory.reserved.is_some() {
            return Err(unsupported(format!(
                "{desc} cannot lie in paged memory on Vulkan; allocate the buffer under it with \
                 `Request::for_textures`"
            )));
        }
        let offset = start.next_multiple_of(layout.alignment);
        if offset - start + layout.size > self.room_for(layout).size {
            return Err(unsupported(format!(
                "{desc} needs an offset aligned to {} bytes, and its buffer was aligned by its \
                 device address instead; turn `optimal_tiling` on or `device_addresses` off",
                layout.alignment
            )));
        }
        let memory = vk::DeviceMemory::from_raw(memory.raw_memory());
        // SAFETY: the range has the image's size, alignment and memory type.
        unsafe { device.bind_image_memory(image.raw, memory, offset) }
            .map_err(failed("vkBindImageMemory"))?;
        let whole = vk::ImageSubresourceRange::default().aspect_mask(COLOR);
        let transition = [vk::ImageMemoryBarrier::default()
            .src_access_mask(vk::AccessFlags::MEMORY_WRITE)
            .dst_access_mask(vk::AccessFlags::MEMORY_READ | vk::AccessFlags::MEMORY_WRITE)
            .old_layout(image.first_layout)
            .new_layout(GENERAL)
            .src_queue_family_index(vk::QUEUE_FAMILY_IGNORED)
            .dst_queue_family_index(vk::QUEUE_FAMILY_IGNORED)
            .image(image.raw)
            .subresource_range(whole.level_count(1).layer_count(1))];
        let (all, flags) = (vk::PipelineStageFlags::ALL_COMMANDS, Default::default());
        // SAFETY: the caller's promise of no race.
        stream.submit(|commands| unsafe {
            device.cmd_pipeline_barrier(commands, all, all, flags, &[], &[], &transition);
        })?;
        Ok(ImageObject::new(image.raw.as_raw(), image))
    }

    unsafe fn upload_image(
        &self,
        stream: &VulkanStream,
        image: &ImageObject,
        desc: ImageDesc,
        data: &[u8],
    ) -> Result<()> {
        let (device, image) = (&self.context.device, image.state::<Owned>()?.raw);
        let step = self.start_staging(stream, desc)?;
        for (start, rows) in (0..).step_by(step).zip(data.chunks(step)) {
            let mut slot = self.staging.slot()?;
            let (from, band) = (slot.place().0.buffer, band(&slot, desc, start, rows.len()));
            // SAFETY: the caller's promise, and the slot is ours until its copy has finished.
            unsafe {
                copy_nonoverlapping(rows.as_ptr(), slot.start(), rows.len());
                let copy =
                    |into| device.cmd_copy_buffer_to_image(into, from, image, GENERAL, &band);
                slot.finish(stream.submit(copy)?)?;
            }
        }
        Ok(())
    }

    unsafe fn download_image(
        &self,
        stream: &VulkanStream,
        image: &ImageObject,
        desc: ImageDesc,
        data: &mut [u8],
    ) -> Result<()> {
        let (device, image) = (&self.context.device, image.state::<Owned>()?.raw);
        let step = self.start_staging(stream, desc)?;
        for (start, rows) in (0..).step_by(step).zip(data.chunks_mut(step)) {
            let mut slot = self.staging.slot()?;
            let (to, band) = (slot.place().0.buffer, band(&slot, desc, start, rows.len()));
            // SAFETY: as for an upload.
            unsafe {
                let copy = |into| device.cmd_copy_image_to_buffer(into, image, GENERAL, to, &band);
                slot.finish(stream.submit(copy)?)?;
                copy_nonoverlapping(slot.start(), rows.as_mut_ptr(), rows.len());
            }
        }
        Ok(())
    }
}
