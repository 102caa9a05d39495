//! The driver's entry points.
//!
//! The handle types are cudarc's, but the calls are looked up here. cudarc's wrappers panic on a
//! missing symbol, and return a closed enum for which a newer driver's code is an invalid value.

use crate::structures::{AccessDesc, AllocationProp, Copy2d, IpcHandle, ResourceDesc, TextureDesc};
use cudarc::driver::sys::{CUcontext, CUdevice, CUdeviceptr, CUevent, CUstream};
use libloading::Library;
use once_cell::race::OnceBox;
use std::ffi::{c_char, c_int, c_uint, c_void};
use stowage_core::{Error, ErrorKind, Result};

/// A `CUresult`.
pub(crate) type Code = c_uint;

/// The name that the driver installs. Plain `libcuda.so` may be a toolkit's stub, or absent.
const LIBRARY: &str = if cfg!(windows) {
    "nvcuda.dll"
} else {
    "libcuda.so.1"
};

macro_rules! entry_points {
    ($($(#[$doc:meta])* $table:ident { $($name:ident($($argument:ty),*);)* })*) => {$(
        $(#[$doc])*
        #[allow(non_snake_case)]
        #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
        pub(crate) struct $table {
            $(pub $name: unsafe extern "system" fn($($argument),*) -> Code,)*
        }

        impl $table {
            /// The error is the name of a missing symbol.
            fn find(library: &'static Library) -> Result<Self, &'static str> {
                Ok(Self {$(
                    // SAFETY: the type is the one in cuda.h, and the library is never closed.
                    $name: *unsafe { library.get(stringify!($name).as_bytes()) }
                        .map_err(|_| stringify!($name))?,
                )*})
            }
        }
    )*};
}

entry_points! {
    /// What every driver from CUDA 11.0 has.
    Calls {
        cuInit(c_uint);
        cuGetErrorString(Code, *mut *const c_char);
        cuDeviceGetCount(*mut c_int);
        cuDeviceGet(*mut CUdevice, c_int);
        cuDeviceGetName(*mut c_char, c_int, CUdevice);
        cuDeviceGetUuid(*mut [u8; 16], CUdevice);
        cuDeviceGetAttribute(*mut c_int, c_uint, CUdevice);
        cuDeviceTotalMem_v2(*mut usize, CUdevice);
        cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);
        cuDevicePrimaryCtxRelease_v2(CUdevice);
        cuCtxPushCurrent_v2(CUcontext);
        cuCtxPopCurrent_v2(*mut CUcontext);
        cuCtxGetDevice(*mut CUdevice);
        cuCtxSynchronize();
        cuThreadExchangeStreamCaptureMode(*mut c_uint);
        cuMemGetInfo_v2(*mut usize, *mut usize);
        cuMemAlloc_v2(*mut CUdeviceptr, usize);
        cuMemFree_v2(CUdeviceptr);
        cuMemHostAlloc(*mut *mut c_void, usize, c_uint);
        cuMemFreeHost(*mut c_void);
        cuMemsetD8Async(CUdeviceptr, u8, usize, CUstream);
        cuMemcpyAsync(CUdeviceptr, CUdeviceptr, usize, CUstream);
        cuMemcpy2DAsync_v2(*const Copy2d, CUstream);
        cuTexObjectCreate(*mut u64, *const ResourceDesc, *const TextureDesc, *const c_void);
        cuTexObjectDestroy(u64);
        cuStreamCreate(*mut CUstream, c_uint);
        cuStreamDestroy_v2(CUstream);
        cuStreamGetCtx(CUstream, *mut CUcontext);
        cuStreamIsCapturing(CUstream, *mut c_uint);
        cuStreamSynchronize(CUstream);
        cuStreamWaitEvent(CUstream, CUevent, c_uint);
        cuLaunchHostFunc(CUstream, unsafe extern "system" fn(*mut c_void), *mut c_void);
        cuEventCreate(*mut CUevent, c_uint);
        cuEventDestroy_v2(CUevent);
        cuEventRecord(CUevent, CUstream);
        cuEventQuery(CUevent);
    }
    /// Virtual memory management.
    PageCalls {
        cuDeviceCanAccessPeer(*mut c_int, CUdevice, CUdevice);
        cuMemGetAllocationGranularity(*mut usize, *const AllocationProp, c_uint);
        cuMemAddressReserve(*mut CUdeviceptr, usize, usize, CUdeviceptr, u64);
        cuMemAddressFree(CUdeviceptr, usize);
        cuMemCreate(*mut u64, usize, *const AllocationProp, u64);
        cuMemRelease(u64);
        cuMemExportToShareableHandle(*mut c_int, u64, c_uint, u64);
        cuMemImportFromShareableHandle(*mut u64, isize, c_uint);
        cuMemMap(CUdeviceptr, usize, usize, u64, u64);
        cuMemUnmap(CUdeviceptr, usize);
        cuMemSetAccess(CUdeviceptr, usize, *const AccessDesc, usize);
    }
    /// New in CUDA 11.1, from which a process may open one allocation twice.
    IpcCalls {
        cuIpcGetMemHandle(*mut IpcHandle, CUdeviceptr);
        cuIpcOpenMemHandle_v2(*mut CUdeviceptr, IpcHandle, c_uint);
        cuIpcCloseMemHandle(CUdeviceptr);
    }
    /// New in CUDA 11.4. It tells the MIG instances of one GPU apart.
    UuidCalls {
        cuDeviceGetUuid_v2(*mut [u8; 16], CUdevice);
    }
    /// New in CUDA 12.0.
    IdCalls {
        cuStreamGetId(CUstream, *mut u64);
    }
    /// New in CUDA 12.5.
    ContextEventCalls {
        cuCtxRecordEvent(CUcontext, CUevent);
    }
}

pub(crate) struct Driver {
    pub calls: Calls,
    pub pages: Option<PageCalls>,
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub ipc: Option<IpcCalls>,
    pub uuids: Option<UuidCalls>,
    pub ids: Option<IdCalls>,
    pub context_events: Option<ContextEventCalls>,
}

impl Driver {
    /// The library's entry points, looked up once. The driver need not have started.
    pub fn loaded() -> Result<&'static Self> {
        static DRIVER: OnceBox<Result<Driver>> = OnceBox::new();
        DRIVER
            .get_or_init(|| Self::load().into())
            .as_ref()
            .map_err(Clone::clone)
    }

    fn load() -> Result<Self> {
        // SAFETY: the driver's initialisers ask nothing of the program that loads it.
        let library = unsafe { Library::new(LIBRARY) }.map_err(|error| {
            let cause = std::error::Error::source(&error).unwrap_or(&error);
            unavailable(format!("no NVIDIA driver was found: {cause}"))
        })?;
        let library = Box::leak(Box::new(library));
        Ok(Self {
            calls: Calls::find(library).map_err(|symbol| {
                unavailable(format!(
                    "{LIBRARY} has no {symbol}; a driver for CUDA 11.0 or later is needed"
                ))
            })?,
            pages: PageCalls::find(library).ok(),
            ipc: IpcCalls::find(library).ok(),
            uuids: UuidCalls::find(library).ok(),
            ids: IdCalls::find(library).ok(),
            context_events: ContextEventCalls::find(library).ok(),
        })
    }
}

pub(crate) fn unavailable(reason: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unavailable, reason)
}
