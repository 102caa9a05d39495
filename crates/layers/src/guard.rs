//! Keeps panics from the program that called.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// Runs `body`, or gives `failure` if that panics.
pub fn guarded<T>(failure: T, body: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(body)).unwrap_or(failure)
}
