//! Buffers that other processes use.

mod export;
mod import;
mod wire;

pub use import::ImportedBuffer;

use crate::Cuda;
use crate::driver::IpcCalls;
use stowage_core::{Error, ErrorKind, Result};

impl Cuda {
    fn ipc_calls(&self) -> Result<&'static IpcCalls> {
        self.context.driver.ipc.as_ref().ok_or_else(|| {
            let message = "sharing memory that is not paged needs a driver for CUDA 11.1 or later";
            Error::new(ErrorKind::Unsupported, message)
        })
    }
}
