//! Virtual memory. A reservation is a sparse buffer, and a piece is an allocation bound in it.

use crate::binder::Binder;
use crate::error::invalid;
use crate::pager::Pager;
use crate::reaper::{Garbage, Reaper};
use crate::{Vulkan, VulkanMemory};
use ash::vk;
use gpu_allocator::vulkan::Allocation;
use stowage_core::{Error, ErrorKind, Piece, Result, Size, Space, VirtualMemory};

type Place<'a> = (&'a VulkanMemory, u64);

impl Vulkan {
    fn paging_parts(&self) -> Result<(&Pager, &Binder, &Reaper)> {
        let pager = self.pager.as_ref().map_err(Clone::clone)?;
        let reaper = pager.reaper(&self.context, &self.source)?;
        Ok((pager, self.context.binder()?, reaper))
    }

    /// # Safety
    /// No work will touch the reservation any more, and nothing is mapped in it.
    pub(crate) unsafe fn free_reservation(&self, buffer: vk::Buffer, size: u64) -> Result<()> {
        let (pager, _, reaper) = self.paging_parts()?;
        reaper.take(Garbage::Buffer(buffer, size));
        pager.give_addresses(size);
        Ok(())
    }
}

// SAFETY: each piece is an allocation of its own, and is freed only when all its ranges are unbound.
// Every submission waits for the binds so far, and so does the engine's queue before it is lent.
unsafe impl VirtualMemory<Vulkan> for Vulkan {
    fn reserve(&self, size: u64) -> Result<VulkanMemory> {
        let ((pager, _, reaper), largest) =
            (self.paging_parts()?, self.source.heaps.largest_buffer);
        if size == 0 || !size.is_multiple_of(pager.paging.page_size) {
            return Err(invalid(format!("{size} bytes are not a number of pages")));
        }
        if size > largest {
            let message = format!("a buffer of this device has at most {}", Size(largest));
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        pager.take_addresses(reaper, size)?;
        (self.source.reserve(size, pager.flags)).inspect_err(|_| pager.give_addresses(size))
    }

    fn create(&self, size: u64) -> Result<Piece> {
        self.paging_parts()?;
        let needs = vk::MemoryRequirements::default()
            .size(size)
            .alignment(1)
            .memory_type_bits(1 << self.source.heaps.memory_type(Space::Device));
        Ok(Piece::new(size, self.source.take(needs)?))
    }

    unsafe fn map(&self, pieces: &[&Piece], (memory, mut offset): Place<'_>) -> Result<()> {
        let binder = self.context.binder()?;
        let allocations = pieces.iter().map(|piece| piece.handle::<Allocation>());
        for allocation in allocations.collect::<Result<Vec<_>>>()? {
            // SAFETY: only the handle's value is taken.
            let (raw, end) = (unsafe { allocation.memory() }, offset + allocation.size());
            binder.change(|batch| batch.bind(memory.buffer, offset, end, raw));
            offset = end;
        }
        Ok(())
    }

    unsafe fn unmap(&self, piece: &Piece, (memory, offset): Place<'_>) -> Result<()> {
        let (end, nothing) = (offset + piece.size(), vk::DeviceMemory::null());
        (self.context.binder()?).change(|batch| batch.bind(memory.buffer, offset, end, nothing));
        Ok(())
    }

    unsafe fn destroy(&self, piece: Piece) -> Result<()> {
        let (_, _, reaper) = self.paging_parts()?;
        reaper.take(Garbage::Piece(piece.into_handle()?));
        Ok(())
    }
}
