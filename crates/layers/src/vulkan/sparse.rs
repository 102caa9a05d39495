//! A program's sparse buffer, whose pages the layer allocates and binds.
//!
//! Every call returns once its binds have run, so the program's work needs to wait for nothing.

use super::heaps::Heaps;
use crate::meter::{Key, Refused, VULKAN};
use crate::notes;
use ash::prelude::VkResult;
use ash::vk;
use parking_lot::Mutex;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use stowage::{Buffer, Request, Size};

/// That of a growable buffer.
const SMALLEST_PAGE: u64 = 256 << 10;
/// The program needs allocations too.
const SHARE_OF_ALLOCATIONS: u64 = 2;

/// What the sparse buffers of one device share.
pub struct Binder {
    pub device: ash::Device,
    pub key: Key,
    pub heaps: Heaps,
    pub limits: vk::PhysicalDeviceLimits,
    pub queue: vk::Queue,
    /// Held for every use of the device's queues, the program's own included.
    pub queues: Mutex<()>,
    /// The sizes of all the sparse buffers.
    pub addresses: AtomicU64,
}

struct Page {
    memory: vk::DeviceMemory,
    _charge: Buffer,
}

/// Drop it when no work uses the buffer any more, and before the device is destroyed.
pub struct SparseBuffer {
    binder: Arc<Binder>,
    raw: vk::Buffer,
    size: u64,
    page_size: u64,
    memory_type: u32,
    flags: vk::MemoryAllocateFlags,
    pages: Vec<Option<Page>>,
    /// Lies under every page that has no memory of its own, while there is one.
    scratch: Option<Page>,
}

impl SparseBuffer {
    /// A page has at least `step` bytes, and few enough are needed for `total`.
    ///
    /// # Safety
    /// The buffer is a new sparse one of the binder's device, which outlives the result.
    pub(super) unsafe fn new(
        binder: &Arc<Binder>,
        raw: vk::Buffer,
        usage: vk::BufferUsageFlags,
        [step, total]: [u64; 2],
    ) -> Result<Self, String> {
        // SAFETY: the caller's promise.
        let needs = unsafe { binder.device.get_buffer_memory_requirements(raw) };
        let suits = |&(index, kind): &(u32, &vk::MemoryType)| {
            needs.memory_type_bits >> index & 1 == 1
                && (kind.property_flags).contains(vk::MemoryPropertyFlags::DEVICE_LOCAL)
        };
        let (memory_type, _) = ((0..)
            .zip(binder.heaps.real.memory_types_as_slice())
            .find(suits))
        .ok_or("the driver's sparse buffers cannot have device-local memory")?;
        let all = binder.limits.sparse_address_space_size;
        let take = |taken: u64| taken.checked_add(needs.size).filter(|&sum| sum <= all);
        (binder.addresses.fetch_update(Relaxed, Relaxed, take)).map_err(|_| {
            let (all, total) = (Size(all), Size(total));
            format!("the driver has {all} of sparse addresses in all, and a whole cache has {total}; use a smaller context")
        })?;
        let most = u64::from(binder.limits.max_memory_allocation_count) / SHARE_OF_ALLOCATIONS;
        let least = total.min(binder.heaps.total()).div_ceil(most.max(1));
        let page_size =
            (SMALLEST_PAGE.max(needs.alignment).max(step).max(least)).next_power_of_two();
        Ok(Self {
            binder: binder.clone(),
            raw,
            size: needs.size,
            page_size,
            memory_type,
            flags: match usage.contains(vk::BufferUsageFlags::SHADER_DEVICE_ADDRESS) {
                true => vk::MemoryAllocateFlags::DEVICE_ADDRESS,
                false => vk::MemoryAllocateFlags::empty(),
            },
            pages: (0..needs.size.div_ceil(page_size)).map(|_| None).collect(),
            scratch: None,
        })
    }

    pub(super) fn raw(&self) -> vk::Buffer {
        self.raw
    }

    pub fn page_size(&self) -> u64 {
        self.page_size
    }

    pub fn page_count(&self) -> usize {
        self.pages.len()
    }

    pub fn is_backed(&self, page: usize) -> bool {
        self.pages[page].is_some()
    }

    pub fn bytes_of(&self, page: usize) -> Range<u64> {
        let start = page as u64 * self.page_size;
        start..self.size.min(start + self.page_size)
    }

    /// Puts new memory, of any contents, behind pages that have none. If it fails, none gains any.
    pub fn back(&mut self, pages: &[usize]) -> Result<(), Refused> {
        let mut new = Vec::new();
        let allocated = pages
            .iter()
            .try_for_each(|_| self.allocate().map(|page| new.push(page)));
        let binds = pages.iter().zip(&new).map(|(&at, page)| (at, page.memory));
        match allocated.and_then(|()| self.bind(binds.collect())) {
            Ok(()) => pages
                .iter()
                .zip(new)
                .for_each(|(&at, page)| self.pages[at] = Some(page)),
            Err(Refused) => {
                new.into_iter().for_each(|page| self.free(page));
                return Err(Refused);
            }
        }
        Ok(())
    }

    /// Waits for the device, and gives back the memory of those pages that have any. If the driver
    /// fails, they keep it.
    pub fn release(&mut self, pages: impl IntoIterator<Item = usize>) {
        let pages: Vec<_> = pages.into_iter().filter(|&at| self.is_backed(at)).collect();
        if self.unbind(&pages).is_ok() {
            let taken: Vec<_> = pages
                .iter()
                .filter_map(|&at| self.pages[at].take())
                .collect();
            taken.into_iter().for_each(|page| self.free(page));
        }
    }

    fn holes(&self) -> Vec<usize> {
        (0..self.pages.len())
            .filter(|&at| !self.is_backed(at))
            .collect()
    }

    /// Puts one scratch page behind all that have no memory, and returns the first of them. Nothing
    /// is backed or released until [`uncover_holes`](Self::uncover_holes).
    pub fn cover_holes(&mut self) -> Result<Option<usize>, Refused> {
        let holes = self.holes();
        if !holes.is_empty() {
            let page = self.scratch.take().map_or_else(|| self.allocate(), Ok)?;
            let memory = self.scratch.insert(page).memory;
            self.bind(holes.iter().map(|&at| (at, memory)).collect())?;
        }
        Ok(holes.first().copied())
    }

    pub fn uncover_holes(&mut self) {
        if self.scratch.is_some()
            && self.unbind(&self.holes()).is_ok()
            && let Some(page) = self.scratch.take()
        {
            self.free(page);
        }
    }

    /// Frees the pages and the addresses of a buffer that no work will use again.
    pub fn free_all(&mut self) {
        let pages = std::mem::take(&mut self.pages)
            .into_iter()
            .chain([self.scratch.take()]);
        pages.flatten().for_each(|page| self.free(page));
        (self.binder.addresses).fetch_sub(std::mem::take(&mut self.size), Relaxed);
    }

    fn allocate(&self) -> Result<Page, Refused> {
        let size = self.page_size.min(self.size);
        let request = Request::new(size).name("KV cache").wait_for_threads(false);
        let charge = VULKAN.charge(self.binder.key, request)?;
        let mut flags = vk::MemoryAllocateFlagsInfo::default().flags(self.flags);
        let info = (vk::MemoryAllocateInfo::default().allocation_size(size))
            .memory_type_index(self.memory_type)
            .push_next(&mut flags);
        // SAFETY: the device is alive, and the type is one of its own.
        let memory = unsafe { self.binder.device.allocate_memory(&info, None) };
        Ok(Page {
            memory: memory.map_err(failed("vkAllocateMemory"))?,
            _charge: charge,
        })
    }

    /// The page is unbound, or no work uses the buffer any more.
    fn free(&self, page: Page) {
        // SAFETY: the device is alive, and no work can reach the memory.
        unsafe { self.binder.device.free_memory(page.memory, None) };
    }

    fn unbind(&self, pages: &[usize]) -> Result<(), Refused> {
        if !pages.is_empty() {
            let _queues = self.binder.queues.lock();
            // SAFETY: every queue is locked.
            unsafe { self.binder.device.device_wait_idle() }.map_err(failed("vkDeviceWaitIdle"))?;
        }
        self.bind(
            pages
                .iter()
                .map(|&at| (at, vk::DeviceMemory::null()))
                .collect(),
        )
    }

    fn bind(&self, pages: Vec<(usize, vk::DeviceMemory)>) -> Result<(), Refused> {
        if pages.is_empty() {
            return Ok(());
        }
        let bind = |(page, memory)| {
            let bytes = self.bytes_of(page);
            (vk::SparseMemoryBind::default().resource_offset(bytes.start))
                .size(bytes.end - bytes.start)
                .memory(memory)
        };
        let binds: Vec<_> = pages.into_iter().map(bind).collect();
        let buffers = [(vk::SparseBufferMemoryBindInfo::default().buffer(self.raw)).binds(&binds)];
        let batch = vk::BindSparseInfo::default().buffer_binds(&buffers);
        (self.binder.run(batch)).map_err(failed("vkQueueBindSparse"))
    }
}

impl Binder {
    fn run(&self, batch: vk::BindSparseInfo<'_>) -> VkResult<()> {
        // SAFETY: the queue is locked and can bind. The fence is destroyed once its batch has ended.
        unsafe {
            let fence = self.device.create_fence(&Default::default(), None)?;
            let mut result = {
                let _queues = self.queues.lock();
                self.device.queue_bind_sparse(self.queue, &[batch], fence)
            };
            // Short of a lost device, a batch that was accepted will run, and must be seen to.
            while result.is_ok() {
                match self.device.wait_for_fences(&[fence], true, u64::MAX) {
                    Ok(()) => break,
                    lost @ Err(vk::Result::ERROR_DEVICE_LOST) => result = lost,
                    Err(_) => std::thread::sleep(std::time::Duration::from_millis(10)),
                }
            }
            self.device.destroy_fence(fence, None);
            result
        }
    }
}

fn failed(call: &'static str) -> impl Fn(vk::Result) -> Refused {
    move |result| {
        notes::say(format_args!(
            "{call} failed for the growing cache: {result:?}"
        ));
        Refused
    }
}

impl Drop for SparseBuffer {
    fn drop(&mut self) {
        self.free_all();
    }
}
