//! The OpenCL layer.

mod devices;
mod entry;
mod memory;
mod next;
