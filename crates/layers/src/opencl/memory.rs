//! The calls that take memory and give it back.

use super::devices;
use super::next::{self, FreeSvm, Handle, MEM_OBJECT_ALLOCATION_FAILURE, SUCCESS, Status};
use crate::guard::guarded;
use crate::meter::OPENCL;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ptr::null_mut;
use stowage::{Buffer, Request, Space};

const ALLOC_HOST_PTR: u64 = 1 << 4;
const MEM_SIZE: u32 = 0x1102;
const ASSOCIATED_MEMOBJECT: u32 = 0x1107;
const COMPLETE: i32 = 0;

/// One for each device of the context, since the driver may put the memory on any of them.
type Charges = Vec<Buffer>;

/// Of shared virtual memory, by address.
static SVM: Mutex<BTreeMap<usize, Charges>> = Mutex::new(BTreeMap::new());

/// A released object lasts until its commands have run, so a request waits for other threads.
///
/// # Safety
/// The context is valid or null.
unsafe fn charge(context: Handle, flags: u64, size: usize, name: &str) -> Option<Charges> {
    guarded(None, || {
        let on_device = |(key, is_unified): (_, bool)| {
            let space = match flags & ALLOC_HOST_PTR != 0 && !is_unified {
                true => Space::Pinned,
                false => Space::Device,
            };
            let request = Request::new(size as u64).space(space).name(name);
            OPENCL.charge(key, request).ok()
        };
        // SAFETY: the caller's promise.
        let devices = unsafe { devices::of_context(context) };
        devices.into_iter().map(on_device).collect()
    })
}

/// # Safety
/// The pointer is from `Box::<Charges>::into_raw`, and is not used again.
unsafe fn refund(charges: Handle) {
    // SAFETY: the caller's promise.
    let charges = unsafe { Box::<Charges>::from_raw(charges.cast()) };
    guarded((), || drop(charges));
}

/// Keeps the charges until the driver destroys a new object. Without any, the object is refused.
///
/// # Safety
/// The object is null, or new and not yet the program's. `status` is null or valid.
unsafe fn attach(memory: Handle, charges: Option<Charges>, status: *mut Status) -> Handle {
    unsafe extern "C" fn destroyed(_: Handle, charges: Handle) {
        // SAFETY: the driver calls this once, with the box from below.
        unsafe { refund(charges) }
    }
    // SAFETY: the caller's promise. A callback that was not accepted is never called.
    unsafe {
        if let Some(charges) = charges {
            let charges = Box::into_raw(Box::new(charges)).cast();
            if !memory.is_null() && next::on_destruction(memory, destroyed, charges) == SUCCESS {
                return memory;
            }
            refund(charges);
            if memory.is_null() {
                return memory;
            }
        }
        if !memory.is_null() {
            next::release_memory(memory);
        }
        if let Some(status) = status.as_mut() {
            *status = MEM_OBJECT_ALLOCATION_FAILURE;
        }
    }
    null_mut()
}

/// Counts a new object whose size only the driver knows. One that lies over a buffer is free.
///
/// # Safety
/// As for [`attach`], and the object is of the context.
unsafe fn count_new(memory: Handle, context: Handle, flags: u64, status: *mut Status) -> Handle {
    // SAFETY: the caller's promise.
    unsafe {
        let ask = |name| next::value::<usize>(next::get_memory_info, memory, name).unwrap_or(0);
        if memory.is_null() || ask(ASSOCIATED_MEMOBJECT) != 0 {
            return memory;
        }
        let charges = charge(context, flags, ask(MEM_SIZE), "images and pipes");
        attach(memory, charges, status)
    }
}

/// Defines calls that make an object first, and count it afterwards.
macro_rules! counted_afterwards {
    ($($name:ident($context:ident, $($before:ident: $a:ty,)* [$flags:ident] $(, $after:ident: $b:ty)*);)*) => {$(
        pub unsafe extern "C" fn $name(
            $context: Handle, $($before: $a,)* $flags: u64, $($after: $b,)* status: *mut Status,
        ) -> Handle {
            // SAFETY: the program's own arguments.
            unsafe {
                let memory = next::$name($context, $($before,)* $flags, $($after,)* status);
                count_new(memory, $context, $flags, status)
            }
        }
    )*};
}

counted_afterwards! {
    create_image(context, [flags], format: Handle, shape: Handle, host: Handle);
    create_image_with(context, properties: *const u64, [flags], format: Handle, shape: Handle, host: Handle);
    create_image_2d(context, [flags], format: Handle, width: usize, height: usize, pitch: usize, host: Handle);
    create_image_3d(context, [flags], format: Handle, width: usize, height: usize, depth: usize, pitch: usize, slice: usize, host: Handle);
    create_pipe(context, [flags], packet: u32, packets: u32, properties: Handle);
}

pub unsafe extern "C" fn create_buffer(
    context: Handle,
    flags: u64,
    size: usize,
    host: Handle,
    status: *mut Status,
) -> Handle {
    // SAFETY: the program's own arguments.
    unsafe {
        let charges = charge(context, flags, size, "buffers");
        let create = |_| next::create_buffer(context, flags, size, host, status);
        attach(charges.as_ref().map_or(null_mut(), create), charges, status)
    }
}

pub unsafe extern "C" fn create_buffer_with(
    context: Handle,
    properties: *const u64,
    flags: u64,
    size: usize,
    host: Handle,
    status: *mut Status,
) -> Handle {
    // SAFETY: the program's own arguments.
    unsafe {
        let charges = charge(context, flags, size, "buffers");
        let create = |_| next::create_buffer_with(context, properties, flags, size, host, status);
        attach(charges.as_ref().map_or(null_mut(), create), charges, status)
    }
}

pub unsafe extern "C" fn svm_alloc(
    context: Handle,
    flags: u64,
    size: usize,
    alignment: u32,
) -> Handle {
    // SAFETY: the program's own arguments.
    let Some(charges) = (unsafe { charge(context, 0, size, "shared virtual memory") }) else {
        return null_mut();
    };
    // SAFETY: as above.
    let address = unsafe { next::svm_alloc(context, flags, size, alignment) };
    guarded((), || {
        drop((!address.is_null()).then(|| SVM.lock().insert(address.addr(), charges)));
    });
    address
}

pub unsafe extern "C" fn svm_free(context: Handle, address: Handle) {
    // First, since another thread may get the same address next.
    let charges = SVM.lock().remove(&address.addr());
    // SAFETY: the program's own arguments.
    unsafe { next::svm_free(context, address) };
    guarded((), || drop(charges));
}

pub unsafe extern "C" fn enqueue_svm_free(
    queue: Handle,
    count: u32,
    addresses: *const Handle,
    free: Option<FreeSvm>,
    data: Handle,
    waits: u32,
    events: Handle,
    event: *mut Handle,
) -> Status {
    unsafe extern "C" fn freed(_: Handle, _: i32, charges: Handle) {
        // SAFETY: the driver calls this once, with the box from below.
        unsafe { refund(charges) }
    }
    // SAFETY: the program's own arguments, except for an event that is released here.
    unsafe {
        let enqueue = |event| {
            next::enqueue_svm_free(queue, count, addresses, free, data, waits, events, event)
        };
        // A function of the program's own frees with `clSVMFree`.
        if free.is_some() || addresses.is_null() {
            return enqueue(event);
        }
        let take = |address: &Handle| SVM.lock().remove_entry(&address.addr());
        let all = std::slice::from_raw_parts(addresses, count as usize);
        let taken: Vec<_> = all.iter().filter_map(take).collect();
        let mut done = null_mut();
        let status = enqueue(&mut done);
        if status != SUCCESS {
            SVM.lock().extend(taken);
            return status;
        }
        let charges: Charges = taken.into_iter().flat_map(|(_, one)| one).collect();
        let charges = Box::into_raw(Box::new(charges)).cast();
        if next::on_event(done, COMPLETE, freed, charges) != SUCCESS {
            refund(charges);
        }
        match event.as_mut() {
            Some(event) => *event = done,
            None => _ = next::release_event(done),
        }
    }
    SUCCESS
}
