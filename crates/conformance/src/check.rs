//! How a case says what it found.

use std::fmt::Debug;
use stowage_core::{Error, ErrorKind};

/// Why a case did not pass.
pub(crate) enum Stop {
    Fail(String),
    Skip(String),
}

pub(crate) type Check<T = ()> = Result<T, Stop>;

impl From<Error> for Stop {
    #[track_caller]
    fn from(error: Error) -> Self {
        let place = std::panic::Location::caller();
        Self::Fail(format!("{error:?} (at {place})"))
    }
}

/// Fails the case, with a formatted message, unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::check::Stop::Fail(format!($($message)+)));
        }
    };
}

/// Skips the case if the device lacks something.
pub(crate) fn need<T>(ability: Option<T>, otherwise: &str) -> Check<T> {
    ability.ok_or_else(|| Stop::Skip(otherwise.into()))
}

pub(crate) const NO_DATA: &str = "the device cannot fill or copy";

pub(crate) fn refused<T: Debug>(result: Result<T, Error>, kind: ErrorKind, what: &str) -> Check {
    ensure!(
        result.as_ref().is_err_and(|error| error.kind() == kind),
        "{what} must fail with {kind:?}, but gave {result:?}"
    );
    Ok(())
}

pub(crate) fn same_bytes(found: &[u8], expected: &[u8], what: &str) -> Check {
    if found == expected {
        return Ok(());
    }
    let wrong = found.iter().zip(expected).position(|(a, b)| a != b);
    Err(Stop::Fail(match wrong {
        Some(at) => format!(
            "{what}: byte {at} is {:#04x}, not {:#04x}",
            found[at], expected[at]
        ),
        None => format!("{what}: {} bytes, not {}", found.len(), expected.len()),
    }))
}

/// Bytes that do not repeat, so that a shifted copy shows.
pub(crate) fn noise(seed: u64, len: u64) -> Vec<u8> {
    let mut bytes = vec![0; len as usize];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
