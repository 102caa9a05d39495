//! The memory of one resource.

use crate::driver::{ALIGNMENT, Memory, failed};
use crate::executor::Types;
use ash::vk::{self, Handle};
use std::fmt;
use std::ptr::NonNull;
use stowage::{Buffer, Charge, Result};

/// Part of a `VkDeviceMemory`. Dropping it frees it at once, so the device must have finished with it.
pub struct Allocation(pub(crate) Source);

pub(crate) enum Source {
    /// Never empty.
    Pooled(Buffer),
    /// The memory goes before its charge.
    Dedicated {
        memory: Memory,
        size: u64,
        _charge: Charge,
    },
}

impl Allocation {
    fn memory(&self) -> &Memory {
        match &self.0 {
            Source::Pooled(buffer) => {
                (buffer.memory::<Types>()).expect("the allocator has checked it")
            }
            Source::Dedicated { memory, .. } => memory,
        }
    }

    /// The `VkDeviceMemory`, which others share. Do not map, unmap or free it.
    pub fn raw_memory(&self) -> u64 {
        self.memory().raw.as_raw()
    }

    /// Where it starts in that.
    pub fn offset(&self) -> u64 {
        match &self.0 {
            Source::Pooled(buffer) => buffer.offset(),
            Source::Dedicated { .. } => 0,
        }
    }

    /// Its bytes, which are at least those of the requirements.
    pub fn size(&self) -> u64 {
        match &self.0 {
            Source::Pooled(buffer) => buffer.size(),
            Source::Dedicated { size, .. } => *size,
        }
    }

    /// The index of its memory type.
    pub fn memory_type(&self) -> u32 {
        self.memory().memory_type
    }

    /// The `VkMemoryPropertyFlags` of that type.
    pub fn properties(&self) -> u32 {
        self.memory().properties().as_raw()
    }

    /// Its first byte on the host, if its type is host-visible, whatever was asked for. The address
    /// is the same each time, and valid until this is dropped. Nothing needs unmapping.
    pub fn map(&self) -> Result<NonNull<u8>> {
        // SAFETY: all the memory is mapped, and this lies within it.
        Ok(unsafe { self.memory().map()?.add(self.offset() as usize) })
    }

    /// Lets the device see what the host has written. It does nothing to coherent memory.
    pub fn flush(&self) -> Result<()> {
        let (device, range) = (&self.memory().driver.device, self.incoherent_range()?);
        // SAFETY: the range is mapped, and of whole atoms that no other allocation has.
        let flush = |range| unsafe { device.flush_mapped_memory_ranges(&[range]) };
        (range.map_or(Ok(()), flush)).map_err(failed("vkFlushMappedMemoryRanges"))
    }

    /// Lets the host see what the device has written. It does nothing to coherent memory.
    pub fn invalidate(&self) -> Result<()> {
        let (device, range) = (&self.memory().driver.device, self.incoherent_range()?);
        // SAFETY: as in `flush`.
        let invalidate = |range| unsafe { device.invalidate_mapped_memory_ranges(&[range]) };
        (range.map_or(Ok(()), invalidate)).map_err(failed("vkInvalidateMappedMemoryRanges"))
    }

    fn incoherent_range(&self) -> Result<Option<vk::MappedMemoryRange<'static>>> {
        let memory = self.memory();
        if memory
            .properties()
            .contains(vk::MemoryPropertyFlags::HOST_COHERENT)
        {
            return Ok(None);
        }
        memory.map()?;
        let size = match self.0 {
            Source::Pooled(_) => self.size().next_multiple_of(ALIGNMENT),
            Source::Dedicated { .. } => vk::WHOLE_SIZE,
        };
        let range = vk::MappedMemoryRange::default().memory(memory.raw);
        Ok(Some(range.offset(self.offset()).size(size)))
    }
}

impl fmt::Debug for Allocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (size, offset, raw) = (self.size(), self.offset(), self.raw_memory());
        write!(f, "Allocation({size} bytes at {offset} of {raw:#x})")
    }
}
