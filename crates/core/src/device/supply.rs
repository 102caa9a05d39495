//! An allocator's way to its device.

use super::{AddressSpace, Device, Ledger, Mark, Region, StreamId};
use crate::warm::MAX_SIZE;
use crate::{Error, ErrorKind, Result, Size, Space};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// Where an [`Allocator`](crate::Allocator) gets regions. All that it gives is counted against the
/// limits of the pool's budget and device.
#[derive(Clone)]
pub struct Supply {
    pub(crate) device: Device,
    pub(crate) space: Space,
    pub(crate) ledger: Arc<Ledger>,
    pub(crate) gate: Arc<super::gate::Gate>,
}

impl Supply {
    /// The device.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The memory space.
    pub fn space(&self) -> Space {
        self.space
    }

    /// Takes a region of at least `size` bytes from the driver. Do not hold a lock across this.
    pub fn acquire(&self, size: u64) -> Result<Region> {
        let core = &self.device.0;
        core.check_alive()?;
        let largest = self.largest_region();
        if !(1..=largest).contains(&size) {
            let message = format!(
                "a region on {} has from 1 B to {}, not {}",
                core.info,
                Size(largest),
                Size(size)
            );
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        let size = self.round_size(size);
        let mut promise = self.ledger.promise(size)?;
        let memory = core.watch(core.driver.allocate(size, self.space))?;
        promise.keep(size, 1);
        tracing::debug!(device = %core.info, size, "took a region");
        Ok(Region::new(self.clone(), memory, size, size))
    }

    /// Reserves addresses, which cost nothing until they are mapped.
    pub fn reserve(&self, size: u64) -> Result<AddressSpace> {
        let core = &self.device.0;
        let page = core
            .info
            .paging
            .filter(|_| self.space == Space::Device)
            .map(|paging| paging.preferred_page_size);
        let Some(page) = page else {
            let message = format!(
                "the {} memory of {} cannot be mapped by page",
                self.space, core.info
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        };
        let size = size.clamp(1, 2 * MAX_SIZE).next_multiple_of(page);
        let memory = core.watch(core.driver.reserve(size))?;
        Ok(AddressSpace::new(Region::new(
            self.clone(),
            memory,
            size,
            0,
        )))
    }

    /// The size of the region that [`acquire`](Self::acquire) gives for `size`.
    pub fn round_size(&self, size: u64) -> u64 {
        let aligned = size
            .min(2 * MAX_SIZE)
            .next_multiple_of(self.device.info().alignment);
        self.device.0.driver.round_size(aligned, self.space)
    }

    /// The most that [`acquire`](Self::acquire) can be asked for.
    pub fn largest_region(&self) -> u64 {
        let info = self.device.info();
        info.largest_allocation.min(MAX_SIZE) / info.alignment * info.alignment
    }

    /// The bytes held through this supply.
    pub fn held_bytes(&self) -> u64 {
        self.ledger.usage().held_bytes
    }

    /// The most that has been held through this supply.
    pub fn peak_held_bytes(&self) -> u64 {
        self.ledger.usage().peak_held_bytes
    }

    /// The lowest limit above this supply.
    pub fn limit(&self) -> Option<u64> {
        self.ledger.lowest_limit().map(|limit| limit.bytes)
    }

    /// How much more the limits allow now.
    pub fn room(&self) -> u64 {
        self.ledger
            .chain()
            .map(Ledger::room)
            .min()
            .unwrap_or(u64::MAX)
    }

    /// Fails as taking `bytes` more would, if the limits have no room for them now.
    pub fn check_room(&self, bytes: u64) -> Result<()> {
        self.ledger.check_room(bytes)
    }

    /// False during a graph capture, and while a graph may run on this supply's memory. Regions
    /// dropped meanwhile stay held until that ends.
    pub fn may_release(&self) -> bool {
        self.gate.is_open() && self.device.0.gate.is_open()
    }

    /// Notes the work queued on a stream so far. It makes no driver call.
    pub fn mark(&self, stream: StreamId) -> Mark {
        self.device.0.timelines.mark(stream)
    }

    /// Waits up to `timeout` for the work before a mark, recording a fence if none covers it. Do
    /// not hold a lock across this. On a lost device every mark has passed, and the pool hands out
    /// nothing more.
    pub fn has_passed(&self, mark: Mark, timeout: Duration) -> bool {
        self.device.0.all_pass(&[mark], timeout)
    }
}

impl fmt::Debug for Supply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Supply({}, {})", self.device.info(), self.space)
    }
}
