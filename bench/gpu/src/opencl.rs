//! The peer on OpenCL.

use crate::Backend;
use crate::replay::{Peer, nanoseconds_per_event};
use anyhow::{Context, Result};
use opencl3::error_codes::ClError;
use opencl3::memory::{CL_MEM_READ_WRITE, create_buffer, release_mem_object};
use stowage_core::Device;
use stowage_opencl::OpenCl;
use stowage_trace::Trace;

pub const BACKEND: Backend = Backend {
    name: "opencl",
    open: |ordinal| Device::new(OpenCl::new(ordinal)?),
    peers: &[Peer {
        name: "clCreateBuffer",
        time: driver,
        target: None,
    }],
};

/// The buffers are never used, so a lazy driver takes no memory: this is its best case.
fn driver(device: &Device, trace: &Trace) -> Result<f64> {
    let mut context = device
        .executor::<OpenCl>()
        .context("not an OpenCL device")?
        .raw_context();
    nanoseconds_per_event(
        trace,
        &mut context,
        |context, size| {
            // SAFETY: the context is alive, and no host pointer is given.
            let buffer = unsafe {
                create_buffer(
                    *context,
                    CL_MEM_READ_WRITE,
                    size as usize,
                    std::ptr::null_mut(),
                )
            };
            Ok(buffer.map_err(ClError)?)
        },
        // SAFETY: each buffer is released once.
        |_, buffer| Ok(unsafe { release_mem_object(buffer) }.map_err(ClError)?),
    )
}
