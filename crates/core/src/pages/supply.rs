//! An allocator's way to its device.

use super::address_space::AddressSpace;
use super::region::Region;
use crate::device::{Account, Device, Mark, StreamId};
use crate::driver::{Error, ErrorKind, Paging, Result, Size, Space};
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Where an [`Allocator`](crate::Allocator) gets regions. All that it gives is counted against the
/// limits of the pool's budget and device.
#[derive(Clone)]
pub struct Supply(pub(crate) Account);

impl Account {
    #[inline]
    pub fn of(supply: &Supply) -> &Self {
        &supply.0
    }

    pub fn into_supply(self) -> Supply {
        Supply(self)
    }
}

impl Supply {
    /// The device.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// The memory space.
    pub fn space(&self) -> Space {
        self.0.space
    }

    /// Takes a region of at least `size` bytes from the driver. Do not hold a lock across this.
    pub fn acquire(&self, size: u64) -> Result<Region> {
        let connection = &self.0.device.0.connection;
        connection.check_alive()?;
        let (device, largest) = (&connection.info, self.largest_region());
        if !(1..=largest).contains(&size) {
            let (largest, size) = (Size(largest), Size(size));
            let message = format!("a region on {device} has from 1 B to {largest}, not {size}");
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        let size = self.round_size(size);
        if self.0.ledger.can_sleep() {
            return AddressSpace::backed(&self.0, size);
        }
        let mut promise = self.0.promise(size)?;
        let memory = connection.memory_call(|calls| calls.allocate(size, self.0.space));
        let memory = memory.map_err(|error| self.0.note_refusal(error))?;
        promise.keep(size, 1);
        tracing::debug!(%device, size, "took a region");
        Ok(Region::new(&self.0, memory, size, None))
    }

    /// Reserves addresses, which cost nothing until they are mapped.
    pub fn reserve(&self, size: u64) -> Result<AddressSpace> {
        self.0.pages.store(true, Relaxed);
        AddressSpace::reserve(&self.0, size)
    }

    /// The addresses that all the device's pools have reserved.
    pub fn reserved_on_device(&self) -> u64 {
        self.0.core().reserved_bytes.load(Relaxed)
    }

    /// How its memory can be mapped by page, if at all. This can be less than the device can do.
    pub fn paging(&self) -> Option<Paging> {
        self.0.paging()
    }

    /// The size of the region that [`acquire`](Self::acquire) gives for `size`.
    pub fn round_size(&self, size: u64) -> u64 {
        self.0.round_size(size)
    }

    /// The most that [`acquire`](Self::acquire) can be asked for.
    pub fn largest_region(&self) -> u64 {
        self.0.device.0.connection.largest_region
    }

    /// The bytes held through this supply, with those that its sleeping budget will need to wake.
    pub fn held_bytes(&self) -> u64 {
        self.0.held_awake()
    }

    /// The most that has been held through this supply.
    pub fn peak_held_bytes(&self) -> u64 {
        self.0.ledger.usage().peak_held_bytes
    }

    /// The lowest limit above this supply.
    pub fn limit(&self) -> Option<u64> {
        self.0.ledger.lowest_limit_bytes()
    }

    /// How much more the limits allow now.
    pub fn room(&self) -> u64 {
        self.0.ledger.least_room()
    }

    /// Fails as taking `bytes` more would, if the limits have no room for them now.
    pub fn check_room(&self, bytes: u64) -> Result<()> {
        self.0.ledger.check_room(bytes)
    }

    /// False during a graph capture, and while a graph may run on this supply's memory. Regions
    /// dropped meanwhile stay held until that ends.
    pub fn may_release(&self) -> bool {
        self.0.may_release()
    }

    /// Whether captured graphs run on this memory. Each overwrites the temporaries of all, so a
    /// [long-lived](crate::Need::long_lived) block must never lie where a temporary has been.
    pub fn is_for_graphs(&self) -> bool {
        self.0.is_for_graphs
    }

    /// Notes the work that may still touch what a stream has freed: its own so far, or
    /// [all the device's](Device::track_all_work). It makes no driver call.
    pub fn mark(&self, stream: StreamId) -> Mark {
        self.0.device.0.timelines.mark_free(stream)
    }

    /// Waits up to `timeout` for the work before a mark, recording a fence if none covers it. Do
    /// not hold a lock across this. On a lost device every mark has passed, and the pool hands out
    /// nothing more.
    pub fn has_passed(&self, mark: Mark, timeout: Duration) -> bool {
        self.0.device.0.timelines.all_pass(&[mark], timeout)
    }

    /// Whether a stream can be given no more work, so that its frees serve only other streams.
    pub fn is_retired(&self, stream: StreamId) -> bool {
        let device = &self.0.device.0;
        let timeline = device.timelines.get(stream);
        stream != device.default_stream && timeline.is_none_or(|own| own.native().is_none())
    }
}

impl fmt::Debug for Supply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Supply({}, {})", self.0.device.info(), self.0.space)
    }
}
