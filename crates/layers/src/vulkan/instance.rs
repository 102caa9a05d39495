//! Instances, and their physical devices.

use super::heaps::Heaps;
use super::loader::{self, Registry};
use crate::guard::guarded;
use crate::meter::{Key, VULKAN};
use ash::vk::{self, PhysicalDeviceType as Kind};
use std::ptr::null;
use stowage::DeviceInfo;

pub static INSTANCES: Registry<Instance> = Registry::new();

pub struct Instance {
    pub next: ash::Instance,
    pub get_proc_addr: vk::PFN_vkGetInstanceProcAddr,
    /// It is ggml's, under `--growing-cache`.
    pub has_growing_cache: bool,
}

pub struct Physical {
    pub key: Key,
    pub heaps: Heaps,
    pub properties: vk::PhysicalDeviceProperties,
    uuid: Option<[u8; 16]>,
}

impl Instance {
    /// # Safety
    /// The physical device is of this instance.
    unsafe fn describe(&self, physical: vk::PhysicalDevice) -> Physical {
        let mut ids = vk::PhysicalDeviceIDProperties::default();
        // SAFETY: the caller's promise, and the instance was made with Vulkan 1.1.
        let (properties, real) = unsafe {
            let properties = self.next.get_physical_device_properties(physical);
            if properties.api_version >= vk::API_VERSION_1_1 {
                let mut all = vk::PhysicalDeviceProperties2::default().push_next(&mut ids);
                (self.next).get_physical_device_properties2(physical, &mut all);
            }
            (
                properties,
                self.next.get_physical_device_memory_properties(physical),
            )
        };
        let uuid = Some(ids.device_uuid).filter(|&uuid| uuid != [0; 16]);
        let model = Key::from(properties.vendor_id) << 32 | Key::from(properties.device_id);
        let is_unified = matches!(properties.device_type, Kind::INTEGRATED_GPU | Kind::CPU);
        Physical {
            key: uuid.map_or(model, Key::from_ne_bytes),
            heaps: Heaps { real, is_unified },
            properties,
            uuid,
        }
    }

    /// Describes a physical device, and opens its meter.
    ///
    /// # Safety
    /// It is of this instance.
    pub unsafe fn open(&self, physical: vk::PhysicalDevice) -> Physical {
        let info = |one: Physical| {
            let name = one.properties.device_name_as_c_str().unwrap_or_default();
            let mut info = DeviceInfo::new("vulkan", 0, &name.to_string_lossy(), one.heaps.total());
            info.uuid = one.uuid;
            // The host's heaps may be larger than the device's.
            info.largest_allocation = u64::MAX >> 1;
            (one.key, info)
        };
        // SAFETY: the caller's promise, which holds for all that the instance lists.
        unsafe {
            let this = self.describe(physical);
            VULKAN.open(this.key, || {
                let all = self.next.enumerate_physical_devices().unwrap_or_default();
                let all = all.into_iter().chain([physical]);
                all.map(|one| info(self.describe(one))).collect()
            });
            this
        }
    }
}

pub unsafe extern "system" fn create(
    info: *const vk::InstanceCreateInfo<'_>,
    callbacks: *const vk::AllocationCallbacks<'_>,
    instance: *mut vk::Instance,
) -> vk::Result {
    let failed = vk::Result::ERROR_INITIALIZATION_FAILED;
    // SAFETY: the loader's arguments, and the next layer's function of that name.
    guarded(failed, || unsafe {
        let kind = vk::StructureType::LOADER_INSTANCE_CREATE_INFO;
        let Some(link) = loader::take_link((*info).p_next, kind) else {
            return failed;
        };
        let get_proc_addr = link.get_instance_proc_addr;
        let Some(create) = get_proc_addr(vk::Instance::null(), c"vkCreateInstance".as_ptr()) else {
            return failed;
        };
        let create =
            std::mem::transmute::<unsafe extern "system" fn(), vk::PFN_vkCreateInstance>(create);
        let mut application = (*info)
            .p_application_info
            .as_ref()
            .copied()
            .unwrap_or_default();
        // A group knows a device by its UUID, which Vulkan 1.0 does not give.
        application.api_version = application.api_version.max(vk::API_VERSION_1_1);
        let result = create(&(*info).application_info(&application), callbacks, instance);
        if result == vk::Result::SUCCESS {
            let load = |name: &std::ffi::CStr| {
                get_proc_addr(*instance, name.as_ptr()).map_or(null(), |call| call as _)
            };
            let known = Instance {
                next: ash::Instance::load_with(load, *instance),
                get_proc_addr,
                has_growing_cache: application.application_name_as_c_str() == Some(c"ggml-vulkan")
                    && std::env::var_os("STOWAGE_RUN_GROWING_CACHE").is_some(),
            };
            INSTANCES.insert(*instance, known);
        }
        result
    })
}

pub unsafe extern "system" fn destroy(
    instance: vk::Instance,
    callbacks: *const vk::AllocationCallbacks<'_>,
) {
    // SAFETY: the program's own arguments.
    unsafe {
        if let Some(known) = INSTANCES.remove(instance) {
            (known.next.fp_v1_0().destroy_instance)(instance, callbacks);
        }
    }
}
