//! OpenCL's devices, and the size that a program sees of them.

use super::next::{self, Handle, SUCCESS, Status, get_device_info};
use crate::guard::guarded;
use crate::meter::{Key, OPENCL};
use std::ptr::null_mut;
use stowage::DeviceInfo;

const TYPE_ALL: u64 = 0xFFFF_FFFF;
const MAX_MEM_ALLOC_SIZE: u32 = 0x1010;
const GLOBAL_MEM_SIZE: u32 = 0x101F;
const NAME: u32 = 0x102B;
const HOST_UNIFIED_MEMORY: u32 = 0x1035;
const PARENT_DEVICE: u32 = 0x1042;
const UUID: u32 = 0x106A;
const CONTEXT_DEVICES: u32 = 0x1081;
/// Stowage's OpenCL backend asks this when it opens a device.
const COUNTS_ITSELF: u32 = u32::from_be_bytes(*b"STOW");

/// Opens the meter of a device, or of the one that it is a part of.
///
/// # Safety
/// The device is valid.
unsafe fn key_of(mut device: Handle) -> Key {
    // SAFETY: the caller's promise, which holds for a parent too.
    let parent_of = |part| unsafe { next::value::<Handle>(get_device_info, part, PARENT_DEVICE) };
    while let Some(parent) = parent_of(device)
        && !parent.is_null()
    {
        device = parent;
    }
    let key = device.addr() as Key;
    OPENCL.open(key, all_devices);
    key
}

/// In the order of the OpenCL backend's ordinals.
fn all_devices() -> Vec<(Key, DeviceInfo)> {
    fn list(call: impl Fn(u32, *mut Handle, *mut u32) -> Status) -> Vec<Handle> {
        let mut count = 0;
        call(0, null_mut(), &mut count);
        let mut all = vec![null_mut(); count as usize];
        call(count, all.as_mut_ptr(), null_mut());
        all.retain(|handle| !handle.is_null());
        all
    }
    // SAFETY: each list has the room that is claimed, and the handles are the driver's own.
    unsafe {
        let describe = |device: Handle| {
            let name = next::values::<u8>(get_device_info, device, NAME);
            let name = String::from_utf8_lossy(&name);
            let total = next::value(get_device_info, device, GLOBAL_MEM_SIZE)?;
            let mut info = DeviceInfo::new("opencl", 0, name.trim_matches(['\0', ' ']), total);
            info.uuid = next::value(get_device_info, device, UUID).filter(|id| *id != [0; 16]);
            Some((device.addr() as Key, info))
        };
        let of = |one| list(|room, all, count| next::get_devices(one, TYPE_ALL, room, all, count));
        let platforms = list(|room, all, count| next::get_platforms(room, all, count));
        let devices = platforms.into_iter().flat_map(of);
        devices.filter_map(describe).collect()
    }
}

/// The devices of a context, each with whether its memory is the host's too.
///
/// # Safety
/// The context is valid or null.
pub unsafe fn of_context(context: Handle) -> Vec<(Key, bool)> {
    // SAFETY: the caller's promise, and a context's devices are valid.
    let mut all: Vec<_> = unsafe {
        let devices = next::values::<Handle>(next::get_context_info, context, CONTEXT_DEVICES);
        let is_unified =
            |device| next::value(get_device_info, device, HOST_UNIFIED_MEMORY) != Some(0u32);
        let describe = |device| (key_of(device), is_unified(device));
        devices.into_iter().map(describe).collect()
    };
    all.sort_unstable();
    all.dedup();
    all
}

pub unsafe extern "C" fn get_info(
    device: Handle,
    name: u32,
    room: usize,
    value: Handle,
    size: *mut usize,
) -> Status {
    if name == COUNTS_ITSELF {
        guarded((), || OPENCL.turn_off());
    }
    // SAFETY: the program's own arguments.
    let status = unsafe { get_device_info(device, name, room, value, size) };
    let is_size = matches!(name, GLOBAL_MEM_SIZE | MAX_MEM_ALLOC_SIZE);
    if status == SUCCESS && is_size && !value.is_null() && room >= size_of::<u64>() {
        // SAFETY: the driver has accepted the device, and written a number there.
        guarded((), || unsafe {
            if let Some(room) = OPENCL.room(key_of(device)) {
                let value = value.cast::<u64>();
                value.write_unaligned(value.read_unaligned().min(room.limit));
            }
        });
    }
    status
}
