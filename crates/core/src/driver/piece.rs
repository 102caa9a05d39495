//! The handle of a backend's physical memory.

use super::{Error, Result};
use std::any::Any;

/// Physical memory that belongs to no address. Dropping it releases nothing: it goes to
/// [`VirtualMemory::destroy`](crate::VirtualMemory::destroy).
#[derive(Debug)]
pub struct Piece {
    size: u64,
    handle: Box<dyn Any + Send + Sync>,
}

impl Piece {
    /// A piece of `size` bytes, with whatever its backend needs to map and destroy it.
    pub fn new(size: u64, handle: impl Any + Send + Sync) -> Self {
        let handle = Box::new(handle);
        Self { size, handle }
    }

    /// The piece's bytes.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The backend's handle. It is an error if that is not a `T`.
    pub fn handle<T: Any>(&self) -> Result<&T> {
        self.handle.downcast_ref().ok_or_else(foreign)
    }

    /// As [`handle`](Self::handle), by value.
    pub fn into_handle<T: Any>(self) -> Result<T> {
        let handle = self.handle.downcast().map_err(|_| foreign())?;
        Ok(*handle)
    }
}

fn foreign() -> Error {
    Error::invalid("the piece belongs to another backend")
}
