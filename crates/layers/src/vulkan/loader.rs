//! The loader's interface to layers, as `vk_layer.h` has it.

use ash::vk::{self, Handle};
use parking_lot::RwLock;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Arc;

const LINK_INFO: u32 = 0;
const DATA_CALLBACK: u32 = 1;

/// Gives an object that a layer got from below the dispatch table of its device.
pub type SetLoaderData = unsafe extern "system" fn(vk::Device, *mut c_void) -> vk::Result;

#[repr(C)]
pub struct Negotiation {
    kind: u32,
    next: *mut c_void,
    pub version: u32,
    pub get_instance_proc_addr: vk::PFN_vkGetInstanceProcAddr,
    pub get_device_proc_addr: vk::PFN_vkGetDeviceProcAddr,
    pub get_physical_device_proc_addr: *const c_void,
}

/// The next layer. An instance's link has another function in the last field.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Link {
    next: *mut Link,
    pub get_instance_proc_addr: vk::PFN_vkGetInstanceProcAddr,
    pub get_device_proc_addr: Option<vk::PFN_vkGetDeviceProcAddr>,
}

#[repr(C)]
struct CreateInfo {
    kind: vk::StructureType,
    next: *const c_void,
    function: u32,
    value: *mut c_void,
}

/// The structures of a `pNext` chain, with their types.
///
/// # Safety
/// The chain is valid while the result is used.
pub unsafe fn chain(
    first: *const c_void,
) -> impl Iterator<Item = (vk::StructureType, *mut c_void)> {
    let mut next = first.cast::<vk::BaseInStructure<'_>>();
    std::iter::from_fn(move || {
        // SAFETY: the caller's promise.
        let (base, whole) = (unsafe { next.as_ref() }?, next.cast_mut().cast());
        next = base.p_next;
        Some((base.s_type, whole))
    })
}

/// # Safety
/// The chain is valid, and `kind` is one of the loader's two.
unsafe fn find(
    first: *const c_void,
    kind: vk::StructureType,
    function: u32,
) -> Option<*mut CreateInfo> {
    // SAFETY: the caller's promise.
    unsafe {
        let infos = chain(first).filter(|one| one.0 == kind);
        (infos.map(|one| one.1.cast::<CreateInfo>())).find(|&info| (*info).function == function)
    }
}

/// Takes this layer's link from the chain, and leaves the next layer its own.
///
/// # Safety
/// The chain is the loader's, for a creation of that `kind`.
pub unsafe fn take_link(first: *const c_void, kind: vk::StructureType) -> Option<Link> {
    // SAFETY: the caller's promise. The loader lets layers change this structure.
    unsafe {
        let info = find(first, kind, LINK_INFO)?;
        let link = *(*info).value.cast::<Link>().as_ref()?;
        (*info).value = link.next.cast();
        Some(link)
    }
}

/// # Safety
/// The chain is the loader's, for the creation of a device.
pub unsafe fn set_loader_data(first: *const c_void) -> Option<SetLoaderData> {
    // SAFETY: the caller's promise, and with that function the value is this callback.
    unsafe {
        let info = find(
            first,
            vk::StructureType::LOADER_DEVICE_CREATE_INFO,
            DATA_CALLBACK,
        )?;
        std::mem::transmute::<*mut c_void, Option<SetLoaderData>>((*info).value)
    }
}

/// What the layer knows of each instance or device. A dispatchable handle starts with a pointer that
/// it shares with its children, so any of those finds the entry.
pub struct Registry<T>(RwLock<BTreeMap<usize, Arc<T>>>);

impl<T> Registry<T> {
    pub const fn new() -> Self {
        Self(RwLock::new(BTreeMap::new()))
    }

    /// # Safety
    /// For all four: the handle is dispatchable, and live or null.
    unsafe fn key(handle: impl Handle) -> usize {
        // SAFETY: the caller's promise.
        unsafe { (handle.as_raw() as *const usize).as_ref() }.map_or(0, |key| *key)
    }

    pub unsafe fn insert(&self, handle: impl Handle, value: T) {
        // SAFETY: the caller's promise.
        (self.0.write()).insert(unsafe { Self::key(handle) }, Arc::new(value));
    }

    pub unsafe fn get(&self, handle: impl Handle) -> Option<Arc<T>> {
        // SAFETY: the caller's promise.
        self.0.read().get(&unsafe { Self::key(handle) }).cloned()
    }

    pub unsafe fn remove(&self, handle: impl Handle) -> Option<Arc<T>> {
        // SAFETY: the caller's promise.
        self.0.write().remove(&unsafe { Self::key(handle) })
    }
}
