//! Raw handles, in and out.

use crate::context::Context;
use crate::driver::Calls;
use crate::error::{INVALID_CONTEXT, call, invalid};
use crate::executor::devices;
use crate::stream::is_capturing;
use crate::{Cuda, CudaStream};
use std::ffi::c_void;
use stowage_core::{Buffer, Device, Error, ErrorKind, Result, Stream};

/// `CU_STREAM_PER_THREAD`.
const PER_THREAD: usize = 2;

impl Cuda {
    /// Works in the caller's `CUcontext`, and never destroys or releases it.
    ///
    /// # Safety
    /// The context stays alive until this executor, its clones, and the native streams and fences
    /// made from them are dropped. A [`Device`] keeps its executor as long as any of its pools,
    /// buffers or streams exists.
    pub unsafe fn adopt(context: *mut c_void) -> Result<Self> {
        if context.is_null() {
            return Err(invalid("the context to adopt is null"));
        }
        let (driver, devices) = devices()?;
        // SAFETY: the caller's promise.
        let (context, mut device) = (unsafe { Context::adopt(driver, context.cast()) }, 0);
        // SAFETY: the pointer is to a local.
        context.run(|calls| unsafe { call!(calls, cuCtxGetDevice(&mut device)) })?;
        let ordinal = (devices.iter().position(|&known| known == device))
            .ok_or_else(|| invalid("the context is of no device that the driver lists"))?;
        Self::within(context, device, ordinal as u32)
    }

    /// The `CUcontext`, valid as long as this executor.
    pub fn raw_context(&self) -> *mut c_void {
        self.context.raw.cast()
    }

    /// Waits for all work in the context, even on streams that Stowage has never been given. It
    /// voids any graph capture that is under way.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: it takes no argument.
        (self.context).run(|calls| unsafe { call!(calls, cuCtxSynchronize()) })
    }

    /// From now on, the device's freed memory changes stream or goes back to the driver only when all
    /// work that the context had at the free has finished, on any stream. Engines' adaptors call it.
    ///
    /// Asking about that work voids any capture in the context. So Stowage must hear of each one:
    /// by a `Capture`, by [`Stream::guard_capture`], or because the stream
    /// is [watched](Self::watch_for_captures).
    pub fn track_all_work(device: &Device) -> Result<()> {
        let all_work = CudaStream::all_work(&Self::of(device)?.context);
        // SAFETY: its fences are of the whole context, which all the device's streams are in.
        unsafe { device.track_all_work::<Self>(all_work) }
    }

    /// Has [`track_all_work`](Self::track_all_work) ask nothing while this stream is captured.
    ///
    /// # Safety
    /// The stream is never destroyed.
    pub unsafe fn watch_for_captures(&self, stream: *mut c_void) {
        let streams = &mut *self.context.permanent_streams.lock();
        if !streams.contains(&stream.cast()) {
            streams.push(stream.cast());
        }
    }

    pub(crate) fn of(device: &Device) -> Result<&Self> {
        (device.executor::<Self>())
            .ok_or_else(|| invalid(format!("{} is not a CUDA device", device.info())))
    }

    /// Takes on the caller's `CUstream` or `cudaStream_t`, and never destroys it. Null is the legacy
    /// default stream. The per-thread default stream is refused, as is a stream of another context.
    ///
    /// Each call makes a new [`Stream`], which inherits nothing from one that had the same handle.
    ///
    /// # Safety
    /// The stream stays alive until the result has been [retired](Stream::retire) without error.
    pub unsafe fn adopt_stream(device: &Device, stream: *mut c_void) -> Result<Stream> {
        let cuda = Self::of(device)?;
        // SAFETY: the caller's promise.
        let (stream, mut owner) = (unsafe { cuda.borrow(stream) }?, cuda.context.raw);
        // Asking might void a capture. Another context's stream then fails at its first fence.
        if !stream.is_capturing()? {
            cuda.context.run(|calls| {
                // SAFETY: the stream is alive, and the pointer is to a local.
                unsafe { call!(calls, cuStreamGetCtx(stream.raw, &mut owner)) }
            })?;
        }
        if owner != cuda.context.raw {
            let message = format!("the stream is of another context than {}", cuda.info);
            return Err(invalid(message));
        }
        // SAFETY: it is of this device's context, runs in order, and lives as the caller promised.
        unsafe { device.adopt_stream::<Self>(stream) }
    }

    /// The driver's number for a raw stream. Handles are reused; these numbers are not.
    ///
    /// It is `None` before CUDA 12.0, and while the stream is captured, when asking would void the
    /// capture.
    ///
    /// # Safety
    /// The stream is alive, or is null or another of the default handles.
    pub unsafe fn stream_id(&self, stream: *mut c_void) -> Result<Option<u64>> {
        refuse_per_thread(stream)?;
        let Some(ids) = &self.context.driver.ids else {
            return Ok(None);
        };
        let ask = |calls: &Calls| {
            let mut id = 0;
            // SAFETY: the stream is alive, and the pointer is to a local.
            unsafe {
                match is_capturing(calls, stream.cast())? {
                    true => Ok(None),
                    false => call!(ids, cuStreamGetId(stream.cast(), &mut id)).map(|()| Some(id)),
                }
            }
        };
        // A created stream knows its context, so making that current would be eight calls too many.
        match (stream.addr() > PER_THREAD).then(|| ask(&self.context.driver.calls)) {
            Some(Err(error)) if error.driver_code() == Some(INVALID_CONTEXT.into()) => {
                self.context.run(ask)
            }
            answer => answer.unwrap_or_else(|| self.context.run(ask)),
        }
    }

    /// # Safety
    /// The stream outlives every use of the result.
    unsafe fn borrow(&self, stream: *mut c_void) -> Result<CudaStream> {
        refuse_per_thread(stream)?;
        // SAFETY: the caller's promise.
        Ok(unsafe { CudaStream::adopt(&self.context, stream.cast()) })
    }
}

fn refuse_per_thread(stream: *mut c_void) -> Result<()> {
    match stream.addr() {
        PER_THREAD => Err(invalid(
            "the per-thread default stream is a different stream on each thread; create a stream",
        )),
        _ => Ok(()),
    }
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for stowage_core::Buffer {}
    impl Sealed for stowage_core::Stream {}
}

/// What a kernel launch needs of a [`Buffer`].
pub trait CudaBufferExt: sealed::Sealed {
    /// The `CUdeviceptr`, valid until the buffer is dropped. It is 0 for an empty buffer.
    fn cuda_pointer(&self) -> Result<u64>;
}

impl CudaBufferExt for Buffer {
    fn cuda_pointer(&self) -> Result<u64> {
        match self.is_empty() {
            true => Ok(0),
            false => self
                .memory::<Cuda>()
                .and(self.device_address())
                .ok_or_else(|| {
                    Error::new(
                        ErrorKind::InvalidInput,
                        format!("{self:?} is not CUDA memory"),
                    )
                }),
        }
    }
}

/// What a kernel launch needs of a [`Stream`].
pub trait CudaStreamExt: sealed::Sealed {
    /// The `CUstream`, valid until the stream is retired.
    fn cuda_stream(&self) -> Result<*mut c_void>;
}

impl CudaStreamExt for Stream {
    fn cuda_stream(&self) -> Result<*mut c_void> {
        let native = self.native::<Cuda>().ok_or_else(|| {
            Error::new(
                ErrorKind::InvalidInput,
                format!("{self:?} is retired, or not a CUDA stream"),
            )
        })?;
        Ok(native.raw.cast())
    }
}
