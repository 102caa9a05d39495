//! The driver calls that an engine would make beside Stowage.

use std::ffi::c_void;
use std::ptr::null_mut;
use stowage_core::{Buffer, Device, Stream};
use stowage_cuda::Cuda;
use stowage_cuda_stand_in::StandIn;
use stowage_pool::Policy;

pub type Handle = *mut c_void;

/// Calls an entry point, and gives its code. The arguments must have the types of cuda.h.
macro_rules! try_cu {
    ($driver:expr, $name:ident($($argument:expr),*)) => {{
        let driver: &stowage_cuda_stand_in::StandIn = &$driver;
        // SAFETY: each test passes the right types, and pointers to its own locals.
        unsafe {
            driver.symbol::<unsafe extern "C" fn($(try_cu!(@infer $argument)),*) -> u32>(
                stringify!($name),
            )($($argument),*)
        }
    }};
    (@infer $argument:expr) => { _ };
}

/// As `try_cu`, for a call that must succeed.
macro_rules! cu {
    ($($call:tt)*) => { assert_eq!(try_cu!($($call)*), 0) };
}

pub fn device(ordinal: u32) -> Device {
    Device::new(Cuda::new(ordinal).unwrap()).unwrap()
}

pub fn policies() -> Vec<Policy> {
    let _driver = StandIn::load();
    Policy::supported_by(&device(0))
}

pub fn context_of(device: &Device) -> Handle {
    device.executor::<Cuda>().unwrap().raw_context()
}

pub fn current_context(driver: &StandIn) -> Handle {
    let mut context: Handle = null_mut();
    cu!(driver, cuCtxGetCurrent(&raw mut context));
    context
}

/// A blocking stream of the current context.
pub fn create_stream(driver: &StandIn) -> Handle {
    let mut stream: Handle = null_mut();
    cu!(driver, cuStreamCreate(&raw mut stream, 0u32));
    stream
}

pub fn adopt(device: &Device, stream: Handle) -> stowage_core::Result<Stream> {
    // SAFETY: the stand-in counts a call on a dead stream as a violation, and survives it.
    unsafe { Cuda::adopt_stream(device, stream) }
}

pub fn holds_only(buffer: &Buffer, stream: &Stream, value: u8) -> bool {
    let mut bytes = vec![!value; buffer.size() as usize];
    buffer.read(stream, 0, &mut bytes).unwrap();
    bytes.iter().all(|&byte| byte == value)
}
