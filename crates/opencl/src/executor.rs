//! An OpenCL device.

use crate::error::{failed, invalid};
use crate::handle::Handle;
use crate::platform::ImageLimits;
use crate::{OpenClFence, OpenClMemory, OpenClStream, platform};
use opencl3::context::context::{create_context, release_context};
use opencl3::device::{CL_DEVICE_PLATFORM, get_device_info};
use opencl3::types::cl_device_id;
use std::ptr::null_mut;
use std::time::Duration;
use stowage_core::{
    DeviceInfo, Error, ErrorKind, Executor, Result, Size, Space, Textures, Transfers,
};

const CL_CONTEXT_PLATFORM: isize = 0x1084;

/// One device in one OpenCL context.
#[derive(Debug)]
pub struct OpenCl {
    /// Runs nothing but the commits of new regions, so that they wait for nobody's work.
    pub(crate) commit_queue: OpenClStream,
    pub(crate) images: ImageLimits,
    pub(crate) context: Handle,
    pub(crate) device: cl_device_id,
    pub(crate) info: DeviceInfo,
    is_gpu: bool,
}

// SAFETY: a device's id is only a name, valid on every thread while its context lives.
unsafe impl Send for OpenCl {}
// SAFETY: as above.
unsafe impl Sync for OpenCl {}

impl OpenCl {
    /// The number of devices, over all platforms. Without any, the error says what is missing.
    pub fn count() -> Result<u32> {
        Ok(platform::devices()?.len() as u32)
    }

    /// Whether any device is a GPU or another accelerator. A CPU driver, such as PoCL's, is not.
    pub fn has_gpu() -> bool {
        platform::devices().is_ok_and(|devices| devices.into_iter().any(platform::is_gpu))
    }

    /// Opens a device, in a context of its own.
    pub fn new(ordinal: u32) -> Result<Self> {
        let devices = platform::devices()?;
        let &device = devices.get(ordinal as usize).ok_or_else(|| {
            let valid: Vec<_> = (0..devices.len()).collect();
            invalid(format!(
                "there is no OpenCL device {ordinal}; the valid ordinals are {valid:?}"
            ))
        })?;
        let platform =
            get_device_info(device, CL_DEVICE_PLATFORM).map_err(failed("clGetDeviceInfo"))?;
        let properties = [CL_CONTEXT_PLATFORM, platform.to_ptr(), 0];
        let context = create_context(&[device], properties.as_ptr(), None, null_mut())
            .map_err(failed("clCreateContext"))?;
        // SAFETY: a new context has one reference, and this one holds the device.
        unsafe { Self::in_context(Handle::new(context, release_context), device, ordinal) }
    }

    /// # Safety
    /// The handle is a context that holds the device.
    pub(crate) unsafe fn in_context(
        context: Handle,
        device: cl_device_id,
        ordinal: u32,
    ) -> Result<Self> {
        platform::turn_layer_off(device);
        Ok(Self {
            info: platform::describe(device, ordinal)?,
            is_gpu: platform::is_gpu(device),
            images: ImageLimits::of(device)?,
            // SAFETY: the caller's promise.
            commit_queue: unsafe { OpenClStream::create(&context, device)? },
            context,
            device,
        })
    }
}

// SAFETY: each allocation is a buffer object of its own, queues are in order, and a marker completes
// after all before it, which is a synchronisation point for the host and for other queues.
unsafe impl Executor for OpenCl {
    type Memory = OpenClMemory;
    type Stream = OpenClStream;
    type Fence = OpenClFence;

    fn info(&self) -> DeviceInfo {
        self.info.clone()
    }

    fn allocate(&self, size: u64, space: Space) -> Result<OpenClMemory> {
        if !self.is_gpu && size <= self.info.largest_allocation {
            check_host_has_room(size)?;
        }
        OpenClMemory::allocate(&self.context, &self.commit_queue, size, space)
    }

    unsafe fn free(&self, memory: OpenClMemory) -> Result<()> {
        memory.release()
    }

    fn create_stream(&self) -> Result<OpenClStream> {
        // SAFETY: the context holds the device.
        unsafe { OpenClStream::create(&self.context, self.device) }
    }

    fn retire_stream(&self, stream: &OpenClStream) {
        stream.retire();
    }

    fn record_fence(&self, stream: &OpenClStream) -> Result<OpenClFence> {
        stream.record_fence()
    }

    fn wait_fence(&self, fence: &OpenClFence, timeout: Duration) -> Result<bool> {
        fence.wait(timeout)
    }

    fn order_after(&self, stream: &OpenClStream, fence: &OpenClFence) -> Result<()> {
        stream.wait_for(&fence.event)
    }

    fn textures(&self) -> Option<&dyn Textures<Self>> {
        (self.images.max_extent != [0; 2]).then_some(self)
    }

    fn transfers(&self) -> Option<&dyn Transfers<Self>> {
        Some(self)
    }
}

/// PoCL aborts the process when the system refuses it memory, so the system is asked first.
fn check_host_has_room(size: u64) -> Result<()> {
    let mut probe = Vec::<u8>::new();
    let reserved = probe.try_reserve_exact(size.try_into().unwrap_or(usize::MAX));
    std::hint::black_box(&probe);
    reserved.map_err(|_| {
        let message = format!("the system has no room for {} more", Size(size));
        Error::new(ErrorKind::OutOfMemory, message)
    })
}
