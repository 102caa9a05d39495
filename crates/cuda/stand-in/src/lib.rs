//! A strict stand-in for the CUDA driver, for tests on Linux. It is never shipped, and a run on it
//! is not a run on hardware.
//!
//! It has two devices of 16 GiB with host memory behind them, at addresses that the host cannot
//! read. A stream's work runs only when something waits for it, so a missing wait always shows.
//! A call that breaks a rule of the driver fails and counts as a violation. So does giving back
//! memory that pending work will touch, which the real driver may forgive.
//!
//! A Rust test takes this crate as a dev-dependency and calls [`StandIn::load`]. For another
//! process, it calls [`install`] and puts that folder on `LD_LIBRARY_PATH`; `include/stand_in.h`
//! declares the controls for C and Python. `runtime/` has a libcudart on top of it, for PyTorch.
#![cfg(target_os = "linux")]

#[macro_use]
mod state;
mod backing;
mod capture;
mod contexts;
mod controls;
mod harness;
mod kernels;
mod memory;
mod pace;
mod pages;
mod sharing;
mod streams;
mod textures;
mod work;

pub use harness::{StandIn, install};
