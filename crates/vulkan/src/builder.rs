//! The options of a Vulkan device.

use crate::context::{Context, sparse_features};
use crate::error::invalid;
use crate::instance::Instance;
use crate::memory::Source;
use crate::pager::Pager;
use crate::sparse::{can_bind, cannot_page};
use crate::staging::Staging;
use crate::{Validation, Vulkan};
use ash::vk::{self, Handle};
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use stowage_core::Result;

/// Opens or adopts a device, with options. [`Vulkan::builder`] makes one.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct VulkanBuilder {
    validation: Option<Validation>,
    force_staging: bool,
    optimal_tiling: bool,
    device_addresses: bool,
    no_paging: bool,
    binding_queue: Option<(u32, vk::Queue)>,
    /// The address of a `vkGetInstanceProcAddr`, or zero.
    loader: usize,
}

impl Vulkan {
    /// Opens a device with the default options.
    pub fn new(ordinal: u32) -> Result<Self> {
        Self::builder().build(ordinal)
    }

    /// The default options: no validation, no device addresses, staging only where needed, and paging
    /// where the driver has it.
    pub fn builder() -> VulkanBuilder {
        VulkanBuilder::default()
    }

    pub(crate) fn in_context(
        context: Context,
        ordinal: u32,
        options: &VulkanBuilder,
    ) -> Result<Self> {
        let context = Arc::new(context);
        let source = Source::new(&context, ordinal, options.device_addresses)?;
        Ok(Self {
            staging: ManuallyDrop::new(Staging::new(&source)?),
            pager: Pager::survey(&context, &source),
            force_staging: options.force_staging,
            optimal_tiling: options.optimal_tiling,
            streams_made: AtomicUsize::new(0),
            source: ManuallyDrop::new(source),
            context,
        })
    }
}

impl VulkanBuilder {
    /// Runs under the validation layer, and collects its messages in `validation`. Without the
    /// layer, the device is [unavailable](stowage_core::ErrorKind::Unavailable).
    pub fn validation(mut self, validation: &Validation) -> Self {
        self.validation = Some(validation.clone());
        self
    }

    /// Sends every upload and download through staging memory, as on a discrete GPU, even where
    /// the host could reach the memory itself.
    pub fn force_staging(mut self, force: bool) -> Self {
        self.force_staging = force;
        self
    }

    /// Gives every texture the driver's own tiling, which GPUs usually sample faster. Textures still share
    /// the pool with buffers, but there are no views between the two.
    pub fn optimal_tiling(mut self, optimal: bool) -> Self {
        self.optimal_tiling = optimal;
        self
    }

    /// Gives buffers device addresses.
    pub fn device_addresses(mut self, enable: bool) -> Self {
        self.device_addresses = enable;
        self
    }

    /// With false, the device is opened without sparse buffers, and so has no virtual memory.
    pub fn paging(mut self, enable: bool) -> Self {
        self.no_paging = !enable;
        self
    }

    /// Lets an [adopted](Self::adopt) device page, by naming the `VkQueue` that Stowage binds memory
    /// on, and its family. That may be the adopted queue, but on a queue of their own binds never wait
    /// behind kernels. If the family cannot bind, [`Vulkan::check_paging`] says so.
    pub fn binding_queue(mut self, family: u32, queue: *mut c_void) -> Self {
        self.binding_queue = Some((family, vk::Queue::from_raw(queue as u64)));
        self
    }

    /// Has [`adopt`](Self::adopt) find every call through the engine's own `vkGetInstanceProcAddr`,
    /// and load no library. Null means the system's loader.
    pub fn loader(mut self, get_instance_proc_addr: *const c_void) -> Self {
        self.loader = get_instance_proc_addr.expose_provenance();
        self
    }

    /// Opens a device, with an instance of its own.
    pub fn build(self, ordinal: u32) -> Result<Vulkan> {
        let instance = Instance::create(self.validation.as_ref())?;
        let devices = instance.devices()?;
        let &physical = devices.get(ordinal as usize).ok_or_else(|| {
            let valid: Vec<_> = (0..devices.len()).collect();
            invalid(format!(
                "there is no Vulkan device {ordinal}; the valid ordinals are {valid:?}"
            ))
        })?;
        let context = Context::create(instance, physical, self.device_addresses, !self.no_paging)?;
        Vulkan::in_context(context, ordinal, &self)
    }

    /// As [`Vulkan::adopt`], with these options.
    ///
    /// # Safety
    /// As for [`Vulkan::adopt`]. For device addresses, `bufferDeviceAddress` is enabled too. With
    /// a [loader](Self::loader), the handles come from that, which outlives them.
    ///
    /// A [binding queue](Self::binding_queue) is null, or of this device and the family named, and
    /// the engine uses it only inside `with_queue`. With one, those of `sparseBinding`,
    /// `sparseResidencyBuffer` and `sparseResidencyAliased` that the driver has are enabled.
    pub unsafe fn adopt(
        self,
        instance: *mut c_void,
        physical_device: *mut c_void,
        device: *mut c_void,
        queue_family: u32,
        queue: *mut c_void,
    ) -> Result<Vulkan> {
        if self.validation.is_some() {
            return Err(invalid(
                "validation cannot be added to an adopted instance; enable the layer where it is made",
            ));
        }
        if instance.is_null() || physical_device.is_null() || device.is_null() {
            return Err(invalid(
                "the Vulkan instance, physical device or device to adopt is null",
            ));
        }
        // SAFETY: the caller's promise.
        let instance = unsafe {
            let loader =
                std::mem::transmute::<usize, Option<vk::PFN_vkGetInstanceProcAddr>>(self.loader);
            Instance::adopt(vk::Instance::from_raw(instance as u64), loader)?
        };
        let physical = vk::PhysicalDevice::from_raw(physical_device as u64);
        let Some(ordinal) = instance.devices()?.iter().position(|&one| one == physical) else {
            return Err(invalid("the physical device is not one of the instance's"));
        };
        // SAFETY: the physical device is of this instance.
        let families = unsafe {
            instance
                .raw
                .get_physical_device_queue_family_properties(physical)
        };
        let can_copy =
            vk::QueueFlags::COMPUTE | vk::QueueFlags::GRAPHICS | vk::QueueFlags::TRANSFER;
        let family = families.get(queue_family as usize);
        if !family.is_some_and(|family| family.queue_flags.intersects(can_copy)) {
            return Err(invalid(format!(
                "the device has no queue family {queue_family} that can copy"
            )));
        }
        let binding =
            sparse_features(&instance, physical, !self.no_paging).and_then(|_| {
                match self.binding_queue.filter(|(_, queue)| !queue.is_null()) {
                    Some((family, queue)) if can_bind(&families, family) => Ok(queue),
                    Some((family, _)) => Err(cannot_page(&format!(
                        "queue family {family} lacks `VK_QUEUE_SPARSE_BINDING_BIT`"
                    ))),
                    None => Err(cannot_page(
                        "it was adopted without `VulkanBuilder::binding_queue`",
                    )),
                }
            });
        let device = vk::Device::from_raw(device as u64);
        let queue = (!queue.is_null()).then(|| vk::Queue::from_raw(queue as u64));
        // SAFETY: the caller's promise.
        let context = unsafe { Context::adopt(instance, physical, device, queue_family, queue)? };
        Vulkan::in_context(context.binding_on(binding), ordinal as u32, &self)
    }
}
