//! ggml's tensor, and the bytes that it covers.

use std::ffi::{c_int, c_void};
use std::ops::Range;

/// The versions of ggml that have this layout, and whose llama.cpp uses its cache as `plan` assumes.
pub const CHECKED_VERSIONS: [&str; 1] = ["0.12.0"];

const TYPE_I8: c_int = 24;
pub const TYPE_I64: c_int = 27;

/// One of ggml's or llama's opaque objects.
pub type Handle = *mut c_void;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Tensor {
    pub kind: c_int,
    pub buffer: Handle,
    pub shape: [i64; 4],
    pub strides: [usize; 4],
    pub op: c_int,
    op_params: [i32; 16],
    flags: i32,
    pub sources: [*mut Tensor; 10],
    /// Never a view itself.
    pub view_of: *mut Tensor,
    pub view_offset: usize,
    pub data: *mut u8,
    name: [u8; 64],
    extra: Handle,
    padding: [u8; 8],
}

impl Tensor {
    /// The tensor whose memory this has, and where in that it starts.
    ///
    /// # Safety
    /// The tensor is valid, and of a checked version.
    pub unsafe fn root(this: *const Self) -> (*mut Self, u64) {
        // SAFETY: the caller's promise.
        match unsafe { ((*this).view_of, (*this).view_offset) } {
            (root, _) if root.is_null() => (this.cast_mut(), 0),
            (root, offset) => (root, offset as u64),
        }
    }

    /// A view of some of the bytes of a tensor that is no view.
    ///
    /// # Safety
    /// As for [`root`](Self::root).
    pub unsafe fn view_of_bytes(root: *mut Self, bytes: Range<u64>) -> Self {
        let (offset, len) = (bytes.start as usize, (bytes.end - bytes.start) as usize);
        // SAFETY: the caller's promise.
        let whole = unsafe { *root };
        Self {
            kind: TYPE_I8,
            shape: [len as i64, 1, 1, 1],
            strides: [1, len, len, len],
            view_of: root,
            view_offset: offset,
            data: whole.data.wrapping_add(offset),
            ..whole
        }
    }
}

/// Ranges that cover every element of a view, and no whole page that has none. Each dimension is a
/// count and a stride.
pub fn runs(
    start: u64,
    element: u64,
    mut dimensions: [(u64, u64); 4],
    page: u64,
) -> Vec<Range<u64>> {
    dimensions.sort_by_key(|&(_, stride)| stride);
    let (mut starts, mut len) = (vec![start], element);
    for (count, stride) in dimensions {
        if count == 0 {
            return Vec::new();
        } else if starts.len() == 1 && stride < len + page {
            len += (count - 1) * stride;
        } else {
            let repeat = |&start: &u64| (0..count).map(move |at| start + at * stride);
            starts = starts.iter().flat_map(repeat).collect();
        }
    }
    starts.into_iter().map(|start| start..start + len).collect()
}

/// The numbers of the parts, each of `size` bytes, that a range touches.
pub fn parts_of(bytes: &Range<u64>, size: u64) -> Range<usize> {
    match bytes.is_empty() {
        true => 0..0,
        false => (bytes.start / size) as usize..bytes.end.div_ceil(size) as usize,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeSet;

    #[test]
    fn the_runs_of_any_view_touch_exactly_the_pages_of_its_elements() {
        const PAGE: u64 = 64;
        let mut seed = 1u64;
        let mut below = |bound: u64| {
            seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1);
            (seed >> 33) % bound
        };
        for _ in 0..5000 {
            let (start, element, mut extent) = (below(300), 1 + below(4), 4);
            let mut dimensions = [(); 4].map(|()| {
                let (count, stride) = (below(6), extent + below(3) * below(100));
                extent = stride * count.max(1);
                (count, stride)
            });
            dimensions.swap(below(4) as usize, below(4) as usize);
            let elements = dimensions
                .iter()
                .fold(vec![start], |all, &(count, stride)| {
                    let repeat = |start: u64| (0..count).map(move |at| start + at * stride);
                    all.into_iter().flat_map(repeat).collect()
                });
            let pages = |all: Vec<Range<u64>>| -> BTreeSet<_> {
                all.iter().flat_map(|run| parts_of(run, PAGE)).collect()
            };
            assert_eq!(
                pages(runs(start, element, dimensions, PAGE)),
                pages(elements.iter().map(|&at| at..at + element).collect()),
                "{start} {element} {dimensions:?}"
            );
        }
    }
}
