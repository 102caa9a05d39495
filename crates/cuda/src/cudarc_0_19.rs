//! Buffers as kernel arguments of cudarc 0.19.

use crate::CudaBufferExt;
use cudarc::driver::DeviceRepr;
use std::marker::PhantomData;
use stowage_core::{Buffer, Result};

/// A buffer's pointer, which `LaunchArgs::arg` takes by reference. It borrows the buffer.
///
/// cudarc does not track this memory. Launch on the buffer's own stream, or declare the other with
/// [`Buffer::order_on`].
///
/// ```
/// # mod stowage { pub use {stowage_core::*, stowage_cuda as cuda}; }
/// use cudarc::driver::{LaunchArgs, PushKernelArg};
/// use stowage::Buffer;
/// use stowage::cuda::cudarc_0_19::KernelArg;
///
/// fn push<'a>(launch: &mut LaunchArgs<'a>, output: &'a KernelArg<'_>) {
///     launch.arg(output);
/// }
///
/// let buffer = Buffer::empty();
/// let output = KernelArg::new(&buffer)?;
/// # Ok::<(), stowage_core::Error>(())
/// ```
#[derive(Debug, Clone, Copy)]
#[repr(transparent)]
pub struct KernelArg<'a> {
    pointer: u64,
    buffer: PhantomData<&'a Buffer>,
}

impl<'a> KernelArg<'a> {
    /// Fails for another backend's buffer. An empty buffer is a null pointer.
    pub fn new(buffer: &'a Buffer) -> Result<Self> {
        let pointer = buffer.cuda_pointer()?;
        let buffer = PhantomData;
        Ok(Self { pointer, buffer })
    }
}

// SAFETY: it has the layout of a `CUdeviceptr`, which is a kernel's pointer parameter.
unsafe impl DeviceRepr for KernelArg<'_> {}
