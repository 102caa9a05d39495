//! Buffers as kernel arguments and slices of cudarc 0.19.

use crate::error::invalid;
use crate::{Cuda, CudaBufferExt};
use bytemuck::Pod;
use cudarc::driver::{CudaStream, DevicePtr, DevicePtrMut, DeviceRepr, DeviceSlice, SyncOnDrop};
use std::marker::PhantomData;
use std::sync::Arc;
use stowage_core::{Buffer, Device, Result, Stream};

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

/// One of cudarc's streams, adopted, so that pooled buffers can be [slices](Slice) on it.
///
/// ```no_run
/// # mod stowage { pub use {stowage_core::*, stowage_cuda as cuda, stowage_pool::*}; }
/// use stowage::cuda::{Cuda, cudarc_0_19::SliceStream};
/// use stowage::{Device, Policy, Request};
///
/// let theirs = cudarc::driver::CudaContext::new(0)?.new_stream()?;
/// let device = Device::new(Cuda::new(0)?)?;
/// let stream = SliceStream::adopt(&device, theirs.clone())?;
/// let buffer = Policy::AUTO.pool(&device)?.allocate(Request::new(16).stream(stream.stream()))?;
/// let mut slice = stream.slice::<f32>(buffer)?;
/// theirs.memcpy_htod(&[1.0, 2.0, 3.0, 4.0], &mut slice)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone)]
pub struct SliceStream(Arc<Adopted>);

#[derive(Debug)]
struct Adopted {
    ours: Stream,
    theirs: Arc<CudaStream>,
}

/// A pooled buffer of `T`s that is cudarc's `DevicePtr` and `DevicePtrMut`, as its copies and cuBLAS
/// ask. Using it on its own stream costs nothing. On any other, the host waits before and after.
#[derive(Debug)]
pub struct Slice<T> {
    buffer: Buffer,
    pointer: u64,
    stream: SliceStream,
    element: PhantomData<T>,
}

impl SliceStream {
    /// Adopts a stream of the device's context, and retires it with the last clone and slice.
    pub fn adopt(device: &Device, stream: Arc<CudaStream>) -> Result<Self> {
        // Every context's default stream is null, so the handle alone cannot tell.
        if stream.context().cu_ctx() != Cuda::of(device)?.context.raw {
            let message = format!("the stream is of another context than {}", device.info());
            return Err(invalid(message));
        }
        // SAFETY: cudarc keeps the stream alive, and it is kept until it has been retired.
        let ours = unsafe { Cuda::adopt_stream(device, stream.cu_stream().cast()) }?;
        Ok(Self(Arc::new(Adopted {
            ours,
            theirs: stream,
        })))
    }

    /// The stream to name in requests, so that their memory is reused with no wait.
    pub fn stream(&self) -> &Stream {
        &self.0.ours
    }

    /// Makes a slice of a whole buffer, ordered after the buffer's earlier work. Memory that can
    /// sleep is refused, since cudarc could not keep it awake.
    pub fn slice<T: Pod>(&self, buffer: Buffer) -> Result<Slice<T>> {
        let (pointer, element) = (buffer.cuda_pointer()?, size_of::<T>() as u64);
        if element == 0
            || !buffer.size().is_multiple_of(element)
            || !pointer.is_multiple_of(align_of::<T>() as u64)
        {
            let name = std::any::type_name::<T>();
            return Err(invalid(format!(
                "{buffer:?} is not an aligned array of {name}"
            )));
        }
        if buffer.can_sleep() {
            return Err(invalid("memory that can sleep cannot be a cudarc slice"));
        }
        buffer.order_on(self.stream())?;
        Ok(Slice {
            buffer,
            pointer,
            stream: self.clone(),
            element: PhantomData,
        })
    }
}

impl Drop for Adopted {
    fn drop(&mut self) {
        if self.ours.retire().is_err() && self.ours.native::<Cuda>().is_some() {
            // Stowage may still record an event on it.
            std::mem::forget(self.theirs.clone());
        }
    }
}

impl<T> Slice<T> {
    /// Gives the buffer back. Its later uses come after the work that cudarc has queued.
    pub fn into_buffer(mut self) -> Buffer {
        std::mem::replace(&mut self.buffer, Buffer::empty())
    }

    fn wait_for_own_stream(&self) {
        let theirs = &self.stream.0.theirs;
        theirs.context().record_err(theirs.synchronize());
    }

    fn pointer_on<'a>(&self, stream: &'a CudaStream) -> (u64, SyncOnDrop<'a>) {
        let identity = |stream: &CudaStream| (stream.context().cu_ctx(), stream.cu_stream());
        if identity(stream) == identity(&self.stream.0.theirs) {
            return (self.pointer, SyncOnDrop::Sync(None));
        }
        self.wait_for_own_stream();
        (self.pointer, SyncOnDrop::sync_stream(stream))
    }
}

impl<T> Drop for Slice<T> {
    fn drop(&mut self) {
        // The pool sees no work that was queued after a caller retired the stream.
        if self.stream.stream().native::<Cuda>().is_none() {
            self.wait_for_own_stream();
        }
    }
}

impl<T> DeviceSlice<T> for Slice<T> {
    fn len(&self) -> usize {
        self.buffer.size() as usize / size_of::<T>()
    }

    fn stream(&self) -> &Arc<CudaStream> {
        &self.stream.0.theirs
    }
}

impl<T> DevicePtr<T> for Slice<T> {
    fn device_ptr<'a>(&'a self, stream: &'a CudaStream) -> (u64, SyncOnDrop<'a>) {
        self.pointer_on(stream)
    }
}

impl<T> DevicePtrMut<T> for Slice<T> {
    fn device_ptr_mut<'a>(&'a mut self, stream: &'a CudaStream) -> (u64, SyncOnDrop<'a>) {
        self.pointer_on(stream)
    }
}
