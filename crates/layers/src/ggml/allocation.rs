//! Making, clearing and freeing a cache.

use super::copies::make_staging;
use super::growing::{self, Growing};
use super::library::{self as real, text};
use super::tensor::{CHECKED_VERSIONS, Handle, Tensor};
use crate::guard::guarded;
use crate::notes;
use crate::vulkan::make_sparse;
use std::cell::Cell;
use std::ptr::null_mut;

/// llama.cpp's attention reads the used cells, rounded up to a multiple of this.
const CELLS_IN_A_STEP: u64 = 256;

thread_local! {
    /// ggml is allocating on its own account, as for a tensor that it splits over devices. Graphs
    /// do not name those parts, so they must not grow.
    static IS_NESTED: Cell<bool> = const { Cell::new(false) };
}

/// The tensors of a KV cache, views included. It is `None` for any other context, and reads no
/// field of a tensor.
///
/// # Safety
/// The context is valid.
unsafe fn cache_tensors(context: Handle) -> Option<Vec<*mut Tensor>> {
    let given = |tensor: *mut Tensor| (!tensor.is_null()).then_some(tensor);
    // SAFETY: the caller's promise.
    unsafe {
        let next = |&tensor: &_| given(real::ggml_get_next_tensor(context, tensor));
        let is_of_cache = |tensor: *mut Tensor| {
            let name = text(real::ggml_get_name(tensor));
            (name.starts_with("cache_k_l") || name.starts_with("cache_v_l")).then_some(tensor)
        };
        let first = given(real::ggml_get_first_tensor(context))?;
        std::iter::successors(Some(first), next)
            .map(is_of_cache)
            .collect()
    }
}

fn check_version() -> Result<(), String> {
    // SAFETY: it takes no argument, and returns a constant.
    let version = real::find(c"ggml_version").map(|_| unsafe { text(real::ggml_version()) });
    match version.unwrap_or("of an unknown version") {
        version if CHECKED_VERSIONS.contains(&version) => Ok(()),
        version => Err(format!(
            "this program has ggml {}, and only {} has been checked",
            version.escape_debug(),
            CHECKED_VERSIONS.join(", ")
        )),
    }
}

/// # Safety
/// It is a buffer type.
unsafe fn is_vulkan(kind: Handle) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        text(real::ggml_backend_buft_name(kind)).starts_with("Vulkan")
            && !real::ggml_backend_buft_is_host(kind)
    }
}

/// Gives each tensor that is no view a sparse buffer, and returns one buffer that owns them all.
///
/// # Safety
/// The tensors are valid, and of a checked version. `kind` is of Vulkan.
unsafe fn allocate(tensors: &[*mut Tensor], kind: Handle) -> Result<Handle, String> {
    let (mut buffers, mut made) = (Vec::new(), Vec::new());
    // SAFETY: the caller's promise. A sparse buffer's pages go before its ggml buffer does.
    unsafe {
        let (roots, views): (Vec<*mut Tensor>, Vec<_>) = tensors
            .iter()
            .partition(|&&tensor| (*tensor).view_of.is_null());
        if roots.is_empty() || tensors.iter().any(|&tensor| !(*tensor).buffer.is_null()) {
            return Err("the cache's tensors are not as expected".into());
        }
        let total = roots
            .iter()
            .map(|&root| real::ggml_nbytes(root) as u64)
            .sum();
        let place = |&root: &*mut Tensor| {
            let alignment = real::ggml_backend_buft_get_alignment(kind);
            let size = real::ggml_nbytes(root).next_multiple_of(alignment.max(1));
            let step = CELLS_IN_A_STEP * (*root).strides[1] as u64;
            let make = || real::ggml_backend_buft_alloc_buffer(kind, size);
            let (buffer, sparse) = make_sparse(step, total, make);
            buffers.extend((!buffer.is_null()).then_some(buffer));
            made.push(Growing::new(root, sparse?));
            let base = || real::ggml_backend_buffer_get_base(buffer);
            match !buffer.is_null() && real::ggml_backend_tensor_alloc(buffer, root, base()) == 0 {
                true => Ok(()),
                false => Err(String::from("ggml could not make a tensor's buffer")),
            }
        };
        let placed = roots.iter().try_for_each(place).and_then(|()| {
            let are_ready = views
                .iter()
                .all(|&view| real::ggml_backend_view_init(view) == 0);
            (are_ready.then_some(())).ok_or_else(|| "ggml could not make a view".into())
        });
        if let Err(why) = placed {
            drop(made);
            buffers
                .iter()
                .for_each(|&one| real::ggml_backend_buffer_free(one));
            return Err(why);
        }
        let cache = real::ggml_backend_multi_buffer_alloc_buffer(buffers.as_ptr(), buffers.len());
        made.into_iter().for_each(|one| growing::add(cache, one));
        Ok(cache)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ggml_backend_alloc_ctx_tensors_from_buft(
    context: Handle,
    kind: Handle,
) -> Handle {
    // SAFETY: the program's own arguments.
    unsafe {
        let own = guarded(Some(null_mut()), || {
            let tensors = cache_tensors(context).filter(|_| !IS_NESTED.get())?;
            let version = check_version();
            if version.is_ok() && !is_vulkan(kind) {
                let place = text(real::ggml_backend_buft_name(kind)).escape_debug();
                notes::add_unserved(&format!(
                    "the cache on {place} is whole, since only one on Vulkan can grow"
                ));
                return None;
            }
            let cache = version.and_then(|()| allocate(&tensors, kind));
            match &cache {
                Ok(_) => _ = notes::add("served", "a growing cache"),
                Err(why) => notes::add_unserved(&format!("--growing-cache is refused: {why}")),
            }
            Some(cache.unwrap_or_default())
        });
        let Some(cache) = own else {
            let outer = IS_NESTED.replace(true);
            let buffer = real::ggml_backend_alloc_ctx_tensors_from_buft(context, kind);
            IS_NESTED.set(outer);
            return buffer;
        };
        let unfinished = Unfinished(cache);
        let tensors = cache_tensors(context)
            .into_iter()
            .flatten()
            .filter(|_| !cache.is_null());
        if let Some(largest) = tensors.max_by_key(|&tensor| real::ggml_nbytes(tensor)) {
            make_staging(largest);
        }
        std::mem::forget(unfinished);
        cache
    }
}

/// Frees a new cache if ggml throws before the program has it.
struct Unfinished(Handle);

impl Drop for Unfinished {
    fn drop(&mut self) {
        // SAFETY: nothing else has the buffer.
        unsafe { ggml_backend_buffer_free(self.0) };
    }
}

/// `--fit` asks this. A cache that grows counts as its first cells, or it would push layers off
/// the device to make room for memory that it does not take.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ggml_backend_alloc_ctx_tensors_from_buft_size(
    context: Handle,
    kind: Handle,
) -> usize {
    // SAFETY: the program's own arguments, whose fields are read only under a checked version.
    unsafe {
        let own = guarded(None, || {
            let tensors =
                cache_tensors(context).filter(|_| check_version().is_ok() && is_vulkan(kind))?;
            let roots = tensors
                .iter()
                .map(|&one| *one)
                .filter(|one| one.view_of.is_null());
            let first_cells = |root: Tensor| {
                root.strides[1]
                    * (root.shape[1].min(CELLS_IN_A_STEP as i64) * root.shape[2]) as usize
            };
            Some(roots.map(first_cells).sum())
        });
        own.unwrap_or_else(|| real::ggml_backend_alloc_ctx_tensors_from_buft_size(context, kind))
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ggml_backend_buffer_clear(buffer: Handle, value: u8) {
    let is_left_to_ggml = guarded(false, || {
        let tensors = growing::of_cache(buffer);
        for tensor in &tensors {
            let tensor = &mut *tensor.lock();
            let whole = 0..tensor.size;
            match value {
                0 => tensor.discard(&whole),
                _ => _ = tensor.back_for_write(&whole),
            }
        }
        tensors.is_empty() || value != 0
    });
    if is_left_to_ggml {
        // SAFETY: the program's own arguments.
        unsafe { real::ggml_backend_buffer_clear(buffer, value) };
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ggml_backend_buffer_free(buffer: Handle) {
    guarded((), || {
        // Another thread may hold a tensor for a moment, to look at whose it is.
        growing::remove(buffer)
            .iter()
            .for_each(|tensor| tensor.lock().retire());
    });
    // SAFETY: the program's own argument.
    unsafe { real::ggml_backend_buffer_free(buffer) };
}
