//! A program written against the Rust API of 0.1.

mod allocator;
mod backends;
mod c;
mod cli;
mod executor;
mod files;
mod plans;
mod pools;
mod settings;
mod tensors;
mod testing;
mod traces;

use stowage::{Backend, Platform};

type Outcome = Result<(), Box<dyn std::error::Error>>;

const MIB: u64 = 1 << 20;

fn host(settings: &str) -> stowage::Result<Platform> {
    Platform::builder()
        .ignore_environment()
        .backend(Backend::Host)
        .settings(settings)
        .build()
}
