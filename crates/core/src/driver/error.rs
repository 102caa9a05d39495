//! The one error type.

use super::{OutOfMemory, Size};
use std::fmt;
use std::str::FromStr;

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
    /// The memory is of a budget that is asleep. The same call may succeed once that has woken.
    Asleep,
}

/// A failed call. The allocator and its counters are whole afterwards.
#[derive(Clone)]
pub struct Error(Box<Details>);

#[derive(Clone)]
struct Details {
    kind: ErrorKind,
    message: String,
    driver_code: Option<i64>,
    refusal: Refusal,
    /// What the device would have held, had the driver or the group not refused.
    would_hold: u64,
    report: Option<OutOfMemory>,
}

/// What an out-of-memory error was refused by.
#[derive(Clone, Copy, PartialEq, Eq)]
#[doc(hidden)]
pub enum Refusal {
    Driver,
    Limit,
    /// The limit that several processes share.
    Group,
    AddressSpace,
    Capture,
    /// Freed memory has yet to reach the driver.
    Release,
}

impl Error {
    /// An error with a message that names its cause.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self(Box::new(Details {
            kind,
            message: message.into(),
            driver_code: None,
            refusal: Refusal::Driver,
            would_hold: 0,
            report: None,
        }))
    }

    /// The same error, with the code that the driver returned.
    #[must_use]
    pub fn with_driver_code(mut self, code: i64) -> Self {
        self.0.driver_code = Some(code);
        self
    }

    #[doc(hidden)]
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    pub(crate) fn lacks(ability: &str) -> Self {
        Self::new(
            ErrorKind::Unsupported,
            format!("this device cannot {ability}"),
        )
    }

    pub(crate) fn refused_by(refusal: Refusal, message: impl Into<String>) -> Self {
        let mut error = Self::new(ErrorKind::OutOfMemory, message);
        error.0.refusal = refusal;
        error
    }

    #[doc(hidden)]
    pub fn refusal(&self) -> Refusal {
        self.0.refusal
    }

    pub(crate) fn short_of(mut self, bytes: u64) -> Self {
        self.0.would_hold = bytes;
        self
    }

    pub(crate) fn would_hold(&self) -> u64 {
        self.0.would_hold
    }

    pub(crate) fn explained(mut self, report: OutOfMemory) -> Self {
        (self.0.message, self.0.report) = (report.to_string(), Some(report));
        self
    }

    /// The driver's own code for the failure: a `CUresult`, `VkResult`, OpenCL error or `errno`.
    pub fn driver_code(&self) -> Option<i64> {
        self.0.driver_code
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

impl FromStr for Size {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text).map_err(Error::invalid)
    }
}
