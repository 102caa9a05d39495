//! Stowage's C library. `include/stowage.h` is generated from this crate.
//!
//! Every `unsafe` function makes the one demand that stands at the top of that header: its
//! pointers are valid, its device is open, and its stream is alive.
#![allow(clippy::missing_safety_doc, reason = "it is stated once, above")]

mod device;
mod memory;
mod sized;
mod stats;
mod status;
mod streams;

pub use device::*;
pub use memory::*;
pub use stats::*;
pub use status::{StowageStatus, stowage_last_error};
