//! Buffers that grow and shrink at a fixed address.

mod access;
mod buffer;
mod claims;

pub use buffer::Growable;
