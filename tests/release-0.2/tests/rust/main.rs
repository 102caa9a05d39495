//! A program written against what release 0.2 added to the Rust API.

mod c;
mod cli;
mod extending;
mod files;
mod pressure;
mod serving;
mod wgpu_buffers;

use stowage::{Backend, Platform};

type Outcome = Result<(), Box<dyn std::error::Error>>;

const MIB: u64 = 1 << 20;

fn platform(backend: Backend, settings: &str) -> stowage::Result<Platform> {
    let builder = Platform::builder().backend(backend).settings(settings);
    builder.ignore_environment().build()
}
