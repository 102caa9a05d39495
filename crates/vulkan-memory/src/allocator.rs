//! A pool for each memory type, under one limit.

use crate::allocation::{Allocation, Source};
use crate::driver::{Driver, Handles, failed, invalid};
use crate::executor::{Types, asking};
use crate::request::{Request, Requirements};
use ash::vk::{self, Handle};
use std::fmt;
use std::sync::{Arc, OnceLock};
use stowage::{Device, Error, ErrorKind, Platform, Policy, Pool, Result, Space};

/// The memory of one `VkDevice`. Any thread may use it.
pub struct Allocator {
    /// By memory type, each made at its first request.
    pools: [OnceLock<Pool>; vk::MAX_MEMORY_TYPES],
    platform: Platform,
    device: Device,
    driver: Arc<Driver>,
}

impl Allocator {
    /// Takes memory from an engine's device, and destroys nothing of the engine's. `settings` is a
    /// string such as `limit=80%`, which wins over `STOWAGE_CONF`.
    ///
    /// # Safety
    /// - The handles belong together, and the instance was made for Vulkan 1.1 or later.
    /// - The device outlives the result, its allocations and every clone of its [`Device`]. In a
    ///   group or with an idle timeout, only [`close`](Self::close) makes sure of that.
    /// - An allocation is dropped only when the device has finished all work that uses it.
    pub unsafe fn adopt(handles: &Handles, settings: &str) -> Result<Self> {
        // SAFETY: the caller's promise.
        let driver = unsafe { Driver::load(handles) }?;
        let (driver, for_kernels) = (Arc::new(driver), Request::device());
        let main = for_kernels
            .candidates(driver.memory.memory_types_as_slice(), u32::MAX)
            .min();
        let (_, main) = main.ok_or_else(|| invalid("the device has no device-local memory"))?;
        let device = Device::new(Types {
            driver: driver.clone(),
            main,
        })?;
        let builder = Platform::builder().device(device.clone());
        let platform = builder.settings(settings).build()?;
        let pools = [const { OnceLock::new() }; _];
        _ = pools[main as usize].set(platform.pool(driver.info.ordinal)?.clone());
        Ok(Self {
            pools,
            platform,
            device,
            driver,
        })
    }

    /// Allocates what a `VkBuffer` needs, and binds it.
    ///
    /// # Safety
    /// The buffer is of this device, has no memory, and is neither sparse nor to be exported.
    pub unsafe fn bind_buffer(&self, buffer: u64, request: Request<'_>) -> Result<Allocation> {
        let (device, buffer) = (&self.driver.device, vk::Buffer::from_raw(given(buffer)?));
        let info = vk::BufferMemoryRequirementsInfo2::default().buffer(buffer);
        let dedicated = vk::MemoryDedicatedAllocateInfo::default().buffer(buffer);
        // SAFETY: the caller's promise, and the memory is as the buffer requires.
        unsafe {
            let ask = |needs: &mut vk::MemoryRequirements2<'_>| {
                device.get_buffer_memory_requirements2(&info, needs)
            };
            let memory = self.allocate_for(ask, dedicated, 1, request)?;
            let raw = vk::DeviceMemory::from_raw(memory.raw_memory());
            (device.bind_buffer_memory(buffer, raw, memory.offset()))
                .map_err(failed("vkBindBufferMemory"))?;
            Ok(memory)
        }
    }

    /// Allocates what a `VkImage` of any tiling needs, and binds it.
    ///
    /// # Safety
    /// The image is of this device, has no memory, and is not sparse, disjoint or to be exported.
    pub unsafe fn bind_image(&self, image: u64, request: Request<'_>) -> Result<Allocation> {
        let (device, image) = (&self.driver.device, vk::Image::from_raw(given(image)?));
        let info = vk::ImageMemoryRequirementsInfo2::default().image(image);
        let dedicated = vk::MemoryDedicatedAllocateInfo::default().image(image);
        // SAFETY: the caller's promise, and the memory is as the image requires.
        unsafe {
            let ask = |needs: &mut vk::MemoryRequirements2<'_>| {
                device.get_image_memory_requirements2(&info, needs)
            };
            let memory =
                self.allocate_for(ask, dedicated, self.driver.image_granularity, request)?;
            let raw = vk::DeviceMemory::from_raw(memory.raw_memory());
            (device.bind_image_memory(image, raw, memory.offset()))
                .map_err(failed("vkBindImageMemory"))?;
            Ok(memory)
        }
    }

    /// Allocates memory that the engine binds itself, to buffers or images.
    pub fn allocate(&self, needs: Requirements, request: Request<'_>) -> Result<Allocation> {
        self.allocate_pooled(needs, self.driver.image_granularity, request)
    }

    /// For limits, charges, holders, evictors and trimming. Device-local heaps are its
    /// [`Space::Device`], as all heaps are on unified memory, and the others its [`Space::Pinned`].
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Gives all memory back, and returns once no thread of Stowage's has the device. It fails if an
    /// allocation, a charge or a clone of the [`Device`] is still alive ten seconds later.
    pub fn close(self) -> Result<()> {
        let device = self.device.clone();
        drop(self);
        device.close()
    }

    fn allocate_for(
        &self,
        ask: impl FnOnce(&mut vk::MemoryRequirements2<'_>),
        dedicated: vk::MemoryDedicatedAllocateInfo<'_>,
        granule: u64,
        request: Request<'_>,
    ) -> Result<Allocation> {
        let mut dedication = vk::MemoryDedicatedRequirements::default();
        let mut answer = vk::MemoryRequirements2::default().push_next(&mut dedication);
        ask(&mut answer);
        let vk::MemoryRequirements {
            size,
            alignment,
            memory_type_bits,
        } = answer.memory_requirements;
        if dedication.requires_dedicated_allocation == vk::FALSE {
            let needs = Requirements {
                size,
                alignment,
                memory_type_bits,
            };
            return self.allocate_pooled(needs, granule, request);
        }
        self.in_best_type(memory_type_bits, request, |memory_type| {
            let _charge = match self.driver.space_of(memory_type) {
                Space::Device => self.device.charge(size),
                _ => self.pool(memory_type)?.charge(size),
            }?;
            let memory = self.driver.allocate(size, memory_type, Some(dedicated))?;
            Ok(Source::Dedicated {
                memory,
                size,
                _charge,
            })
        })
    }

    /// The allocation has whole granules.
    fn allocate_pooled(
        &self,
        needs: Requirements,
        granule: u64,
        request: Request<'_>,
    ) -> Result<Allocation> {
        let size = needs.size.checked_next_multiple_of(granule.max(1));
        let Some(size @ 1..) = size.filter(|_| needs.alignment.is_power_of_two()) else {
            return Err(invalid(format!("no resource has {needs:?}")));
        };
        let pooled = request
            .pooled
            .size(size)
            .alignment(needs.alignment.max(granule));
        self.in_best_type(needs.memory_type_bits, request, |memory_type| {
            let pool = self.pool(memory_type)?;
            let buffer = asking(&self.driver, memory_type, || pool.allocate(pooled))?;
            match buffer.memory::<Types>() {
                Some(memory) if memory.memory_type == memory_type => Ok(Source::Pooled(buffer)),
                _ => Err(invalid(
                    "a pool of this device was used without its allocator",
                )),
            }
        })
    }

    /// Goes on to the next best type while the driver has no room. The error is the best one's.
    fn in_best_type(
        &self,
        mut allowed: u32,
        request: Request<'_>,
        allocate: impl Fn(u32) -> Result<Source>,
    ) -> Result<Allocation> {
        let (types, mut first_error) = (self.driver.memory.memory_types_as_slice(), None);
        while let Some((_, memory_type)) = request.candidates(types, allowed).min() {
            match allocate(memory_type) {
                Err(error)
                    if matches!(error.kind(), ErrorKind::OutOfMemory | ErrorKind::TooLarge) =>
                {
                    first_error.get_or_insert(error);
                    allowed &= !(1 << memory_type);
                }
                result => return result.map(Allocation),
            }
        }
        Err(first_error.unwrap_or_else(|| {
            let message = format!(
                "{} has no memory with {}",
                self.device.info(),
                request.describe(allowed)
            );
            Error::new(ErrorKind::Unsupported, message)
        }))
    }

    fn pool(&self, memory_type: u32) -> Result<&Pool> {
        let place = &self.pools[memory_type as usize];
        if let Some(pool) = place.get() {
            return Ok(pool);
        }
        let pool = match self.driver.space_of(memory_type) {
            // A budget with no limit of its own has the platform's settings, and is in its recording.
            Space::Device => {
                let name = format!("memory type {memory_type}");
                (self.platform).budget(self.driver.info.ordinal, &name, u64::MAX)
            }
            space => Pool::builder(&self.device).space(space).build(Policy::BFC),
        }?;
        Ok(place.get_or_init(|| pool))
    }
}

fn given(handle: u64) -> Result<u64> {
    (handle != 0)
        .then_some(handle)
        .ok_or_else(|| invalid("the buffer or image is null"))
}

impl fmt::Debug for Allocator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Allocator({})", self.device.info())
    }
}
