//! A kernel that keeps the GPU busy for a given time.

use anyhow::Result;
use cudarc::driver::result::{launch_kernel, module, stream};
use cudarc::driver::sys::{CUfunction, CUmodule, CUstream};
use std::ffi::CStr;
use std::time::Duration;

const SOURCE: &CStr = c"
.version 6.0
.target sm_50
.address_size 64
.visible .entry spin(.param .u64 nanoseconds) {
    .reg .u64 %now, %end;
    .reg .pred %goes_on;
    ld.param.u64 %end, [nanoseconds];
    mov.u64 %now, %globaltimer;
    add.u64 %end, %end, %now;
again:
    mov.u64 %now, %globaltimer;
    setp.lt.u64 %goes_on, %now, %end;
    @%goes_on bra again;
    ret;
}";

/// It lives in the thread's current context, which outlasts it.
pub struct Spin(CUmodule, CUfunction);

impl Spin {
    pub fn load() -> Result<Self> {
        // SAFETY: the source is a C string of PTX, which has this entry.
        unsafe {
            let loaded = module::load_data(SOURCE.as_ptr().cast())?;
            Ok(Self(loaded, module::get_function(loaded, c"spin".into())?))
        }
    }

    /// Queues the kernel.
    ///
    /// # Safety
    /// The stream is alive, and is waited for before this is dropped.
    pub unsafe fn launch(&self, time: Duration, on: CUstream) -> Result<()> {
        let mut nanoseconds = time.as_nanos() as u64;
        let arguments = &mut [(&raw mut nanoseconds).cast()];
        // SAFETY: the caller's promise. The kernel takes that one number, and touches no memory.
        Ok(unsafe { launch_kernel(self.1, (1, 1, 1), (32, 1, 1), 0, on, arguments) }?)
    }

    /// Calls `work` while the kernel runs on the default stream, and then waits for its end.
    pub fn during<T>(&self, time: Duration, work: impl FnOnce() -> T) -> Result<T> {
        // SAFETY: the default stream is always alive.
        unsafe {
            self.launch(time, stream::null())?;
            let result = work();
            stream::synchronize(stream::null())?;
            Ok(result)
        }
    }
}

impl Drop for Spin {
    fn drop(&mut self) {
        // SAFETY: each launch has been waited for.
        _ = unsafe { module::unload(self.0) };
    }
}
