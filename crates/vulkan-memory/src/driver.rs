//! The engine's device, and the calls on its memory.

use ash::vk::{self, Handle, PhysicalDeviceType as Kind};
use parking_lot::Mutex;
use std::ffi::{CStr, c_void};
use std::ptr::{NonNull, null};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use stowage::{DeviceInfo, Error, ErrorKind, Result, Space};

/// No device has a larger `nonCoherentAtomSize`, so allocations never share an atom.
pub(crate) const ALIGNMENT: u64 = 256;

/// An engine's device.
#[derive(Debug, Clone, Copy)]
pub struct Handles {
    /// The engine's `vkGetInstanceProcAddr`. Every call goes through it, and no library is loaded.
    pub get_instance_proc_addr: *const c_void,
    /// The `VkInstance`.
    pub instance: *mut c_void,
    /// The `VkPhysicalDevice`.
    pub physical_device: *mut c_void,
    /// The `VkDevice`.
    pub device: *mut c_void,
    /// The device has `bufferDeviceAddress` enabled, and buffers may use it.
    pub device_addresses: bool,
}

pub(crate) struct Driver {
    pub device: ash::Device,
    pub info: DeviceInfo,
    pub memory: vk::PhysicalDeviceMemoryProperties,
    /// Buffers and optimal images must not share a block of this size.
    pub image_granularity: u64,
    is_unified: bool,
    flags: vk::MemoryAllocateFlags,
    allocations_left: AtomicU32,
}

/// One `VkDeviceMemory`, which its drop frees.
pub(crate) struct Memory {
    pub driver: Arc<Driver>,
    pub raw: vk::DeviceMemory,
    pub memory_type: u32,
    /// The address of its mapping, or zero before it has one.
    mapping: Mutex<usize>,
}

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

pub(crate) fn failed(call: &'static str) -> impl Fn(vk::Result) -> Error {
    move |result| {
        let kind = match result {
            vk::Result::ERROR_OUT_OF_DEVICE_MEMORY
            | vk::Result::ERROR_OUT_OF_HOST_MEMORY
            | vk::Result::ERROR_TOO_MANY_OBJECTS => ErrorKind::OutOfMemory,
            vk::Result::ERROR_DEVICE_LOST => ErrorKind::DeviceLost,
            _ => ErrorKind::Driver,
        };
        Error::new(kind, format!("{call} failed: {result:?}"))
            .with_driver_code(result.as_raw().into())
    }
}

impl Driver {
    /// # Safety
    /// As for [`Allocator::adopt`](crate::Allocator::adopt).
    pub unsafe fn load(handles: &Handles) -> Result<Self> {
        let raw = [handles.instance, handles.physical_device, handles.device].map(|raw| raw as u64);
        if handles.get_instance_proc_addr.is_null() || raw.contains(&0) {
            return Err(invalid(
                "the loader's function, instance, physical device or device is null",
            ));
        }
        let (instance, physical, device) = (
            vk::Instance::from_raw(raw[0]),
            vk::PhysicalDevice::from_raw(raw[1]),
            vk::Device::from_raw(raw[2]),
        );
        // SAFETY: the caller's promise. The calls of Vulkan 1.1 are made only once they are found.
        unsafe {
            let find = std::mem::transmute::<*const c_void, vk::PFN_vkGetInstanceProcAddr>(
                handles.get_instance_proc_addr,
            );
            let find = |name: &CStr| {
                find(instance, name.as_ptr()).map_or(null(), |call| call as *const c_void)
            };
            let too_old = || {
                Error::new(
                    ErrorKind::Unavailable,
                    "the instance or the device lacks Vulkan 1.1",
                )
            };
            if find(c"vkGetPhysicalDeviceProperties2").is_null() {
                return Err(too_old());
            }
            let instance = ash::Instance::load_with(find, instance);
            let all = (instance.enumerate_physical_devices())
                .map_err(failed("vkEnumeratePhysicalDevices"))?;
            let ordinal = (all.iter().position(|&one| one == physical))
                .ok_or_else(|| invalid("the physical device is not one of the instance's"))?;
            let find = |name: &CStr| instance.get_device_proc_addr(device, name.as_ptr());
            find(c"vkGetBufferMemoryRequirements2").ok_or_else(too_old)?;
            // The lookup tells the layer of `stowage run` not to count this process's memory again.
            find(c"vkCountsItselfSTOWAGE");

            let mut ids = vk::PhysicalDeviceIDProperties::default();
            let mut sizes = vk::PhysicalDeviceMaintenance3Properties::default();
            let mut chain = vk::PhysicalDeviceProperties2::default()
                .push_next(&mut ids)
                .push_next(&mut sizes);
            instance.get_physical_device_properties2(physical, &mut chain);
            let properties = chain.properties;
            let name = properties.device_name_as_c_str().unwrap_or_default();
            let mut driver = Self {
                device: ash::Device::load(instance.fp_v1_0(), device),
                info: DeviceInfo::new("vulkan", ordinal as u32, &name.to_string_lossy(), 0),
                memory: instance.get_physical_device_memory_properties(physical),
                image_granularity: properties.limits.buffer_image_granularity,
                is_unified: matches!(properties.device_type, Kind::INTEGRATED_GPU | Kind::CPU),
                flags: match handles.device_addresses {
                    true => vk::MemoryAllocateFlags::DEVICE_ADDRESS,
                    false => vk::MemoryAllocateFlags::empty(),
                },
                allocations_left: properties.limits.max_memory_allocation_count.into(),
            };
            let heaps = driver.memory.memory_heaps_as_slice();
            let total = heaps
                .iter()
                .filter(|heap| driver.is_own(heap))
                .map(|heap| heap.size)
                .sum();
            let largest = heaps.iter().map(|heap| heap.size).max().unwrap_or(0);
            let info = &mut driver.info;
            info.total_memory = total;
            info.largest_allocation =
                largest.min(sizes.max_memory_allocation_size) / ALIGNMENT * ALIGNMENT;
            info.uuid = Some(ids.device_uuid).filter(|&uuid| uuid != [0; 16]);
            // The memory has no addresses, so it is aligned by offset.
            (info.alignment, info.region_alignment) = (ALIGNMENT, 1 << 30);
            (info.synchronous, info.survives_fork) = (true, false);
            Ok(driver)
        }
    }

    fn is_own(&self, heap: &vk::MemoryHeap) -> bool {
        self.is_unified || heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL)
    }

    pub fn space_of(&self, memory_type: u32) -> Space {
        let heap = self.memory.memory_types[memory_type as usize].heap_index;
        match self.is_own(&self.memory.memory_heaps[heap as usize]) {
            true => Space::Device,
            false => Space::Pinned,
        }
    }

    /// The type is one of the device's. With `dedicated`, the size is that resource's.
    pub fn allocate(
        self: &Arc<Self>,
        size: u64,
        memory_type: u32,
        mut dedicated: Option<vk::MemoryDedicatedAllocateInfo<'_>>,
    ) -> Result<Memory> {
        let full = |message| Error::new(ErrorKind::OutOfMemory, message);
        let heap = self.memory.memory_types[memory_type as usize].heap_index;
        if size > self.memory.memory_heaps[heap as usize].size {
            return Err(full("the memory type's whole heap is smaller than that"));
        }
        (self
            .allocations_left
            .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)))
        .map_err(|_| full("the driver's `maxMemoryAllocationCount` has been reached"))?;
        let mut flags = vk::MemoryAllocateFlagsInfo::default().flags(self.flags);
        let mut info = (vk::MemoryAllocateInfo::default().allocation_size(size))
            .memory_type_index(memory_type)
            .push_next(&mut flags);
        if let Some(dedicated) = &mut dedicated {
            info = info.push_next(dedicated);
        }
        // SAFETY: the device is alive, and the size fits the type's heap.
        let raw = unsafe { self.device.allocate_memory(&info, None) };
        let raw = raw.inspect_err(|_| _ = self.allocations_left.fetch_add(1, Relaxed));
        Ok(Memory {
            raw: raw.map_err(failed("vkAllocateMemory"))?,
            driver: self.clone(),
            memory_type,
            mapping: Mutex::new(0),
        })
    }
}

impl Memory {
    pub fn properties(&self) -> vk::MemoryPropertyFlags {
        self.driver.memory.memory_types[self.memory_type as usize].property_flags
    }

    /// Maps all of it, once.
    pub fn map(&self) -> Result<NonNull<u8>> {
        if !self
            .properties()
            .contains(vk::MemoryPropertyFlags::HOST_VISIBLE)
        {
            let message = format!("memory type {} is not host-visible", self.memory_type);
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let mapping = &mut *self.mapping.lock();
        if *mapping == 0 {
            // SAFETY: it is host-visible and unmapped, and the lock keeps other threads out.
            let start = unsafe {
                self.driver
                    .device
                    .map_memory(self.raw, 0, vk::WHOLE_SIZE, Default::default())
            };
            *mapping = start.map_err(failed("vkMapMemory"))?.expose_provenance();
        }
        NonNull::new(std::ptr::with_exposed_provenance_mut(*mapping))
            .ok_or_else(|| Error::new(ErrorKind::Driver, "vkMapMemory gave a null address"))
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the engine frees memory only when the device has finished with it.
        unsafe { self.driver.device.free_memory(self.raw, None) };
        self.driver.allocations_left.fetch_add(1, Relaxed);
    }
}
