//! Makes each Rust example of the manual a doc test.
#![cfg(doctest)]

#[doc = include_str!("../../../docs/memory-problems.md")]
mod memory_problems {}
#[doc = include_str!("../../../docs/pools.md")]
mod pools {}
#[doc = include_str!("../../../docs/settings.md")]
mod settings {}
#[doc = include_str!("../../../docs/streams.md")]
mod streams {}
#[doc = include_str!("../../../README.md")]
mod readme {}
