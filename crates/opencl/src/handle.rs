//! Counted references to driver objects. opencl3's own wrappers panic when a release fails.

use std::ffi::c_void;
use std::mem::ManuallyDrop;

type Release = unsafe fn(*mut c_void) -> Result<(), i32>;

/// One reference, released on drop.
#[derive(Debug)]
pub(crate) struct Handle {
    raw: *mut c_void,
    release: Release,
}

// SAFETY: every OpenCL call on contexts, queues, memory and events is thread-safe.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    /// # Safety
    /// The caller owns a reference to `raw`, which `release` gives up.
    pub unsafe fn new(raw: *mut c_void, release: Release) -> Self {
        Self { raw, release }
    }

    pub fn raw(&self) -> *mut c_void {
        self.raw
    }

    /// Releases it as a drop does, and returns the status that a drop ignores.
    pub fn release(self) -> Result<(), i32> {
        let this = ManuallyDrop::new(self);
        // SAFETY: the reference is ours, and no drop follows.
        unsafe { (this.release)(this.raw) }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the reference is ours.
        let _ = unsafe { (self.release)(self.raw) };
    }
}
