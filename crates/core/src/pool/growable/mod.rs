//! Buffers that grow and shrink at a fixed address.

mod buffer;
mod pages;

pub use buffer::Growable;
