//! Stowage's C library. `include/stowage.h` is generated from this crate.
//!
//! Every `unsafe` function makes the one demand that stands at the top of that header: its
//! pointers are valid, its device is open, and its stream is alive.
#![allow(clippy::missing_safety_doc, reason = "it is stated once, above")]

mod accounts;
/// cbindgen:ignore
mod adaptor;
mod admission;
mod blocks;
mod captures;
mod device;
mod first_streams;
mod graphs;
mod growable;
mod handles;
#[cfg(target_os = "linux")]
mod ipc;
mod memory;
mod registry;
mod scope;
mod sized;
mod sleep;
mod source;
mod stats;
mod status;
mod streams;
/// cbindgen:ignore
mod vulkan;
mod weights;

pub use accounts::*;
pub use admission::*;
pub use blocks::*;
pub use device::*;
pub use graphs::*;
pub use growable::*;
#[cfg(target_os = "linux")]
pub use ipc::*;
pub use memory::*;
pub use sleep::*;
pub use stats::*;
pub use status::{StowageStatus, stowage_last_error};
pub use weights::*;
