//! Memory for an engine's own Vulkan buffers and images. `include/stowage_vulkan.h` is generated
//! from this file, and there each `Vk` type is Vulkan's own.

use crate::accounts::{StowageCharge, StowageHolderVisitor, visit_holders};
use crate::handles::{create, destroy};
use crate::status::{Outcome, StowageStatus, call, given, invalid, text};
use crate::{STOWAGE_LONG_LIVED, STOWAGE_NO_RETRY, sized};
use raw::*;
use std::ffi::{c_char, c_void};
use std::mem::MaybeUninit;
use std::sync::Arc;
use stowage::Space;
use stowage_vulkan_memory::{Allocation, Allocator, Handles, Request};

/// cbindgen:ignore
mod raw {
    pub use stowage_vulkan_memory::Requirements as VkMemoryRequirements;
    #[allow(non_camel_case_types, reason = "it is Vulkan's name")]
    pub type PFN_vkGetInstanceProcAddr = *const std::ffi::c_void;
    pub type VkInstance = *mut std::ffi::c_void;
    pub type VkPhysicalDevice = *mut std::ffi::c_void;
    pub type VkDevice = *mut std::ffi::c_void;
    pub type VkBuffer = u64;
    pub type VkImage = u64;
    pub type VkDeviceMemory = u64;
    pub type VkMemoryPropertyFlags = u32;
}

/// The device has bufferDeviceAddress enabled, and buffers may use it.
pub const STOWAGE_VULKAN_DEVICE_ADDRESSES: u64 = 1;

/// The memory of one VkDevice.
#[derive(Debug)]
pub struct StowageVulkan {
    allocator: Allocator,
    /// Each allocation has a clone, so that they can be counted.
    live: Arc<()>,
}

/// The memory of one buffer or image.
#[derive(Debug)]
pub struct StowageVulkanAllocation {
    memory: Allocation,
    _live: Arc<()>,
}

/// An engine's device, whose instance was made for Vulkan 1.1 or later.
#[repr(C)]
#[derive(Debug)]
pub struct StowageVulkanInfo {
    /// Set this to sizeof(StowageVulkanInfo).
    pub struct_size: usize,
    /// Every call goes through this, and no library is loaded.
    pub get_instance_proc_addr: PFN_vkGetInstanceProcAddr,
    /// The instance.
    pub instance: VkInstance,
    /// The physical device.
    pub physical_device: VkPhysicalDevice,
    /// The device, which must last until stowage_vulkan_close.
    pub device: VkDevice,
    /// Zero, or STOWAGE_VULKAN_DEVICE_ADDRESSES.
    pub flags: u64,
    /// NULL, or a string such as "limit=80%", which wins over the variable STOWAGE_CONF.
    pub settings: *const c_char,
}

/// The kind of memory that is wanted. Zero is the default of each field, and NULL of all.
#[repr(C)]
#[derive(Debug)]
pub struct StowageVulkanRequest {
    /// Set this to sizeof(StowageVulkanRequest).
    pub struct_size: usize,
    /// The properties that it must have. With none required and none preferred, it is device-local.
    pub required: VkMemoryPropertyFlags,
    /// Those that it should have, if it can.
    pub preferred: VkMemoryPropertyFlags,
    /// A bit for each memory type that it may have, or zero for any.
    pub memory_type_bits: u32,
    /// Any of STOWAGE_LONG_LIVED and STOWAGE_NO_RETRY.
    pub flags: u32,
    /// Names it in reports, recordings and the list of holders. It is copied.
    pub name: *const c_char,
}

/// Where an allocation lies.
#[repr(C)]
#[derive(Debug)]
pub struct StowageVulkanPlace {
    /// Set this to sizeof(StowageVulkanPlace) before the call.
    pub struct_size: usize,
    /// Others share it, so do not map, unmap or free it.
    pub memory: VkDeviceMemory,
    /// Where it starts in that.
    pub offset: u64,
    /// Its bytes, which are at least those of the requirements.
    pub size: u64,
    /// The index of its memory type.
    pub memory_type: u32,
    /// The properties of that type.
    pub properties: VkMemoryPropertyFlags,
}

/// The counters of the memory that the limit covers.
#[repr(C)]
#[derive(Debug)]
pub struct StowageVulkanUsage {
    /// Set this to sizeof(StowageVulkanUsage) before the call.
    pub struct_size: usize,
    /// The bytes of the pooled allocations that exist now.
    pub live_bytes: u64,
    /// The bytes held from the driver, and those of charges.
    pub held_bytes: u64,
    /// The most that `held_bytes` has been.
    pub peak_held_bytes: u64,
    /// The most that may be held: the limit, or else the device's memory.
    pub limit_bytes: u64,
}

/// Takes memory from an engine's device, and never uses its queues. On failure `*vulkan` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_vulkan_adopt(
    info: *const StowageVulkanInfo,
    vulkan: Option<&mut MaybeUninit<*mut StowageVulkan>>,
) -> StowageStatus {
    // SAFETY: the caller's promise, and the fields are numbers and raw pointers.
    create(vulkan, "vulkan", || unsafe {
        let info = sized::read(info, "info")?;
        check_flags(info.flags, STOWAGE_VULKAN_DEVICE_ADDRESSES)?;
        let handles = Handles {
            get_instance_proc_addr: info.get_instance_proc_addr,
            instance: info.instance,
            physical_device: info.physical_device,
            device: info.device,
            device_addresses: info.flags & STOWAGE_VULKAN_DEVICE_ADDRESSES != 0,
        };
        let settings = text(info.settings, "info->settings")?.unwrap_or_default();
        Ok(StowageVulkan {
            allocator: Allocator::adopt(&handles, settings)?,
            live: Arc::default(),
        })
    })
}

fn check_flags(flags: u64, known: u64) -> Outcome {
    match flags & !known {
        0 => Ok(()),
        unknown => Err(invalid(format_args!("the flags {unknown:#x} are unknown"))),
    }
}

/// # Safety
/// The pointer is null or to a request, whose name lasts for `'a`.
unsafe fn read_request<'a>(request: *const StowageVulkanRequest) -> Outcome<Request<'a>> {
    if request.is_null() {
        return Ok(Request::device());
    }
    // SAFETY: the caller's promise, and the fields are numbers and raw pointers.
    let asked = unsafe { sized::read(request, "request") }?;
    let flags = u64::from(asked.flags);
    check_flags(flags, STOWAGE_LONG_LIVED | STOWAGE_NO_RETRY)?;
    let request = match (asked.required, asked.preferred) {
        (0, 0) => Request::device(),
        (required, preferred) => Request::new(required, preferred),
    };
    let types = Some(asked.memory_type_bits).filter(|&bits| bits != 0);
    let request = (request.memory_types(types.unwrap_or(u32::MAX)))
        .long_lived(flags & STOWAGE_LONG_LIVED != 0)
        .retry(flags & STOWAGE_NO_RETRY == 0);
    // SAFETY: the caller's promise.
    let name = unsafe { text(asked.name, "request->name") }?;
    Ok(name.into_iter().fold(request, Request::name))
}

/// # Safety
/// As for `read_request`.
unsafe fn allocate(
    vulkan: Option<&StowageVulkan>,
    request: *const StowageVulkanRequest,
    allocation: Option<&mut MaybeUninit<*mut StowageVulkanAllocation>>,
    make: impl FnOnce(&Allocator, Request<'_>) -> Outcome<Allocation>,
) -> StowageStatus {
    create(allocation, "allocation", || {
        let vulkan = given(vulkan, "vulkan")?;
        Ok(StowageVulkanAllocation {
            // SAFETY: the caller's promise.
            memory: make(&vulkan.allocator, unsafe { read_request(request) }?)?,
            _live: vulkan.live.clone(),
        })
    })
}

/// Allocates what a buffer needs, and binds it. The buffer is neither sparse nor to be exported. On
/// failure `*allocation` is NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_vulkan_bind_buffer(
    vulkan: Option<&StowageVulkan>,
    buffer: VkBuffer,
    request: *const StowageVulkanRequest,
    allocation: Option<&mut MaybeUninit<*mut StowageVulkanAllocation>>,
) -> StowageStatus {
    // SAFETY: the caller's promise.
    unsafe {
        allocate(vulkan, request, allocation, |it, request| {
            Ok(it.bind_buffer(buffer, request)?)
        })
    }
}

/// The same for an image of any tiling, which is not disjoint either.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_vulkan_bind_image(
    vulkan: Option<&StowageVulkan>,
    image: VkImage,
    request: *const StowageVulkanRequest,
    allocation: Option<&mut MaybeUninit<*mut StowageVulkanAllocation>>,
) -> StowageStatus {
    // SAFETY: the caller's promise.
    unsafe {
        allocate(vulkan, request, allocation, |it, request| {
            Ok(it.bind_image(image, request)?)
        })
    }
}

/// Allocates memory that the engine binds itself, at the place that stowage_vulkan_place gives.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_vulkan_allocate(
    vulkan: Option<&StowageVulkan>,
    requirements: Option<&VkMemoryRequirements>,
    request: *const StowageVulkanRequest,
    allocation: Option<&mut MaybeUninit<*mut StowageVulkanAllocation>>,
) -> StowageStatus {
    // SAFETY: the caller's promise.
    unsafe {
        allocate(vulkan, request, allocation, |it, request| {
            Ok(it.allocate(*given(requirements, "requirements")?, request)?)
        })
    }
}

/// Frees memory at once, so the device must have finished with it. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_vulkan_free(
    allocation: *mut StowageVulkanAllocation,
) -> StowageStatus {
    // SAFETY: the caller's promise.
    unsafe { destroy(allocation) }
}

/// Says where an allocation lies.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_vulkan_place(
    allocation: Option<&StowageVulkanAllocation>,
    place: *mut StowageVulkanPlace,
) -> StowageStatus {
    call(|| {
        let memory = &given(allocation, "allocation")?.memory;
        let found = StowageVulkanPlace {
            struct_size: size_of::<StowageVulkanPlace>(),
            memory: memory.raw_memory(),
            offset: memory.offset(),
            size: memory.size(),
            memory_type: memory.memory_type(),
            properties: memory.properties(),
        };
        // SAFETY: the caller's promise.
        unsafe { sized::write(place, "place", &found) }
    })
}

/// Gives the address of any host-visible allocation, which is valid until it is freed. Nothing
/// needs unmapping. On failure `*address` is NULL.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_vulkan_map(
    allocation: Option<&StowageVulkanAllocation>,
    address: Option<&mut MaybeUninit<*mut c_void>>,
) -> StowageStatus {
    call(|| {
        let address = given(address, "address")?.write(std::ptr::null_mut());
        *address = given(allocation, "allocation")?
            .memory
            .map()?
            .as_ptr()
            .cast();
        Ok(())
    })
}

/// Lets the device see what the host has written. It does nothing to coherent memory.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_vulkan_flush(
    allocation: Option<&StowageVulkanAllocation>,
) -> StowageStatus {
    call(|| Ok(given(allocation, "allocation")?.memory.flush()?))
}

/// Lets the host see what the device has written. It does nothing to coherent memory.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_vulkan_invalidate(
    allocation: Option<&StowageVulkanAllocation>,
) -> StowageStatus {
    call(|| Ok(given(allocation, "allocation")?.memory.invalidate()?))
}

/// As stowage_charge. Release every charge before stowage_vulkan_close.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_vulkan_charge(
    vulkan: Option<&StowageVulkan>,
    bytes: u64,
    charge: Option<&mut MaybeUninit<*mut StowageCharge>>,
) -> StowageStatus {
    create(charge, "charge", || {
        let vulkan = given(vulkan, "vulkan")?;
        Ok(StowageCharge {
            _charge: vulkan.allocator.device().charge(bytes)?,
            _live: Some(vulkan.live.clone()),
        })
    })
}

/// As stowage_holders.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_vulkan_holders(
    vulkan: Option<&StowageVulkan>,
    visit: StowageHolderVisitor,
    context: *mut c_void,
) -> StowageStatus {
    // SAFETY: the caller's promise.
    call(|| unsafe { visit_holders(given(vulkan, "vulkan")?.allocator.device(), visit, context) })
}

/// Reads the counters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_vulkan_usage(
    vulkan: Option<&StowageVulkan>,
    usage: *mut StowageVulkanUsage,
) -> StowageStatus {
    call(|| {
        let device = given(vulkan, "vulkan")?.allocator.device();
        let now = device.usage(Space::Device);
        let figures = StowageVulkanUsage {
            struct_size: size_of::<StowageVulkanUsage>(),
            live_bytes: device.metrics().live_bytes,
            held_bytes: now.held_bytes,
            peak_held_bytes: now.peak_held_bytes,
            limit_bytes: now.limit.unwrap_or(device.info().total_memory),
        };
        // SAFETY: the caller's promise.
        unsafe { sized::write(usage, "usage", &figures) }
    })
}

/// Gives all idle memory back to the driver.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_vulkan_trim(vulkan: Option<&StowageVulkan>) -> StowageStatus {
    call(|| Ok(given(vulkan, "vulkan")?.allocator.device().trim()?))
}

/// Gives all memory back, after which the VkDevice may be destroyed. No other thread may be using
/// `vulkan`. While an allocation or a charge is live this fails, and it stays open. NULL is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_vulkan_close(vulkan: *mut StowageVulkan) -> StowageStatus {
    // SAFETY: the caller's promise. It is the box from `stowage_vulkan_adopt`, and is not used again.
    call(|| unsafe {
        match vulkan.as_ref().map(|it| Arc::strong_count(&it.live) - 1) {
            None => Ok(()),
            Some(0) => Ok(Box::from_raw(vulkan).allocator.close()?),
            Some(live) => Err(invalid(format_args!(
                "the allocator stays open: {live} of its allocations and charges are live"
            ))),
        }
    })
}
