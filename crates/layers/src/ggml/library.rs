//! The program's own ggml and llama functions.
//!
//! They may throw, so they and the hooks let a C++ exception pass.

use super::tensor::{Handle, Tensor};
use crate::notes;
use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::OnceLock;

/// `llama_batch`: a count, and six lists.
#[repr(C)]
pub struct Batch(i32, [Handle; 6]);

/// Finds a function in any other library. `RTLD_NEXT` would miss one that was opened privately.
pub fn find(name: &CStr) -> Option<usize> {
    unsafe extern "C" fn list(
        object: *mut libc::dl_phdr_info,
        _: usize,
        all: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader's description, and the list from below.
        unsafe { (*all.cast::<Vec<CString>>()).push(CStr::from_ptr((*object).dlpi_name).into()) };
        0
    }
    // SAFETY: the calls only look up names in what is loaded. A library that has the function stays
    // open, so the address stays valid.
    unsafe {
        let library_of = |address: *const c_void| {
            let mut info: libc::Dl_info = std::mem::zeroed();
            libc::dladdr(address, &mut info);
            info.dli_fbase
        };
        let mut paths = Vec::<CString>::new();
        libc::dl_iterate_phdr(Some(list), (&raw mut paths).cast());
        paths
            .iter()
            .filter(|path| !path.is_empty())
            .find_map(|path| {
                let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
                let address = (!library.is_null()).then(|| libc::dlsym(library, name.as_ptr()))?;
                if address.is_null() || library_of(address) == library_of(list as _) {
                    libc::dlclose(library);
                    return None;
                }
                Some(address.addr())
            })
    }
}

macro_rules! functions {
    ($($name:ident($($argument:ident: $kind:ty),*) $(-> $result:ty)?;)*) => {$(
        /// # Safety
        /// The arguments are as the library asks.
        #[allow(clippy::too_many_arguments, reason = "they are the library's")]
        pub unsafe fn $name($($argument: $kind),*) $(-> $result)? {
            type Call = unsafe extern "C-unwind" fn($($kind),*) $(-> $result)?;
            static ADDRESS: OnceLock<Option<usize>> = OnceLock::new();
            let address = ADDRESS.get_or_init(|| find(&CString::new(stringify!($name)).ok()?));
            // SAFETY: the function of that name has this type, and zero is valid for each result.
            unsafe {
                match address {
                    Some(call) => std::mem::transmute::<usize, Call>(*call)($($argument),*),
                    None => {
                        notes::say(concat!("no library of this program has ", stringify!($name)));
                        std::mem::zeroed()
                    }
                }
            }
        }
    )*};
}

functions! {
    ggml_version() -> *const c_char;
    ggml_get_first_tensor(context: Handle) -> *mut Tensor;
    ggml_get_next_tensor(context: Handle, tensor: *mut Tensor) -> *mut Tensor;
    ggml_get_name(tensor: *const Tensor) -> *const c_char;
    ggml_nbytes(tensor: *const Tensor) -> usize;
    ggml_blck_size(kind: c_int) -> i64;
    ggml_type_size(kind: c_int) -> usize;
    ggml_op_name(op: c_int) -> *const c_char;
    ggml_graph_n_nodes(graph: Handle) -> c_int;
    ggml_graph_nodes(graph: Handle) -> *const *mut Tensor;

    ggml_backend_alloc_ctx_tensors_from_buft(context: Handle, kind: Handle) -> Handle;
    ggml_backend_alloc_ctx_tensors_from_buft_size(context: Handle, kind: Handle) -> usize;
    ggml_backend_buft_name(kind: Handle) -> *const c_char;
    ggml_backend_buft_is_host(kind: Handle) -> bool;
    ggml_backend_buft_get_alignment(kind: Handle) -> usize;
    ggml_backend_buft_alloc_buffer(kind: Handle, size: usize) -> Handle;
    ggml_backend_multi_buffer_alloc_buffer(buffers: *const Handle, count: usize) -> Handle;
    ggml_backend_buffer_get_base(buffer: Handle) -> Handle;
    ggml_backend_buffer_is_host(buffer: Handle) -> bool;
    ggml_backend_buffer_clear(buffer: Handle, value: u8);
    ggml_backend_buffer_free(buffer: Handle);
    ggml_backend_tensor_alloc(buffer: Handle, tensor: *mut Tensor, address: Handle) -> c_int;
    ggml_backend_view_init(tensor: *mut Tensor) -> c_int;

    ggml_backend_tensor_memset(tensor: *mut Tensor, value: u8, offset: usize, size: usize);
    ggml_backend_tensor_set(tensor: *mut Tensor, data: Handle, offset: usize, size: usize);
    ggml_backend_tensor_get(tensor: *mut Tensor, data: Handle, offset: usize, size: usize);
    ggml_backend_tensor_set_async(backend: Handle, tensor: *mut Tensor, data: Handle, offset: usize, size: usize);
    ggml_backend_tensor_get_async(backend: Handle, tensor: *mut Tensor, data: Handle, offset: usize, size: usize);
    ggml_backend_tensor_set_2d(tensor: *mut Tensor, data: Handle, offset: usize, size: usize, count: usize, stride: usize, pitch: usize);
    ggml_backend_tensor_get_2d(tensor: *mut Tensor, data: Handle, offset: usize, size: usize, count: usize, stride: usize, pitch: usize);
    ggml_backend_tensor_set_2d_async(backend: Handle, tensor: *mut Tensor, data: Handle, offset: usize, size: usize, count: usize, stride: usize, pitch: usize);
    ggml_backend_tensor_get_2d_async(backend: Handle, tensor: *mut Tensor, data: Handle, offset: usize, size: usize, count: usize, stride: usize, pitch: usize);
    ggml_backend_tensor_copy(from: *const Tensor, to: *mut Tensor);
    ggml_backend_tensor_copy_async(source: Handle, target: Handle, from: *const Tensor, to: *mut Tensor);

    ggml_backend_sched_alloc_graph(scheduler: Handle, graph: Handle) -> bool;
    ggml_backend_sched_graph_compute_async(scheduler: Handle, graph: Handle) -> c_int;
    ggml_backend_sched_synchronize(scheduler: Handle);
    ggml_backend_sched_reset(scheduler: Handle);
    ggml_backend_sched_free(scheduler: Handle);

    llama_decode(context: Handle, batch: Batch) -> i32;
    llama_synchronize(context: Handle);
    llama_get_memory(context: Handle) -> Handle;
    llama_get_model(context: Handle) -> Handle;
    llama_model_is_hybrid(model: Handle) -> bool;
    llama_model_n_swa(model: Handle) -> i32;
    llama_max_parallel_sequences() -> usize;
    llama_memory_clear(memory: Handle, data: bool);
    llama_memory_seq_rm(memory: Handle, sequence: i32, from: i32, to: i32) -> bool;
    llama_memory_seq_cp(memory: Handle, source: i32, target: i32, from: i32, to: i32);
    llama_memory_seq_pos_max(memory: Handle, sequence: i32) -> i32;
    llama_state_set_data(context: Handle, data: Handle, size: usize) -> usize;
    llama_state_load_file(context: Handle, path: Handle, tokens: Handle, room: usize, count: Handle) -> bool;
    llama_state_seq_set_data(context: Handle, data: Handle, size: usize, sequence: i32) -> usize;
    llama_state_seq_set_data_ext(context: Handle, data: Handle, size: usize, sequence: i32, flags: u32) -> usize;
    llama_state_seq_load_file(context: Handle, path: Handle, sequence: i32, tokens: Handle, room: usize, count: Handle) -> usize;
}

/// # Safety
/// The pointer is null, or to a C string that lasts for `'a`.
pub unsafe fn text<'a>(pointer: *const c_char) -> &'a str {
    // SAFETY: the caller's promise.
    let text = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) });
    text.and_then(|text| text.to_str().ok()).unwrap_or_default()
}
