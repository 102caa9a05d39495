//! Reads, writes and copies of tensors. None of them has a way to fail.

use super::growing;
use super::library as real;
use super::tensor::{Handle, Tensor};
use crate::guard::guarded;
use std::ops::Range;

/// ggml cannot map a growing tensor, so it copies through a staging buffer as large as the largest
/// copy. It ends the process if it cannot enlarge that, so no copy is larger than this.
const STAGED: usize = 1 << 20;

#[derive(Clone, Copy)]
enum Access {
    Read,
    Write,
}

/// Backs `count` ranges of a tensor, if it grows. Says whether the call should go ahead.
///
/// # Safety
/// The tensor is valid.
unsafe fn prepare(
    access: Access,
    tensor: *const Tensor,
    [offset, size, count, stride]: [usize; 4],
) -> bool {
    guarded(false, || {
        // SAFETY: the caller's promise.
        let Some((growing, start)) = (unsafe { growing::under(tensor) }) else {
            return true;
        };
        let growing = &mut *growing.lock();
        (0..count).all(|at| {
            let start = start + (offset + at * stride) as u64;
            let bytes = start..start + size as u64;
            match access {
                Access::Write => growing.back_for_write(&bytes),
                // What has no memory has never been written, so nothing is lost if it stays so.
                Access::Read => {
                    _ = growing.back(growing.pages_of(&bytes));
                    true
                }
            }
        })
    })
}

macro_rules! hooks {
    ($($access:ident $name:ident($($argument:ident: $kind:ty),*) touches $tensor:ident $ranges:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C-unwind" fn $name($($argument: $kind),*) {
            // SAFETY: the program's own arguments.
            unsafe {
                if prepare(Access::$access, $tensor, $ranges) {
                    real::$name($($argument),*);
                }
            }
        }
    )*};
}

hooks! {
    Write ggml_backend_tensor_memset(tensor: *mut Tensor, value: u8, offset: usize, size: usize)
        touches tensor [offset, size, 1, 0];
    Write ggml_backend_tensor_set_async(backend: Handle, tensor: *mut Tensor, data: Handle, offset: usize, size: usize)
        touches tensor [offset, size, 1, 0];
    Read ggml_backend_tensor_get_async(backend: Handle, tensor: *mut Tensor, data: Handle, offset: usize, size: usize)
        touches tensor [offset, size, 1, 0];
    Write ggml_backend_tensor_set_2d(tensor: *mut Tensor, data: Handle, offset: usize, size: usize, count: usize, stride: usize, pitch: usize)
        touches tensor [offset, size, count, stride];
    Read ggml_backend_tensor_get_2d(tensor: *mut Tensor, data: Handle, offset: usize, size: usize, count: usize, stride: usize, pitch: usize)
        touches tensor [offset, size, count, stride];
    Write ggml_backend_tensor_set_2d_async(backend: Handle, tensor: *mut Tensor, data: Handle, offset: usize, size: usize, count: usize, stride: usize, pitch: usize)
        touches tensor [offset, size, count, stride];
    Read ggml_backend_tensor_get_2d_async(backend: Handle, tensor: *mut Tensor, data: Handle, offset: usize, size: usize, count: usize, stride: usize, pitch: usize)
        touches tensor [offset, size, count, stride];
}

/// Has ggml make its staging buffer, by reading bytes that nobody looks at. It may throw.
///
/// # Safety
/// The tensor is valid, and has a buffer.
pub unsafe fn make_staging(tensor: *mut Tensor) {
    // SAFETY: the caller's promise. Vulkan allows a read of unbound pages.
    unsafe {
        let mut bytes = vec![0u8; real::ggml_nbytes(tensor).min(STAGED)];
        real::ggml_backend_tensor_get(tensor, bytes.as_mut_ptr().cast(), 0, bytes.len());
    }
}

/// # Safety
/// The other arguments are valid for `copy`.
unsafe fn transfer(
    access: Access,
    copy: unsafe fn(*mut Tensor, Handle, usize, usize),
    tensor: *mut Tensor,
    data: Handle,
    offset: usize,
    size: usize,
) {
    // SAFETY: the caller's promise, which holds for each part.
    unsafe {
        if growing::under(tensor).is_none() {
            copy(tensor, data, offset, size);
        } else if prepare(access, tensor, [offset, size, 1, 0]) {
            for at in (0..size).step_by(STAGED) {
                copy(
                    tensor,
                    data.byte_add(at),
                    offset + at,
                    STAGED.min(size - at),
                );
            }
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ggml_backend_tensor_set(
    tensor: *mut Tensor,
    data: Handle,
    offset: usize,
    size: usize,
) {
    // SAFETY: the program's own arguments.
    unsafe {
        transfer(
            Access::Write,
            real::ggml_backend_tensor_set,
            tensor,
            data,
            offset,
            size,
        )
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ggml_backend_tensor_get(
    tensor: *mut Tensor,
    data: Handle,
    offset: usize,
    size: usize,
) {
    // SAFETY: the program's own arguments.
    unsafe {
        transfer(
            Access::Read,
            real::ggml_backend_tensor_get,
            tensor,
            data,
            offset,
            size,
        )
    }
}

/// For a copy between growing tensors, such as of one sequence's whole stream to another's. Empties
/// the target, backs it where the source is backed, and returns those parts, counted from the start.
///
/// # Safety
/// The tensors are valid, and have one layout.
unsafe fn parts_to_copy(from: *const Tensor, to: *const Tensor) -> Option<Vec<Range<u64>>> {
    // SAFETY: the caller's promise.
    let ((source, from), (target, to), size) = unsafe {
        (
            growing::under(from)?,
            growing::under(to)?,
            real::ggml_nbytes(to) as u64,
        )
    };
    let (parts, is_spoiled) = {
        let (source, bytes) = (source.lock(), from..from + size);
        let streams = &source.streams[source.streams_of(&bytes)];
        (
            source.backed_parts(&bytes),
            streams.iter().any(|it| it.is_spoiled),
        )
    };
    let (target, bytes) = (&mut *target.lock(), to..to + size);
    target.discard(&bytes);
    for stream in target.streams_of(&bytes) {
        target.streams[stream].is_spoiled |= is_spoiled;
    }
    let parts = parts.iter().map(|part| part.start - from..part.end - from);
    let back = |part: &Range<u64>| target.back_for_write(&(to + part.start..to + part.end));
    Some(parts.take_while(back).collect())
}

/// Backs both sides of any other copy.
///
/// # Safety
/// As for [`parts_to_copy`].
unsafe fn prepare_whole(from: *const Tensor, to: *const Tensor) -> bool {
    // SAFETY: the caller's promise.
    unsafe {
        let whole = [0, real::ggml_nbytes(from), 1, 0];
        prepare(Access::Read, from, whole) && prepare(Access::Write, to, whole)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ggml_backend_tensor_copy(from: *const Tensor, to: *mut Tensor) {
    // SAFETY: the program's own arguments, and views of their bytes.
    unsafe {
        if !growing::is_any() || Tensor::root(from) == Tensor::root(to) {
            return real::ggml_backend_tensor_copy(from, to);
        }
        let view = |tensor, part: &Range<u64>| {
            let (root, start) = Tensor::root(tensor);
            Tensor::view_of_bytes(root, start + part.start..start + part.end)
        };
        match guarded(None, || parts_to_copy(from, to)) {
            Some(parts) => (parts.iter()).for_each(|part| {
                real::ggml_backend_tensor_copy(&view(from, part), &mut view(to, part))
            }),
            None if prepare_whole(from, to) => real::ggml_backend_tensor_copy(from, to),
            None => {}
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn ggml_backend_tensor_copy_async(
    source: Handle,
    target: Handle,
    from: *const Tensor,
    to: *mut Tensor,
) {
    // SAFETY: the program's own arguments.
    unsafe {
        if prepare_whole(from, to) {
            real::ggml_backend_tensor_copy_async(source, target, from, to);
        }
    }
}
