//! OpenCL's status codes as errors.

use opencl3::error_codes::*;
use stowage_core::{Error, ErrorKind};

/// Turns the status of the named call into an error.
pub(crate) fn failed(call: &'static str) -> impl Fn(i32) -> Error {
    move |status| {
        let kind = match status {
            CL_MEM_OBJECT_ALLOCATION_FAILURE | CL_OUT_OF_RESOURCES | CL_OUT_OF_HOST_MEMORY => {
                ErrorKind::OutOfMemory
            }
            CL_INVALID_BUFFER_SIZE => ErrorKind::TooLarge,
            CL_DEVICE_NOT_AVAILABLE | DLOPEN_FUNCTION_NOT_AVAILABLE => ErrorKind::Unavailable,
            _ => ErrorKind::Driver,
        };
        Error::new(kind, format!("{call} failed: {}", describe(status)))
    }
}

/// After a command is aborted, the specification promises nothing of its context.
pub(crate) fn aborted(status: i32) -> Error {
    let message = format!("an OpenCL command was aborted: {}", describe(status));
    Error::new(ErrorKind::DeviceLost, message)
}

pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

pub(crate) fn unsupported(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unsupported, message)
}

fn describe(status: i32) -> String {
    format!("{} ({status})", error_text(status))
}
