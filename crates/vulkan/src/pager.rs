//! What a device that pages keeps: its facts, the addresses taken, and the thread that frees.

use crate::context::Context;
use crate::heap::create_buffer;
use crate::memory::Source;
use crate::reaper::Reaper;
use crate::sparse::{cannot_page, page_size};
use ash::vk::{self, BufferCreateFlags as Flags};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use stowage_core::{Error, ErrorKind, Paging, Result, Size, Space};

/// How long a reservation that needs the addresses of a freed one waits for them.
const PATIENCE_FOR_ADDRESSES: Duration = Duration::from_millis(10);
/// A GPU's binds take milliseconds, and on some drivers longer with each block that is bound.
const SMALLEST_PAGE_OF_A_GPU: u64 = 2 << 20;

#[derive(Debug)]
pub(crate) struct Pager {
    pub paging: Paging,
    pub flags: Flags,
    /// The sizes of the reservations that have not been freed.
    reserved: AtomicU64,
    /// Started with the first reservation.
    reaper: OnceLock<Reaper>,
}

impl Pager {
    pub fn survey(context: &Context, source: &Source) -> Result<Self> {
        context.binder()?;
        let heaps = &source.heaps;
        // SAFETY: the physical device is of this instance.
        let offered =
            unsafe { (context.instance.raw).get_physical_device_features(context.physical) };
        let aliasing = offered.sparse_residency_aliased == vk::TRUE;
        let mut flags = Flags::SPARSE_BINDING | Flags::SPARSE_RESIDENCY;
        if aliasing {
            flags |= Flags::SPARSE_ALIASED;
        }
        // Buffers of the same usage and flags all have the same block size and memory types.
        let (probe, needs) = create_buffer(&context.device, heaps.granule, heaps.usage, flags)?;
        // SAFETY: the buffer is ours and unused.
        unsafe { context.device.destroy_buffer(probe, None) };
        if needs.memory_type_bits & (1 << heaps.memory_type(Space::Device)) == 0 {
            return Err(cannot_page(
                "its sparse buffers take other memory than its ordinary ones",
            ));
        }
        let block = needs.alignment.max(heaps.granule);
        // SAFETY: the physical device is of this instance.
        let properties =
            unsafe { (context.instance.raw).get_physical_device_properties(context.physical) };
        let block = match properties.device_type {
            vk::PhysicalDeviceType::CPU => block,
            _ => block.max(SMALLEST_PAGE_OF_A_GPU),
        };
        let page = page_size(block, heaps.info.total_memory, heaps.most_allocations);
        let mut paging = Paging::new(page);
        (paging.aliasing, paging.textures) = (aliasing, false);
        paging.is_slow = true;
        paging.address_space = heaps.sparse_addresses;
        Ok(Self {
            paging,
            flags,
            reserved: AtomicU64::new(0),
            reaper: OnceLock::new(),
        })
    }

    /// The bytes of the pieces that are unmapped, and that the driver does not have back yet.
    pub fn leaving_bytes(&self) -> u64 {
        (self.reaper.get()).map_or(0, |reaper| reaper.backlog.bytes.load(SeqCst))
    }

    /// Gives back all that has been freed, and ends the thread that does so.
    pub fn stop(&mut self) {
        self.reaper.take();
    }

    pub fn reaper(&self, context: &Arc<Context>, source: &Source) -> Result<&Reaper> {
        if let Some(reaper) = self.reaper.get() {
            return Ok(reaper);
        }
        let new = Reaper::start(context.clone(), source.allocations.clone())?;
        Ok(self.reaper.get_or_init(|| new))
    }

    pub fn give_addresses(&self, size: u64) {
        self.reserved.fetch_sub(size, SeqCst);
    }

    /// Counts a reservation against `sparseAddressSpaceSize`, as the freed ones are until they go.
    pub fn take_addresses(&self, reaper: &Reaper, size: u64) -> Result<()> {
        let (all, start) = (self.paging.address_space, Instant::now());
        let fits = |taken: u64| size <= all.saturating_sub(taken);
        let take =
            |live: u64| fits(live + reaper.backlog.addresses.load(SeqCst)).then(|| live + size);
        while let Err(live) = self.reserved.fetch_update(SeqCst, SeqCst, take) {
            if !fits(live) || start.elapsed() > PATIENCE_FOR_ADDRESSES {
                let (all, live) = (Size(all), Size(live));
                let message = format!(
                    "the device's `sparseAddressSpaceSize` is {all}, of which {live} is reserved"
                );
                return Err(Error::new(ErrorKind::OutOfMemory, message));
            }
            std::thread::sleep(PATIENCE_FOR_ADDRESSES / 100);
        }
        Ok(())
    }
}
