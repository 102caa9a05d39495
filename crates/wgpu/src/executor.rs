//! A wgpu device, as Stowage sees it.

use crate::error::unsupported;
use crate::heap::Heap;
use ash::vk;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;
use stowage_core::{DeviceInfo, Error, ErrorKind, Executor, Result, Size, Space};

/// What stands for the total where wgpu does not tell it.
const UNKNOWN_TOTAL: u64 = 1 << 40;
/// Memory with no address is aligned by its offset.
const ANY_ALIGNMENT: u64 = 1 << 30;

/// The executor of a `wgpu::Device`, which it keeps alive. Its platform is `wgpu`, and its ordinal 0.
///
/// On Vulkan, its [`Space::Device`] is real memory. Its [`Space::Pinned`], and all its memory on
/// wgpu's other backends, only counts bytes for buffers that wgpu allocates.
pub struct Wgpu {
    pub(crate) heap: Option<Heap>,
    pub(crate) gpu: wgpu::Device,
    /// Unlike `gpu`, it can be polled without a panic once the device is lost.
    pub(crate) core: Arc<wgpu::wgc::device::Device>,
    pub(crate) largest_buffer: u64,
}

/// One allocation of a [`Wgpu`], or a count of bytes.
#[derive(Debug)]
pub struct WgpuMemory(pub(crate) Option<vk::DeviceMemory>);

impl Wgpu {
    /// Opens a Stowage device on a wgpu one.
    pub fn new(gpu: &wgpu::Device) -> Result<Self> {
        let core = gpu.as_core().ok_or_else(|| {
            unsupported("the device is of a custom wgpu backend, which cannot say when it frees")
        })?;
        Ok(Self {
            heap: Heap::of(gpu)?,
            gpu: gpu.clone(),
            core,
            largest_buffer: gpu.limits().max_buffer_size,
        })
    }

    pub(crate) fn of(device: &stowage_core::Device) -> Result<&Self> {
        device.executor().ok_or_else(|| {
            let message = format!(
                "{} is not a wgpu device; open one with `Wgpu::new`",
                device.info()
            );
            Error::new(ErrorKind::InvalidInput, message)
        })
    }

    /// Where the memory of a space comes from, unless that is only counted.
    pub(crate) fn heap_of(&self, space: Space) -> Option<&Heap> {
        self.heap.as_ref().filter(|_| space == Space::Device)
    }

    pub(crate) fn check_size(&self, size: u64) -> Result<()> {
        if (1..=self.largest_buffer).contains(&size) {
            return Ok(());
        }
        let (size, most) = (Size(size), Size(self.largest_buffer));
        let message =
            format!("a buffer cannot have {size}: the device's `max_buffer_size` is {most}");
        Err(Error::new(ErrorKind::TooLarge, message))
    }
}

// SAFETY: each allocation is memory of its own, or has none that anything could reach. Its streams
// take no work, and a pool gets a range back only when wgpu has finished with it.
unsafe impl Executor for Wgpu {
    type Memory = WgpuMemory;
    type Stream = ();
    type Fence = ();

    fn info(&self) -> DeviceInfo {
        let total = self.heap.as_ref().map_or(UNKNOWN_TOTAL, |heap| heap.size);
        let mut info = DeviceInfo::new("wgpu", 0, &self.gpu.adapter_info().name, total);
        info.survives_fork = false;
        info.largest_allocation = self.largest_buffer.min(total);
        info.alignment =
            (self.heap.iter().map(|heap| heap.alignment)).fold(info.alignment, u64::max);
        (info.region_alignment, info.synchronous) = (ANY_ALIGNMENT, true);
        info
    }

    fn allocate(&self, size: u64, space: Space) -> Result<WgpuMemory> {
        self.check_size(size)?;
        let memory = self.heap_of(space).map(|heap| heap.allocate(size));
        memory.transpose().map(WgpuMemory)
    }

    unsafe fn free(&self, memory: WgpuMemory) -> Result<()> {
        if let (Some(heap), Some(memory)) = (&self.heap, memory.0) {
            // SAFETY: the caller's promise.
            unsafe { heap.free(memory) };
        }
        Ok(())
    }

    fn create_stream(&self) -> Result<()> {
        Ok(())
    }

    fn record_fence(&self, (): &()) -> Result<()> {
        Ok(())
    }

    fn wait_fence(&self, (): &(), _: Duration) -> Result<bool> {
        Ok(true)
    }
}

impl fmt::Debug for Wgpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Wgpu({:?})", self.gpu.adapter_info().name)
    }
}
