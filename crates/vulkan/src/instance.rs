//! The loader, the instance and its devices.

use crate::Validation;
use crate::error::{failed, unavailable};
use ash::ext::{debug_utils, tooling_info};
use ash::khr::portability_enumeration;
use ash::vk;
use std::ffi::CStr;
use std::sync::LazyLock;
use stowage_core::Result;

const VALIDATION_LAYER: &CStr = c"VK_LAYER_KHRONOS_validation";

/// The loader stays loaded: drivers leave threads and exit handlers behind.
fn entry() -> Result<&'static ash::Entry> {
    static ENTRY: LazyLock<Result<ash::Entry>> = LazyLock::new(|| {
        // SAFETY: this runs only the initialisers of the system's Vulkan loader.
        unsafe { ash::Entry::load() }.map_err(|error| {
            unavailable(format!("the Vulkan library could not be loaded: {error}"))
        })
    });
    ENTRY.as_ref().map_err(Clone::clone)
}

pub(crate) struct Instance {
    pub raw: ash::Instance,
    loader: ash::StaticFn,
    owned: bool,
    messenger: Option<(debug_utils::Instance, vk::DebugUtilsMessengerEXT)>,
    /// Kept for the messenger, which points into it.
    _validation: Option<Validation>,
}

impl Instance {
    pub fn create(validation: Option<&Validation>) -> Result<Self> {
        let entry = entry()?;
        let application = vk::ApplicationInfo::default()
            .engine_name(c"Stowage")
            .api_version(vk::API_VERSION_1_2);
        let mut info = vk::InstanceCreateInfo::default().application_info(&application);

        let layers = [VALIDATION_LAYER.as_ptr()];
        let mut extensions = Vec::new();
        // Without this, the loader hides drivers that lie over another API, such as MoltenVK.
        // SAFETY: no layer is named.
        let offered = unsafe { entry.enumerate_instance_extension_properties(None) };
        if lists(&offered.unwrap_or_default(), portability_enumeration::NAME) {
            extensions.push(portability_enumeration::NAME.as_ptr());
            info = info.flags(vk::InstanceCreateFlags::ENUMERATE_PORTABILITY_KHR);
        }
        let synchronization = [vk::ValidationFeatureEnableEXT::SYNCHRONIZATION_VALIDATION];
        let mut features =
            vk::ValidationFeaturesEXT::default().enabled_validation_features(&synchronization);
        if validation.is_some() {
            extensions
                .extend([debug_utils::NAME, ash::ext::validation_features::NAME].map(CStr::as_ptr));
            info = info.enabled_layer_names(&layers).push_next(&mut features);
        }
        let info = info.enabled_extension_names(&extensions);
        // SAFETY: all that `info` points to is alive.
        let raw = unsafe { entry.create_instance(&info, None) }.map_err(|result| {
            unavailable(match result {
                vk::Result::ERROR_INCOMPATIBLE_DRIVER => "no Vulkan driver is installed".into(),
                vk::Result::ERROR_LAYER_NOT_PRESENT => {
                    "the Vulkan validation layer was not found (see VK_LAYER_PATH) or could not be loaded".into()
                }
                _ => failed("vkCreateInstance")(result).to_string(),
            })
        })?;
        let mut instance = Self {
            raw,
            loader: entry.static_fn().clone(),
            owned: true,
            messenger: None,
            _validation: validation.cloned(),
        };
        if let Some(validation) = validation {
            let utils = debug_utils::Instance::new(entry, &instance.raw);
            // SAFETY: the extension is enabled, and the instance holds a clone of `validation`.
            let messenger =
                unsafe { utils.create_debug_utils_messenger(&validation.messenger(), None) }
                    .map_err(failed("vkCreateDebugUtilsMessengerEXT"))?;
            instance.messenger = Some((utils, messenger));
        }
        Ok(instance)
    }

    /// # Safety
    /// The instance is of that loader, or else of the system's, and outlives the result.
    pub unsafe fn adopt(
        raw: vk::Instance,
        loader: Option<vk::PFN_vkGetInstanceProcAddr>,
    ) -> Result<Self> {
        let system = || entry().map(|entry| entry.static_fn().get_instance_proc_addr);
        let loader = ash::StaticFn {
            get_instance_proc_addr: loader.map_or_else(system, Ok)?,
        };
        Ok(Self {
            // SAFETY: the caller's promise.
            raw: unsafe { ash::Instance::load(&loader, raw) },
            loader,
            owned: false,
            messenger: None,
            _validation: None,
        })
    }

    /// Keeps the instance from being destroyed, because a device of it could not be.
    pub fn leak(&mut self) {
        self.owned = false;
    }

    /// The devices, in the loader's order. There is at least one.
    pub fn devices(&self) -> Result<Vec<vk::PhysicalDevice>> {
        // SAFETY: the instance is alive.
        match unsafe { self.raw.enumerate_physical_devices() } {
            Ok(devices) if !devices.is_empty() => Ok(devices),
            Ok(_) | Err(vk::Result::ERROR_INITIALIZATION_FAILED) => {
                Err(unavailable("no Vulkan driver has a device"))
            }
            Err(result) => Err(failed("vkEnumeratePhysicalDevices")(result)),
        }
    }

    /// # Safety
    /// The physical device is of this instance.
    pub unsafe fn device_has(
        &self,
        physical: vk::PhysicalDevice,
        extension: &CStr,
    ) -> Result<bool> {
        // SAFETY: the caller's promise.
        unsafe { self.raw.enumerate_device_extension_properties(physical) }
            .map(|offered| lists(&offered, extension))
            .map_err(failed("vkEnumerateDeviceExtensionProperties"))
    }

    /// Whether a validation layer is on, whoever turned it on.
    ///
    /// # Safety
    /// The physical device is of this instance.
    pub unsafe fn is_validated(&self, physical: vk::PhysicalDevice) -> Result<bool> {
        // SAFETY: it is the instance's own loader.
        let entry = unsafe { ash::Entry::from_static_fn(self.loader.clone()) };
        let tooling = tooling_info::Instance::new(&entry, &self.raw);
        // SAFETY: the caller's promise, and the tools are asked for only with the extension.
        let tools = unsafe {
            if !self.device_has(physical, tooling_info::NAME)? {
                return Ok(false);
            }
            tooling.get_physical_device_tool_properties(physical)
        };
        let tools = tools.map_err(failed("vkGetPhysicalDeviceToolProperties"))?;
        Ok((tools.iter()).any(|tool| tool.purposes.contains(vk::ToolPurposeFlags::VALIDATION)))
    }

    /// Whether a device has Vulkan 1.2, and is more than a program on the host's processor.
    pub fn has_gpu(&self) -> bool {
        self.devices()
            .unwrap_or_default()
            .into_iter()
            .any(|device| {
                // SAFETY: the physical device is of this instance.
                let properties = unsafe { self.raw.get_physical_device_properties(device) };
                properties.device_type != vk::PhysicalDeviceType::CPU
                    && properties.api_version >= vk::API_VERSION_1_2
            })
    }
}

fn lists(extensions: &[vk::ExtensionProperties], name: &CStr) -> bool {
    (extensions.iter()).any(|one| one.extension_name_as_c_str() == Ok(name))
}

impl Drop for Instance {
    fn drop(&mut self) {
        // SAFETY: both are ours, and a device owns its instance and so has gone.
        unsafe {
            if let Some((utils, messenger)) = &self.messenger {
                utils.destroy_debug_utils_messenger(*messenger, None);
            }
            if self.owned {
                self.raw.destroy_instance(None);
            }
        }
    }
}
