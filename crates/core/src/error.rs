//! The one error type.

use crate::OutOfMemory;
use std::fmt;

/// The result of a Stowage call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What a caller can do about an [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The device is full now. The same request may succeed after frees.
    OutOfMemory,
    /// The request can never fit this device or limit, however much is freed.
    TooLarge,
    /// The device has failed and stays so. Buffers can still be dropped.
    DeviceLost,
    /// An argument or setting is wrong.
    InvalidInput,
    /// The device or pool lacks the ability that the call needs.
    Unsupported,
    /// The backend's driver or device is not on this machine.
    Unavailable,
    /// Bytes just outside a buffer were written. Only the debug setting finds this.
    Corruption,
    /// The driver failed in another way.
    Driver,
}

/// A failed call. The allocator and its counters are whole afterwards.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    by_limit: bool,
    report: Option<OutOfMemory>,
}

impl Error {
    /// An error with a message that names its cause.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind,
            message: message.into(),
            by_limit: false,
            report: None,
        }))
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    /// Out of memory by a limit of ours, not by the driver.
    pub(crate) fn refusal_by_limit(message: String) -> Self {
        Self(Box::new(Details {
            kind: ErrorKind::OutOfMemory,
            message,
            by_limit: true,
            report: None,
        }))
    }

    pub(crate) fn is_refusal_by_limit(&self) -> bool {
        self.0.by_limit
    }

    pub(crate) fn explained(report: OutOfMemory) -> Self {
        let message = report.to_string();
        Self(Box::new(Details {
            kind: ErrorKind::OutOfMemory,
            message,
            by_limit: false,
            report: Some(report),
        }))
    }

    /// The class of the error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The figures behind a pool's out-of-memory error.
    pub fn out_of_memory(&self) -> Option<&OutOfMemory> {
        self.0.report.as_ref()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)
    }
}

impl std::error::Error for Error {}
