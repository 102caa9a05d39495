//! Export as DLPack 1.1. The structures are those of dlpack.h.

use crate::storage::Storage;
use crate::{DType, Tensor, too_large, unsupported};
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::{NonNull, null_mut, with_exposed_provenance_mut};
use std::sync::Arc;
use stowage_core::{Result, Space};

const CPU: i32 = 1;
const CUDA: i32 = 2;
const CUDA_HOST: i32 = 3;

/// `DLManagedTensorVersioned` with its `DLTensor`, and then what they point to.
#[repr(C)]
struct Managed {
    version: [u32; 2],
    manager_ctx: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Managed),
    flags: u64,
    data: *mut c_void,
    device: [i32; 2],
    ndim: i32,
    dtype: DType,
    shape: *mut i64,
    strides: *mut i64,
    byte_offset: u64,

    shape_and_strides: Vec<i64>,
    storage: Arc<Storage>,
}

unsafe extern "C" fn delete(managed: *mut Managed) {
    // SAFETY: DLPack calls a deleter once, with the pointer that it was given.
    let managed = unsafe { Box::from_raw(managed) };
    // Freeing may run a user's allocator or observer, whose panic must not reach C.
    let _ = catch_unwind(AssertUnwindSafe(|| drop(managed)));
}

/// An exported tensor, which keeps its memory alive.
#[derive(Debug)]
pub struct DlPack(NonNull<Managed>);

// SAFETY: it owns the box, whose pointers are into itself and into memory that any thread may free.
unsafe impl Send for DlPack {}

impl DlPack {
    /// The `DLManagedTensorVersioned*`, whose new owner calls its deleter once, on any thread. In
    /// Python it goes in a capsule named `dltensor_versioned`.
    #[must_use = "the memory leaks unless the deleter is called"]
    pub fn into_raw(self) -> *mut c_void {
        ManuallyDrop::new(self).0.as_ptr().cast()
    }
}

impl Drop for DlPack {
    fn drop(&mut self) {
        // SAFETY: nobody else has the pointer.
        unsafe { delete(self.0.as_ptr()) };
    }
}

impl Tensor {
    /// Exports a host or CUDA tensor without a copy, once its streams are idle. A texture's pitch
    /// shows in its strides.
    ///
    /// # Safety
    /// The consumer reads and writes outside this crate's locks. Its work must not race any call on
    /// a view of this memory, and must have finished when it calls the deleter, unless that work is
    /// on a [declared](Self::use_on) stream.
    pub unsafe fn to_dlpack(&self) -> Result<DlPack> {
        let (info, buffer) = (self.device().info(), self.storage.shared()?);
        let device = match (&*info.platform, buffer.space()) {
            ("host", _) => [CPU, 0],
            ("cuda", Some(Space::Pinned)) => [CUDA_HOST, 0],
            ("cuda", _) => [CUDA, info.ordinal as i32],
            _ => {
                let message = format!("DLPack export is for host and CUDA tensors, not {self:?}");
                return Err(unsupported(message));
            }
        };
        let rank = self.desc.shape().len();
        let axes = self.desc.shape().iter().copied().chain(self.strides());
        let axes: Option<Vec<i64>> = axes.map(|axis| axis.try_into().ok()).collect();
        let (mut axes, ndim) = (axes.zip(i32::try_from(rank).ok()))
            .ok_or_else(|| too_large(format!("DLPack cannot describe {}", self.desc)))?;
        buffer.synchronize()?;
        // Consumers commonly ignore `byte_offset`, so the address has the offset in it.
        let address = buffer.device_address().filter(|_| self.desc.size() != 0);
        let shape = axes.as_mut_ptr();
        let managed = Box::new(Managed {
            version: [1, 1],
            manager_ctx: null_mut(),
            deleter: delete,
            flags: 0,
            data: with_exposed_provenance_mut(
                address.map_or(0, |start| start + self.offset) as usize
            ),
            device,
            ndim,
            dtype: self.desc.dtype(),
            shape,
            strides: shape.wrapping_add(rank),
            byte_offset: 0,
            shape_and_strides: axes,
            storage: self.storage.clone(),
        });
        Ok(DlPack(Box::leak(managed).into()))
    }

    /// In elements.
    fn strides(&self) -> Vec<u64> {
        let shape = self.desc.shape();
        let pitch = self.image().and_then(|image| image.layout().pitch);
        let row = self.desc.scope().separator(shape.len()).zip(pitch);
        let (mut strides, mut stride) = (vec![0; shape.len()], 1u64);
        for (axis, &len) in shape.iter().enumerate().rev() {
            if let Some((_, pitch)) = row.filter(|&(separator, _)| separator == axis + 1) {
                stride = pitch * 8 / u64::from(self.desc.dtype().bits());
            }
            strides[axis] = stride;
            stride = stride.saturating_mul(len.max(1));
        }
        strides
    }
}
