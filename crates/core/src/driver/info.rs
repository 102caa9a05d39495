//! What an executor says about its device.

use std::fmt;

/// A kind of memory. Each has a limit of its own on each device.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
#[non_exhaustive]
pub enum Space {
    /// The memory that kernels work on.
    #[default]
    Device,
    /// Host memory that the device can copy to and from, for staging.
    Pinned,
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Device => "device",
            Self::Pinned => "pinned",
        })
    }
}

/// The fixed facts of a device. An executor makes one with [`DeviceInfo::new`] and sets the
/// fields that differ.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The backend, in lower case: `host`, `cuda`, `opencl`, `vulkan`.
    pub platform: String,
    /// The device's number within its platform.
    pub ordinal: u32,
    /// The product's name.
    pub name: String,
    /// The driver's name for the physical device, which is the same in every process and API.
    /// A group of processes knows a device that has none by its platform and ordinal.
    pub uuid: Option<[u8; 16]>,
    /// All the bytes of [`Space::Device`].
    pub total_memory: u64,
    /// The most bytes that one driver allocation can have.
    pub largest_allocation: u64,
    /// The alignment of every buffer, a power of two from 16 up. The default is 256.
    pub alignment: u64,
    /// What the address of every driver allocation is a multiple of. The default is 256. Memory
    /// with no address is aligned by its offset, so its backend says 1 GiB, the most that is asked.
    pub region_alignment: u64,
    /// Work is finished when the call that queued it returns, so fences are never needed.
    pub synchronous: bool,
    /// A forked child can go on using the device. If not, as with every GPU driver, its calls there
    /// fail and its drops leave the driver alone. The default is true.
    pub survives_fork: bool,
    /// Freeing an allocation may wait for all the device's work, as CUDA's does. That can deadlock
    /// a collective, so pools then keep theirs until memory runs out or is trimmed.
    pub free_may_wait: bool,
    /// How the device maps pages, if it has [`VirtualMemory`](crate::VirtualMemory).
    pub paging: Option<Paging>,
}

impl DeviceInfo {
    /// A device with asynchronous streams, whose largest allocation is all its memory.
    pub fn new(platform: &str, ordinal: u32, name: &str, total_memory: u64) -> Self {
        Self {
            platform: platform.into(),
            ordinal,
            name: name.into(),
            uuid: None,
            total_memory,
            largest_allocation: total_memory,
            alignment: 256,
            region_alignment: 256,
            synchronous: false,
            survives_fork: true,
            free_may_wait: false,
            paging: None,
        }
    }
}

impl fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.platform, self.ordinal)
    }
}

/// The sizes and abilities of a device's virtual memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Paging {
    /// What mapped offsets and sizes are multiples of, a power of two.
    pub page_size: u64,
    /// The power of two at which the device works best. If that is larger than a page, reservations
    /// are aligned to it.
    pub preferred_page_size: u64,
    /// Whether a piece can stay mapped at several places. The default is no.
    pub aliasing: bool,
    /// Whether an image can lie over mapped pieces. The default is yes.
    pub textures: bool,
    /// Mapping may take milliseconds or is unreliable, so the default pool does without it. The
    /// default is no.
    pub is_slow: bool,
    /// The most that all reservations together can have. The default is no bound.
    pub address_space: u64,
}

impl Paging {
    /// Pages of one size.
    pub fn new(page_size: u64) -> Self {
        Self {
            page_size,
            preferred_page_size: page_size,
            aliasing: false,
            textures: true,
            is_slow: false,
            address_space: u64::MAX,
        }
    }
}
