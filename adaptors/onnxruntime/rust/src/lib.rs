//! Stowage as the CPU allocator of ONNX Runtime, for the [`ort`] crate.
#![doc = include_str!("../../../../docs/onnxruntime.md")]

use ort::environment::Environment;
use ort::memory::{AllocationDevice, AllocatorType, MemoryInfo, MemoryType};
use ort::sys::{OrtAllocator, OrtMemoryInfo};
use ort::{AsPointer, Error};
use std::cell::RefCell;
use std::ffi::{CString, c_char, c_void};
use std::io::Write;
use std::ptr;
use std::time::Duration;
use stowage::{AddressTable, Host, Pool, Request};

/// The first version with `Reserve`, by which ONNX Runtime asks for weights.
const ALLOCATOR_VERSION: u32 = 18;
/// The rest of the program cannot use what the pool keeps, so idle memory goes back after this.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

#[repr(C)]
struct Allocator {
    functions: OrtAllocator,
    info: MemoryInfo<'static>,
    pool: Pool,
    table: AddressTable,
}

// These throw, and are never called from Rust.
unsafe extern "system" {
    fn stowage_ort_alloc(this: *mut OrtAllocator, size: usize) -> *mut c_void;
    fn stowage_ort_reserve(this: *const OrtAllocator, size: usize) -> *mut c_void;
}

/// Serves from a host pool the CPU memory of every later session that is built
/// `with_env_allocators`. The pool is kept for the life of the process, since a value may outlive
/// its environment; unless it has an idle timeout, it gets one of a second.
pub fn register(environment: &Environment, pool: &Pool) -> ort::Result<()> {
    if pool.device().executor::<Host>().is_none() {
        return Err(Error::new(format!("{pool:?} is not a pool of the host")));
    }
    // SAFETY: the struct holds a number and optional functions.
    let mut functions: OrtAllocator = unsafe { std::mem::zeroed() };
    functions.version = ALLOCATOR_VERSION;
    functions.Alloc = Some(stowage_ort_alloc);
    functions.Reserve = Some(stowage_ort_reserve);
    functions.Free = Some(free);
    functions.Info = Some(info);
    let (device, kind) = (AllocationDevice::CPU, AllocatorType::Device);
    let allocator = Box::into_raw(Box::new(Allocator {
        functions,
        info: MemoryInfo::new(device, 0, kind, MemoryType::Default)?,
        pool: pool.clone(),
        table: AddressTable::new(),
    }));
    // SAFETY: the environment is alive, and the allocator is freed only if it was refused.
    unsafe {
        let status = (ort::api().RegisterAllocator)(environment.ptr().cast_mut(), allocator.cast());
        Error::result_from_status(status).inspect_err(|_| drop(Box::from_raw(allocator)))?;
    }
    pool.set_default_idle_timeout(IDLE_TIMEOUT);
    Ok(())
}

#[unsafe(no_mangle)]
extern "C" fn stowage_ort_try(
    this: &Allocator,
    size: usize,
    long_lived: bool,
    address: &mut *mut c_void,
) -> *const c_char {
    thread_local!(static FAILURE: RefCell<CString> = RefCell::default());
    let buffer = this
        .pool
        .allocate(Request::new(size as u64).long_lived(long_lived));
    match buffer.and_then(|buffer| this.table.insert(buffer)) {
        Ok(start) => {
            *address = ptr::with_exposed_provenance_mut(start as usize);
            ptr::null()
        }
        Err(error) => FAILURE
            .try_with(|failure| {
                failure.replace(CString::new(error.to_string()).unwrap_or_default());
                failure.borrow().as_ptr()
            })
            .unwrap_or(c"Stowage could not allocate".as_ptr()),
    }
}

unsafe extern "system" fn free(this: *mut OrtAllocator, address: *mut c_void) {
    // SAFETY: ONNX Runtime passes the pointer that was registered.
    let table = unsafe { &(*this.cast::<Allocator>()).table };
    if let Err(error) = table
        .remove(address.addr() as u64)
        .and_then(|buffer| buffer.free())
    {
        let _ = writeln!(std::io::stderr(), "stowage: {error}");
    }
}

unsafe extern "system" fn info(this: *const OrtAllocator) -> *const OrtMemoryInfo {
    // SAFETY: as in `free`.
    unsafe { (*this.cast::<Allocator>()).info.ptr() }
}
