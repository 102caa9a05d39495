//! The context that every call runs in.

use crate::driver::{Calls, Driver};
use crate::error::{call, log};
use crate::leftovers::{Leftovers, Release};
use cudarc::driver::sys::{CUcontext, CUdevice, CUstream};
use std::ffi::c_uint;
use std::{fmt, ptr};
use stowage_core::{Lock, Result};

const CAPTURE_MODE_RELAXED: c_uint = 2;

/// Shared by an executor and its streams and fences, so that the last of them releases it.
pub(crate) struct Context {
    pub driver: &'static Driver,
    pub raw: CUcontext,
    /// The device whose primary context this has retained. An adopted context has none.
    retained: Option<CUdevice>,
    leftovers: Leftovers,
    /// Streams that are never destroyed, and so can be asked at any time whether they are captured.
    pub permanent_streams: Lock<Vec<CUstream>>,
}

// SAFETY: a context may be current on any number of threads.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    pub fn primary(driver: &'static Driver, device: CUdevice) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { call!(driver.calls, cuDevicePrimaryCtxRetain(&mut raw, device)) }?;
        Ok(Self {
            driver,
            raw,
            retained: Some(device),
            leftovers: Leftovers::default(),
            permanent_streams: Lock::default(),
        })
    }

    /// # Safety
    /// The context outlives the result.
    pub unsafe fn adopt(driver: &'static Driver, raw: CUcontext) -> Self {
        Self {
            driver,
            raw,
            retained: None,
            leftovers: Leftovers::default(),
            permanent_streams: Lock::default(),
        }
    }

    /// Runs driver calls with this context current, and leaves the thread as it was.
    ///
    /// The capture mode is relaxed meanwhile. Otherwise a graph capture, even on another thread,
    /// would forbid allocating and querying events, and be voided by the attempt.
    pub fn run<T>(&self, work: impl FnOnce(&Calls) -> Result<T>) -> Result<T> {
        let calls = &self.driver.calls;
        let (mut mode, mut popped) = (CAPTURE_MODE_RELAXED, ptr::null_mut());
        // SAFETY: the context is alive, the pointers are to locals, and the pop matches the push.
        unsafe {
            call!(calls, cuCtxPushCurrent_v2(self.raw))?;
            let result =
                call!(calls, cuThreadExchangeStreamCaptureMode(&mut mode)).and_then(|()| {
                    let result = work(calls);
                    log(call!(calls, cuThreadExchangeStreamCaptureMode(&mut mode)));
                    result
                });
            log(call!(calls, cuCtxPopCurrent_v2(&mut popped)));
            result
        }
    }

    /// Gives memory back for good. What the driver refuses goes with a later call.
    ///
    /// # Safety
    /// It is called within [`run`](Self::run). Each is alive, and nothing else will use or release it.
    pub unsafe fn release(&self, releases: impl IntoIterator<Item = Release>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.leftovers.release(self.driver, releases) }
    }

    /// Tries again to give back what the driver has refused. Some of that `may_wait` for the device.
    pub fn release_leftovers(&self, may_wait: bool) {
        if !self.leftovers.is_empty() {
            log(self.run(|_| {
                // SAFETY: the context is current.
                unsafe { self.leftovers.retry(self.driver, may_wait) };
                Ok(())
            }));
        }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        self.release_leftovers(true);
        if let Some(device) = self.retained {
            // SAFETY: it matches the retain, and nothing of ours is left in the context.
            log(unsafe { call!(self.driver.calls, cuDevicePrimaryCtxRelease_v2(device)) });
        }
    }
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Context({:?})", self.raw)
    }
}
