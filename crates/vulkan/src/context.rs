//! The logical device, which everything made on it keeps alive.

use crate::binder::Binder;
use crate::error::{failed, unavailable, unsupported};
use crate::instance::Instance;
use crate::lane::Lane;
use crate::queue::{Queue, has_ended};
use crate::sparse::{self, cannot_page};
use ash::prelude::VkResult;
use ash::vk;
use parking_lot::Mutex;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;
use stowage_core::Result;

/// Streams take turns over at most this many queues.
const MOST_QUEUES: u32 = 4;
const COUNTS_ITSELF: &std::ffi::CStr = c"vkCountsItselfSTOWAGE";

pub(crate) struct Context {
    pub device: ash::Device,
    pub physical: vk::PhysicalDevice,
    pub family: u32,
    /// Those that streams may be made on.
    pub queues: Vec<vk::Queue>,
    /// Or why the device cannot page.
    binder: Result<Arc<Binder>>,
    locks: Mutex<HashMap<vk::Queue, Arc<Queue>>>,
    /// Every lane, since a dropped stream's may still be working.
    lanes: Mutex<Vec<Arc<Lane>>>,
    owned: bool,
    pub instance: Instance,
}

impl Context {
    pub fn create(
        instance: Instance,
        physical: vk::PhysicalDevice,
        addresses: bool,
        paging: bool,
    ) -> Result<Self> {
        let name = require_vulkan_1_2(&instance, physical)?;
        // SAFETY: the physical device is of this instance.
        let families = unsafe {
            instance
                .raw
                .get_physical_device_queue_family_properties(physical)
        };
        let (family, properties) = (0..)
            .zip(&families)
            .find(|(_, family)| family.queue_flags.contains(vk::QueueFlags::COMPUTE))
            .ok_or_else(|| unavailable(format!("{name} has no compute queue")))?;
        let count = properties.queue_count.min(MOST_QUEUES);
        let sparse = sparse_features(&instance, physical, paging)
            .and_then(|features| Ok((features, sparse::choose_queue(&families, family, count)?)));
        let (mut counts, mut basic) = (BTreeMap::from([(family, count)]), Default::default());
        if let Ok((features, (family, index))) = sparse {
            counts.insert(family, index + 1);
            basic = features;
        }
        let priorities = [1.0; MOST_QUEUES as usize + 1];
        let queues: Vec<_> = (counts.into_iter())
            .map(|(family, count)| {
                (vk::DeviceQueueCreateInfo::default().queue_family_index(family))
                    .queue_priorities(&priorities[..count as usize])
            })
            .collect();
        let mut features = vk::PhysicalDeviceVulkan12Features::default()
            .timeline_semaphore(true)
            .buffer_device_address(addresses);
        // A device that has this extension must be opened with it.
        let subset = ash::khr::portability_subset::NAME;
        // SAFETY: the physical device is of this instance.
        let extension =
            unsafe { instance.device_has(physical, subset) }?.then_some(subset.as_ptr());
        let info = vk::DeviceCreateInfo::default()
            .enabled_extension_names(extension.as_slice())
            .queue_create_infos(&queues)
            .enabled_features(&basic)
            .push_next(&mut features);
        // SAFETY: all that `info` points to is alive, and a missing feature is an error.
        let device =
            unsafe { instance.raw.create_device(physical, &info, None) }.map_err(|result| {
                match result {
                    vk::Result::ERROR_FEATURE_NOT_PRESENT if addresses => {
                        unsupported(format!("{name} has no buffer device addresses"))
                    }
                    _ => failed("vkCreateDevice")(result),
                }
            })?;
        let queues = (0..count)
            // SAFETY: the device was made with these queues.
            .map(|index| unsafe { device.get_device_queue(family, index) })
            .collect();
        // SAFETY: and with this one.
        let binding =
            sparse.map(|(_, (family, index))| unsafe { device.get_device_queue(family, index) });
        let context = Self::new(instance, physical, device, family, queues, true);
        Ok(context.binding_on(binding))
    }

    fn new(
        instance: Instance,
        physical: vk::PhysicalDevice,
        device: ash::Device,
        family: u32,
        queues: Vec<vk::Queue>,
        owned: bool,
    ) -> Self {
        // The lookup tells the layer of `stowage run` not to count this process's memory again.
        // SAFETY: the device is alive, and a driver answers an unknown name with null.
        unsafe { (instance.raw).get_device_proc_addr(device.handle(), COUNTS_ITSELF.as_ptr()) };
        Self {
            device,
            physical,
            family,
            queues,
            binder: Err(cannot_page("it has no queue to bind on")),
            locks: Mutex::default(),
            lanes: Mutex::default(),
            owned,
            instance,
        }
    }

    pub fn binding_on(mut self, queue: Result<vk::Queue>) -> Self {
        self.binder = queue.and_then(|queue| {
            // SAFETY: the physical device is of this instance.
            let is_validated = unsafe { self.instance.is_validated(self.physical) }?;
            Binder::create(&self.device, self.lock_of(queue), is_validated).map(Arc::new)
        });
        self
    }

    /// # Safety
    /// As for [`Vulkan::adopt`](crate::Vulkan::adopt).
    pub unsafe fn adopt(
        instance: Instance,
        physical: vk::PhysicalDevice,
        device: vk::Device,
        family: u32,
        queue: Option<vk::Queue>,
    ) -> Result<Self> {
        require_vulkan_1_2(&instance, physical)?;
        // SAFETY: the caller's promise.
        let device = unsafe { ash::Device::load(instance.raw.fp_v1_0(), device) };
        let queues = queue.into_iter().collect();
        Ok(Self::new(instance, physical, device, family, queues, false))
    }

    pub fn binder(&self) -> Result<&Binder> {
        self.binder.as_deref().map_err(Clone::clone)
    }

    /// Submits the binds so far, and waits for them.
    pub fn finish_binds(&self) -> VkResult<()> {
        (self.binder.iter()).try_for_each(|binder| binder.finish(&self.device))
    }

    /// Submits the fences that were promised on a queue.
    pub fn keep_promises(&self, queue: &Arc<Queue>) {
        let lanes = self.lanes.lock().clone();
        for lane in lanes.iter().filter(|lane| Arc::ptr_eq(&lane.queue, queue)) {
            // Whoever waits for the fence tries again, and gets the error.
            let _ = lane.keep_promise(&self.device, u64::MAX);
        }
    }

    /// The one lock of a queue, however many streams are on it.
    fn lock_of(&self, queue: vk::Queue) -> Arc<Queue> {
        let new = || Arc::new(Queue::new(queue));
        self.locks.lock().entry(queue).or_insert_with(new).clone()
    }

    /// Waits for all that Stowage has submitted, and says whether that is known to have ended.
    #[must_use]
    pub fn drain(&self) -> bool {
        let lanes = self.lanes.lock().clone();
        lanes
            .iter()
            .all(|lane| has_ended(lane.drain(&self.device, u64::MAX)))
            && has_ended(self.finish_binds())
    }

    /// Makes a lane, and destroys those that nothing needs any more.
    pub fn create_lane(&self, queue: vk::Queue) -> Result<Arc<Lane>> {
        let new = Arc::new(Lane::create(
            &self.device,
            self.family,
            self.lock_of(queue),
            self.binder.clone().ok(),
        )?);
        let mut lanes = self.lanes.lock();
        lanes.push(new.clone());
        // Asked first, since a lane that nobody holds gets no more work. All are drained, because
        // two dropped streams that waited for each other hold each other until then.
        let unused = |lane: &mut Arc<Lane>| {
            let unheld = Arc::get_mut(lane).is_some();
            lane.drain(&self.device, 0).is_ok() && unheld
        };
        for lane in lanes.extract_if(.., unused) {
            // SAFETY: its work has finished, and no stream or fence is left to name it.
            unsafe { lane.destroy(&self.device) };
        }
        Ok(new)
    }
}

/// The features that paging uses, unless it is off or the device lacks them.
pub(crate) fn sparse_features(
    instance: &Instance,
    physical: vk::PhysicalDevice,
    paging: bool,
) -> Result<vk::PhysicalDeviceFeatures> {
    if !paging {
        return Err(cannot_page("`VulkanBuilder::paging` is off"));
    }
    // SAFETY: the physical device is of this instance.
    sparse::features_of(unsafe { instance.raw.get_physical_device_features(physical) })
}

/// Returns the device's name.
fn require_vulkan_1_2(instance: &Instance, physical: vk::PhysicalDevice) -> Result<String> {
    // SAFETY: the physical device is of this instance.
    let properties = unsafe { instance.raw.get_physical_device_properties(physical) };
    let name = name_of(&properties);
    if properties.api_version < vk::API_VERSION_1_2 {
        return Err(unavailable(format!("{name} does not have Vulkan 1.2")));
    }
    Ok(name)
}

pub(crate) fn name_of(properties: &vk::PhysicalDeviceProperties) -> String {
    let name = properties.device_name_as_c_str().unwrap_or_default();
    name.to_string_lossy().into_owned()
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: everything that could use our own device's queues held this context.
        let is_idle = || has_ended(unsafe { self.device.device_wait_idle() });
        if !self.drain() || (self.owned && !is_idle()) {
            return self.instance.leak();
        }
        for lane in self.lanes.get_mut() {
            // SAFETY: all work has ended, and every stream and fence held this context.
            unsafe { lane.destroy(&self.device) };
        }
        if let Ok(binder) = &self.binder {
            // SAFETY: as above.
            unsafe { self.device.destroy_semaphore(binder.timeline, None) };
        }
        if self.owned {
            // SAFETY: the device is ours, and everything that could use it held this context.
            unsafe { self.device.destroy_device(None) };
        }
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Context({:?})", self.device.handle())
    }
}
