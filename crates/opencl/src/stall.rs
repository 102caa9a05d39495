//! Holding a stream up, so that checks can see pending work.

use crate::error::failed;
use crate::handle::Handle;
use crate::{OpenCl, OpenClStream};
use opencl3::event::{CL_COMPLETE, create_user_event, release_event, set_user_event_status};
use stowage_core::Result;

/// Keeps a stream's later work from running until it is dropped.
#[derive(Debug)]
#[must_use = "dropping it ends the stall"]
pub struct Stall(Handle);

impl OpenCl {
    /// Stalls a stream of this device behind a user event. It is the conformance suite's hook.
    pub fn stall(&self, stream: &OpenClStream) -> Result<Stall> {
        let event = create_user_event(self.raw_context()).map_err(failed("clCreateUserEvent"))?;
        // SAFETY: a new event has one reference.
        let stall = Stall(unsafe { Handle::new(event, release_event) });
        stream.wait_for(&stall.0)?;
        Ok(stall)
    }
}

impl Drop for Stall {
    fn drop(&mut self) {
        // A drop has nobody to tell.
        let _ = set_user_event_status(self.0.raw(), CL_COMPLETE);
    }
}
