//! The calls of the next layer or the driver, by their places in `cl_icd_dispatch`.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::OnceLock;

/// Any of OpenCL's objects, or a pointer that the layer only passes on.
pub type Handle = *mut c_void;
pub type Status = i32;
pub type Destructor = unsafe extern "C" fn(Handle, Handle);
pub type FreeSvm = unsafe extern "C" fn(Handle, u32, *const Handle, Handle);

pub const SUCCESS: Status = 0;
pub const MEM_OBJECT_ALLOCATION_FAILURE: Status = -4;
pub const OUT_OF_HOST_MEMORY: Status = -6;
pub const INVALID_VALUE: Status = -30;
pub const INVALID_OPERATION: Status = -59;

pub static TABLE: OnceLock<Vec<usize>> = OnceLock::new();

macro_rules! calls {
    ($($place:ident = $index:literal, $name:ident($($argument:ident: $kind:ty),*) -> $result:ty = $missing:expr;)*) => {$(
        pub const $place: usize = $index;

        /// # Safety
        /// The arguments are as OpenCL asks.
        #[allow(clippy::too_many_arguments, clippy::unused_unit, reason = "they are OpenCL's")]
        pub unsafe fn $name($($argument: $kind),*) -> $result {
            type Call = unsafe extern "C" fn($($kind),*) -> $result;
            match TABLE.get().and_then(|table| table.get($place)) {
                None | Some(0) => $missing,
                // SAFETY: that place has a call of this type.
                Some(&call) => unsafe { std::mem::transmute::<usize, Call>(call)($($argument),*) },
            }
        }
    )*};
}

calls! {
    GET_PLATFORMS = 0, get_platforms(room: u32, all: *mut Handle, count: *mut u32) -> Status = INVALID_OPERATION;
    GET_DEVICES = 2, get_devices(platform: Handle, kinds: u64, room: u32, all: *mut Handle, count: *mut u32) -> Status = INVALID_OPERATION;
    GET_DEVICE_INFO = 3, get_device_info(device: Handle, name: u32, room: usize, value: Handle, size: *mut usize) -> Status = INVALID_OPERATION;
    GET_CONTEXT_INFO = 8, get_context_info(context: Handle, name: u32, room: usize, value: Handle, size: *mut usize) -> Status = INVALID_OPERATION;
    CREATE_BUFFER = 14, create_buffer(context: Handle, flags: u64, size: usize, host: Handle, status: *mut Status) -> Handle = null_mut();
    CREATE_IMAGE_2D = 15, create_image_2d(context: Handle, flags: u64, format: Handle, width: usize, height: usize, pitch: usize, host: Handle, status: *mut Status) -> Handle = null_mut();
    CREATE_IMAGE_3D = 16, create_image_3d(context: Handle, flags: u64, format: Handle, width: usize, height: usize, depth: usize, pitch: usize, slice: usize, host: Handle, status: *mut Status) -> Handle = null_mut();
    RELEASE_MEMORY = 18, release_memory(memory: Handle) -> Status = INVALID_OPERATION;
    GET_MEMORY_INFO = 20, get_memory_info(memory: Handle, name: u32, room: usize, value: Handle, size: *mut usize) -> Status = INVALID_OPERATION;
    RELEASE_EVENT = 44, release_event(event: Handle) -> Status = INVALID_OPERATION;
    ON_EVENT = 81, on_event(event: Handle, state: i32, callback: unsafe extern "C" fn(Handle, i32, Handle), data: Handle) -> Status = INVALID_OPERATION;
    ON_DESTRUCTION = 83, on_destruction(memory: Handle, callback: Destructor, data: Handle) -> Status = INVALID_OPERATION;
    CREATE_IMAGE = 96, create_image(context: Handle, flags: u64, format: Handle, shape: Handle, host: Handle, status: *mut Status) -> Handle = null_mut();
    CREATE_PIPE = 124, create_pipe(context: Handle, flags: u64, packet: u32, packets: u32, properties: Handle, status: *mut Status) -> Handle = null_mut();
    SVM_ALLOC = 126, svm_alloc(context: Handle, flags: u64, size: usize, alignment: u32) -> Handle = null_mut();
    SVM_FREE = 127, svm_free(context: Handle, address: Handle) -> () = ();
    ENQUEUE_SVM_FREE = 128, enqueue_svm_free(queue: Handle, count: u32, addresses: *const Handle, free: Option<FreeSvm>, data: Handle, waits: u32, events: Handle, event: *mut Handle) -> Status = INVALID_OPERATION;
    CREATE_BUFFER_WITH = 146, create_buffer_with(context: Handle, properties: *const u64, flags: u64, size: usize, host: Handle, status: *mut Status) -> Handle = null_mut();
    CREATE_IMAGE_WITH = 147, create_image_with(context: Handle, properties: *const u64, flags: u64, format: Handle, shape: Handle, host: Handle, status: *mut Status) -> Handle = null_mut();
}

/// One of the `clGet*Info` calls.
pub type Ask = unsafe fn(Handle, u32, usize, Handle, *mut usize) -> Status;

/// # Safety
/// The object is one that `ask` takes, and any bytes are a valid `T`.
pub unsafe fn value<T>(ask: Ask, object: Handle, name: u32) -> Option<T> {
    let (mut value, room) = (MaybeUninit::<T>::zeroed(), size_of::<T>());
    // SAFETY: the caller's promise, and the value has that much room.
    unsafe {
        let status = ask(object, name, room, value.as_mut_ptr().cast(), null_mut());
        (status == SUCCESS).then(|| value.assume_init())
    }
}

/// # Safety
/// As for [`value`].
pub unsafe fn values<T: Clone + Default>(ask: Ask, object: Handle, name: u32) -> Vec<T> {
    let mut size = 0;
    // SAFETY: the caller's promise, and the list has the room that is claimed.
    unsafe {
        ask(object, name, 0, null_mut(), &mut size);
        let mut all = vec![T::default(); size / size_of::<T>()];
        let room = size_of_val(&*all);
        match ask(object, name, room, all.as_mut_ptr().cast(), null_mut()) {
            SUCCESS => all,
            _ => Vec::new(),
        }
    }
}
