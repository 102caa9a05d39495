//! Streams, and events as fences.

use crate::context::Context;
use crate::driver::Calls;
use crate::error::{CAPTURE_IMPLICIT, NOT_READY, call, check, invalid, log};
use cudarc::driver::sys::{CUevent, CUstream};
use parking_lot::RwLock;
use std::ffi::c_uint;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{ptr, thread};
use stowage_core::{ErrorKind, Result};

/// Not tied to the legacy stream, whose use would otherwise stall it or void its capture.
const STREAM_NON_BLOCKING: c_uint = 1;
const EVENT_DISABLE_TIMING: c_uint = 2;
const CAPTURE_STATUS_NONE: c_uint = 0;

/// A sleep takes about this long at the least, so a shorter wait only yields.
const SHORTEST_NAP: Duration = Duration::from_micros(50);
const LONGEST_NAP: Duration = Duration::from_millis(1);

/// A `CUstream`. Dropping it destroys the stream, unless that was adopted.
#[derive(Debug)]
pub struct CudaStream {
    context: Arc<Context>,
    pub(crate) raw: CUstream,
    kind: Kind,
    /// Held for reading across each call on the stream.
    retired: RwLock<bool>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    Created,
    Adopted,
    /// It takes no work, and its fences cover that of the whole context.
    AllWork,
}

/// A `CUevent`, recorded once.
#[derive(Debug)]
pub struct CudaFence {
    context: Arc<Context>,
    raw: CUevent,
    /// The driver could not record the context's work, so only waiting for all of it tells.
    needs_synchronize: bool,
}

// SAFETY: the driver's calls are thread-safe, and the per-thread stream is never held here.
unsafe impl Send for CudaStream {}
// SAFETY: as above.
unsafe impl Sync for CudaStream {}
// SAFETY: as above.
unsafe impl Send for CudaFence {}
// SAFETY: as above.
unsafe impl Sync for CudaFence {}

impl CudaStream {
    pub(crate) fn create(context: &Arc<Context>) -> Result<Self> {
        let mut raw = ptr::null_mut();
        context.run(|calls| {
            // SAFETY: the pointer is to a local.
            unsafe { call!(calls, cuStreamCreate(&mut raw, STREAM_NON_BLOCKING)) }
        })?;
        Ok(Self::new(context, raw, Kind::Created))
    }

    /// # Safety
    /// The stream is alive until the result is retired or dropped.
    pub(crate) unsafe fn adopt(context: &Arc<Context>, raw: CUstream) -> Self {
        Self::new(context, raw, Kind::Adopted)
    }

    pub(crate) fn all_work(context: &Arc<Context>) -> Self {
        Self::new(context, ptr::null_mut(), Kind::AllWork)
    }

    fn new(context: &Arc<Context>, raw: CUstream, kind: Kind) -> Self {
        Self {
            context: context.clone(),
            raw,
            kind,
            retired: RwLock::new(false),
        }
    }

    /// Runs driver calls in the stream's context, and keeps the stream alive meanwhile.
    pub(crate) fn run<T>(&self, work: impl FnOnce(&Calls) -> Result<T>) -> Result<T> {
        let retired = self.retired.read_recursive();
        if *retired {
            return Err(invalid("the CUDA stream has been retired"));
        }
        self.context.run(work)
    }

    pub(crate) fn retire(&self) {
        *self.retired.write() = true;
    }

    pub(crate) fn record(&self) -> Result<CudaFence> {
        self.run(|calls| {
            let (context, mut raw) = (self.context.clone(), ptr::null_mut());
            // SAFETY: the pointer is to a local.
            unsafe { call!(calls, cuEventCreate(&mut raw, EVENT_DISABLE_TIMING)) }?;
            let mut fence = CudaFence {
                context,
                raw,
                needs_synchronize: false,
            };
            // SAFETY: the handles are alive, and of one context.
            let recorded = unsafe {
                match (self.kind, &self.context.driver.context_events) {
                    (Kind::AllWork, None) => None,
                    (Kind::AllWork, Some(calls)) => {
                        Some(call!(calls, cuCtxRecordEvent(self.context.raw, raw)))
                            .filter(|result| !is_unsupported(result))
                    }
                    _ => Some(call!(calls, cuEventRecord(raw, self.raw))),
                }
            };
            fence.needs_synchronize = recorded.transpose()?.is_none();
            Ok(fence)
        })
    }

    pub(crate) fn order_after(&self, fence: &CudaFence) -> Result<()> {
        if fence.needs_synchronize {
            return fence.wait(Duration::MAX).map(drop);
        }
        self.run(|calls| {
            // SAFETY: both handles are alive.
            unsafe { call!(calls, cuStreamWaitEvent(self.raw, fence.raw, 0)) }
        })
    }

    pub(crate) fn is_capturing(&self) -> Result<bool> {
        let others = match self.kind {
            Kind::AllWork => self.context.permanent_streams.lock().clone(),
            _ => Vec::new(),
        };
        self.run(|calls| {
            let mut streams = others.into_iter().chain([self.raw]);
            streams.try_fold(false, |any, raw| {
                // SAFETY: `run` keeps this stream alive, and the others are never destroyed.
                Ok(any || unsafe { is_capturing(calls, raw) }?)
            })
        })
    }
}

fn is_unsupported(result: &Result<()>) -> bool {
    (result.as_ref()).is_err_and(|error| error.kind() == ErrorKind::Unsupported)
}

/// # Safety
/// The stream is alive.
pub(crate) unsafe fn is_capturing(calls: &Calls, stream: CUstream) -> Result<bool> {
    let mut status = CAPTURE_STATUS_NONE;
    // SAFETY: the caller's promise, and the pointer is to a local.
    match unsafe { (calls.cuStreamIsCapturing)(stream, &mut status) } {
        // The legacy stream is just as unusable while a blocking stream is captured.
        CAPTURE_IMPLICIT => Ok(true),
        code => check("cuStreamIsCapturing", code).map(|()| status != CAPTURE_STATUS_NONE),
    }
}

impl CudaFence {
    /// Polls, because the driver has no wait with a timeout.
    pub(crate) fn wait(&self, timeout: Duration) -> Result<bool> {
        if self.needs_synchronize && timeout.is_zero() {
            return Ok(false);
        }
        let start = Instant::now();
        self.context.run(|calls| {
            if self.needs_synchronize {
                // SAFETY: it takes no argument.
                return unsafe { call!(calls, cuCtxSynchronize()) }.map(|()| true);
            }
            loop {
                // SAFETY: the event is alive.
                match unsafe { (calls.cuEventQuery)(self.raw) } {
                    NOT_READY => {}
                    code => return check("cuEventQuery", code).map(|()| true),
                }
                let waited = start.elapsed();
                if waited >= timeout {
                    return Ok(false);
                }
                // The answer is then late by no more than an eighth of the wait.
                match (waited / 8).min(LONGEST_NAP) {
                    nap if nap < SHORTEST_NAP => thread::yield_now(),
                    nap => thread::sleep(nap.min(timeout - waited)),
                }
            }
        })
    }
}

impl Drop for CudaStream {
    fn drop(&mut self) {
        if self.kind == Kind::Created {
            log(self.context.run(|calls| {
                // SAFETY: it is ours, and not used again. Its pending work still runs.
                unsafe { call!(calls, cuStreamDestroy_v2(self.raw)) }
            }));
        }
    }
}

impl Drop for CudaFence {
    fn drop(&mut self) {
        log(self.context.run(|calls| {
            // SAFETY: it is ours, and not used again. Waits that are already queued still hold.
            unsafe { call!(calls, cuEventDestroy_v2(self.raw)) }
        }));
    }
}
