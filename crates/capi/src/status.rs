//! How a failure reaches C.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use stowage::{Error, ErrorKind, OutOfMemory};

/// The result of a call. Later versions may add failures.
#[repr(C)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StowageStatus {
    /// The call succeeded.
    Ok = 0,
    /// The device is full now. The same request may succeed after frees.
    OutOfMemory = 1,
    /// The request can never fit this device or limit.
    TooLarge = 2,
    /// The device has failed and stays so.
    DeviceLost = 3,
    /// An argument or setting is wrong.
    InvalidInput = 4,
    /// The device, pool or library lacks the ability that the call needs.
    Unsupported = 5,
    /// The backend's driver or device is not on this machine.
    Unavailable = 6,
    /// Bytes just outside a buffer were written. Only the debug setting finds this.
    Corruption = 7,
    /// The driver failed in another way.
    Driver = 8,
    /// No live buffer of this device starts at the address. Nothing was changed.
    UnknownAddress = 9,
    /// A bug in Stowage.
    Internal = 10,
    /// The memory is of a budget that is asleep. The same call may succeed once that has woken.
    Asleep = 11,
}

/// A failure whose message is already this thread's last error.
pub(crate) struct Failure(StowageStatus);

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
    /// The figures of the last error, if it has any.
    static LAST_REPORT: Cell<Option<OutOfMemory>> = const { Cell::new(None) };
}

pub(crate) fn take_last_report() -> Option<OutOfMemory> {
    LAST_REPORT.try_with(Cell::take).ok().flatten()
}

#[cold]
pub(crate) fn fail(status: StowageStatus, message: impl ToString) -> Failure {
    let message = CString::new(message.to_string().replace('\0', " ")).unwrap_or_default();
    // An exit handler may run after the thread's variables are gone.
    let _ = LAST_ERROR.try_with(|last| last.replace(message));
    take_last_report();
    Failure(status)
}

#[cold]
pub(crate) fn invalid(message: impl ToString) -> Failure {
    fail(StowageStatus::InvalidInput, message)
}

impl From<Error> for Failure {
    #[cold]
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::OutOfMemory => StowageStatus::OutOfMemory,
            ErrorKind::TooLarge => StowageStatus::TooLarge,
            ErrorKind::DeviceLost => StowageStatus::DeviceLost,
            ErrorKind::InvalidInput => StowageStatus::InvalidInput,
            ErrorKind::Unsupported => StowageStatus::Unsupported,
            ErrorKind::Unavailable => StowageStatus::Unavailable,
            ErrorKind::Corruption => StowageStatus::Corruption,
            ErrorKind::Asleep => StowageStatus::Asleep,
            _ => StowageStatus::Driver,
        };
        let failure = fail(status, &error);
        let _ = LAST_REPORT.try_with(|last| last.set(error.out_of_memory().cloned()));
        failure
    }
}

/// Runs the body of an exported function, and stops any panic.
#[inline(always)]
pub(crate) fn call(body: impl FnOnce() -> Outcome) -> StowageStatus {
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|_| {
        let message = "Stowage panicked, which is a bug; the standard error has the details";
        Err(fail(StowageStatus::Internal, message))
    });
    outcome.map_or_else(|failure| failure.0, |()| StowageStatus::Ok)
}

/// Refuses a null argument.
#[inline]
pub(crate) fn given<T>(argument: Option<T>, name: &str) -> Outcome<T> {
    argument.ok_or_else(|| invalid(format_args!("`{name}` is null")))
}

/// # Safety
/// The pointer is null, or to a C string that lasts for `'a`.
pub(crate) unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Outcome<Option<&'a str>> {
    // SAFETY: the caller's promise.
    let text = (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_str());
    text.transpose()
        .map_err(|_| invalid(format_args!("`{name}` is not UTF-8")))
}

/// The message of this thread's last failed call, with the whole report if memory ran out. It is
/// never null, and lasts until the thread's next failure or its end.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_last_error() -> *const c_char {
    LAST_ERROR
        .try_with(|last| last.borrow().as_ptr())
        .unwrap_or(c"a call failed while its thread was ending, so no message was kept".as_ptr())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status() {
        assert_eq!(call(|| panic!("on purpose")), StowageStatus::Internal);
    }
}
