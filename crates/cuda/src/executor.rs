//! One CUDA device.

use crate::access::Access;
use crate::context::Context;
use crate::driver::{Driver, unavailable};
use crate::error::{call, invalid};
use crate::limits::{TextureLimits, is_mapping_unreliable, paging, pieces};
use crate::memory::Kind;
use crate::observer::{MemoryChange, Observer};
use crate::structures::AllocationProp;
use crate::{CudaFence, CudaMemory, CudaStream};
use cudarc::driver::sys::CUdevice;
use std::ffi::c_uint;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;
use stowage_core::{
    DeviceInfo, Error, ErrorKind, Executor, Result, Space, Textures, Transfers, VirtualMemory,
};

const USUAL_PAGE: u64 = 2 << 20;
const UNIFIED_ADDRESSING: c_uint = 41;
const VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED: c_uint = 102;

/// A CUDA device, in its primary context or an [adopted](Self::adopt) one. Any thread may use it,
/// and no call changes that thread's current context.
#[derive(Debug, Clone)]
pub struct Cuda {
    pub(crate) context: Arc<Context>,
    pub(crate) info: DeviceInfo,
    pub(crate) textures: TextureLimits,
    /// How its pieces are made.
    pub(crate) pieces: AllocationProp,
    pub(crate) access: Arc<Access>,
    pub(crate) observer: Arc<Observer>,
}

impl Cuda {
    /// The number of devices, at least one. Without a driver or a device it fails with
    /// [`ErrorKind::Unavailable`] and the reason.
    pub fn count() -> Result<u32> {
        Ok(devices()?.1.len() as u32)
    }

    /// Opens a device in its primary context, which the CUDA runtime and most libraries share.
    pub fn new(ordinal: u32) -> Result<Self> {
        let (driver, devices) = devices()?;
        let Some(&device) = devices.get(ordinal as usize) else {
            let valid: Vec<_> = (0..devices.len()).map(|valid| valid.to_string()).collect();
            let valid = valid.join(", ");
            let message = format!("there is no CUDA device {ordinal}; the devices are {valid}");
            return Err(Error::new(ErrorKind::InvalidInput, message));
        };
        Self::within(Context::primary(driver, device)?, device, ordinal)
    }

    pub(crate) fn within(context: Context, device: CUdevice, ordinal: u32) -> Result<Self> {
        let (info, textures, pieces) = context.run(|calls| {
            let ask = |attribute| {
                let mut value = 0;
                // SAFETY: the pointer is to a local.
                unsafe { call!(calls, cuDeviceGetAttribute(&mut value, attribute, device)) }
                    .map(|()| value as u64)
            };
            let has = |attribute| ask(attribute).map(|value| value != 0);
            if !has(UNIFIED_ADDRESSING)? {
                let reason = format!("CUDA device {ordinal} has no unified addressing");
                return Err(unavailable(reason));
            }
            let (mut name, mut total, mut uuid) = ([0u8; 256], 0, [0; 16]);
            // SAFETY: the pointers are to locals, and the length is the array's.
            unsafe {
                call!(
                    calls,
                    cuDeviceGetName(name.as_mut_ptr().cast(), 256, device)
                )?;
                call!(calls, cuDeviceTotalMem_v2(&mut total, device))?;
                match &context.driver.uuids {
                    Some(newer) => call!(newer, cuDeviceGetUuid_v2(&mut uuid, device))?,
                    None => call!(calls, cuDeviceGetUuid(&mut uuid, device))?,
                }
            }
            let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
            let name = String::from_utf8_lossy(name);
            let mut info = DeviceInfo::new("cuda", ordinal, &name, total as u64);
            info.uuid = Some(uuid);
            info.survives_fork = false;
            info.free_may_wait = true;
            let is_unreliable = is_mapping_unreliable(has)?;
            let pieces = pieces(ordinal, is_unreliable, has);
            let textures = TextureLimits::of(ask)?;
            if has(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED)? {
                info.paging = paging(context.driver, &pieces).map(|mut paging| {
                    // The default pool then does without.
                    paging.is_slow = is_unreliable;
                    paging
                });
            }
            // By cuda.h, an address from `cuMemAlloc` can be bound to a texture with no offset.
            info.region_alignment = info.region_alignment.max(textures.alignment);
            Ok((info, textures, pieces))
        })?;
        let context = Arc::new(context);
        Ok(Self {
            context,
            info,
            textures,
            pieces,
            access: Arc::default(),
            observer: Arc::default(),
        })
    }

    /// Calls `observer` with each later change to this executor's device memory, and its address
    /// and size. There can be one, which clones share.
    ///
    /// It runs on whichever thread calls the driver, perhaps under a pool's lock. So it must not
    /// panic, or use the device's pools.
    pub fn observe_memory(
        &self,
        observer: impl Fn(MemoryChange, u64, u64) + Send + Sync + 'static,
    ) -> Result<()> {
        match self.observer.set(Box::new(observer)) {
            true => Ok(()),
            false => Err(invalid(format!("{} already has an observer", self.info))),
        }
    }
}

/// The driver, started, and the handle of each device by ordinal. There is at least one.
pub(crate) fn devices() -> Result<(&'static Driver, Vec<CUdevice>)> {
    let (driver, mut count) = (Driver::loaded()?, 0);
    // SAFETY: it takes no pointer, and may be called any number of times.
    unsafe { call!(driver.calls, cuInit(0)) }
        .map_err(|error| unavailable(format!("the CUDA driver did not start: {error}")))?;
    // SAFETY: the pointer is to a local.
    unsafe { call!(driver.calls, cuDeviceGetCount(&mut count)) }?;
    if count == 0 {
        return Err(unavailable("the CUDA driver found no device"));
    }
    let device = |ordinal| {
        let mut device = 0;
        // SAFETY: the pointer is to a local.
        unsafe { call!(driver.calls, cuDeviceGet(&mut device, ordinal)) }.map(|()| device)
    };
    Ok((driver, (0..count).map(device).collect::<Result<_>>()?))
}

// SAFETY: the driver's allocations are exclusive and aligned to 256 bytes, its streams run in
// order, and an event completes only after the work before it. Destroying either cancels nothing.
// Each call makes the context current itself.
unsafe impl Executor for Cuda {
    type Memory = CudaMemory;
    type Stream = CudaStream;
    type Fence = CudaFence;

    fn info(&self) -> DeviceInfo {
        self.info.clone()
    }

    fn allocate(&self, size: u64, space: Space) -> Result<CudaMemory> {
        let memory = CudaMemory::allocate(&self.context, size, space)?;
        if space == Space::Device {
            (self.observer).tell(MemoryChange::Allocated, memory.address, size);
        }
        Ok(memory)
    }

    unsafe fn free(&self, memory: CudaMemory) -> Result<()> {
        if let Kind::Device { size } = memory.kind {
            (self.observer).tell(MemoryChange::Freeing, memory.address, size);
        }
        // SAFETY: the caller's promise.
        unsafe { memory.free(&self.context) }
    }

    /// The driver packs allocations of up to half a page together, and gives larger ones whole pages.
    fn round_size(&self, size: u64, space: Space) -> u64 {
        let page = self
            .info
            .paging
            .map_or(USUAL_PAGE, |paging| paging.page_size);
        match space == Space::Device && size > page / 2 {
            true => size.next_multiple_of(page),
            false => size,
        }
    }

    fn create_stream(&self) -> Result<CudaStream> {
        CudaStream::create(&self.context)
    }

    fn retire_stream(&self, stream: &CudaStream) {
        stream.retire();
    }

    fn record_fence(&self, stream: &CudaStream) -> Result<CudaFence> {
        stream.record()
    }

    fn wait_fence(&self, fence: &CudaFence, timeout: Duration) -> Result<bool> {
        fence.wait(timeout)
    }

    fn order_after(&self, stream: &CudaStream, fence: &CudaFence) -> Result<()> {
        stream.order_after(fence)
    }

    fn device_address(&self, memory: &CudaMemory) -> Option<u64> {
        Some(memory.address)
    }

    fn host_address(&self, memory: &CudaMemory) -> Option<NonNull<u8>> {
        memory.host_address()
    }

    fn free_memory(&self) -> Option<u64> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the pointers are to locals.
        let ask = |calls: &crate::driver::Calls| unsafe {
            call!(calls, cuMemGetInfo_v2(&mut free, &mut total))
        };
        self.context.run(ask).ok()?;
        Some(free as u64)
    }

    fn is_capturing(&self, stream: &CudaStream) -> Result<bool> {
        stream.is_capturing()
    }

    fn textures(&self) -> Option<&dyn Textures<Self>> {
        Some(self)
    }

    fn transfers(&self) -> Option<&dyn Transfers<Self>> {
        Some(self)
    }

    fn virtual_memory(&self) -> Option<&dyn VirtualMemory<Self>> {
        self.info.paging.map(|_| self as _)
    }
}
