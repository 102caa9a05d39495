//! What `stowage run` loads into programs that know nothing of Stowage: a Vulkan layer, an OpenCL
//! layer, and the hooks that make llama.cpp's cache grow.
//!
//! It has no Rust API. `stowage-cli` links it into the shared library `stowage-layers`.
#![cfg(target_os = "linux")]

mod ggml;
mod guard;
mod meter;
mod notes;
mod opencl;
mod vulkan;
