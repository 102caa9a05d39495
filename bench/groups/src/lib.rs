//! Members of a group as real processes, for the tests and the benchmark.
#![cfg(target_os = "linux")]

pub mod churn;
pub mod member;
pub mod peer;

/// A mebibyte.
pub const MIB: u64 = 1 << 20;
