//! Buffers with an element type.

use super::request::Request;
use bytemuck::Pod;
use std::any::type_name;
use std::marker::PhantomData;
use std::ops::Deref;
use stowage_core::{Buffer, Error, ErrorKind, Result, Stream};

/// A [`Buffer`] of whole elements of `T`.
#[derive(Debug)]
pub struct Array<T> {
    buffer: Buffer,
    element: PhantomData<T>,
}

impl<T: Pod> Array<T> {
    /// The request for `count` elements, to add options to before [`new`](Self::new).
    pub fn request(count: u64) -> Result<Request<'static>> {
        let size = count.checked_mul(size_of::<T>() as u64).ok_or_else(|| {
            Error::new(
                ErrorKind::TooLarge,
                format!(
                    "the size of {count} elements of {} overflows 64 bits",
                    type_name::<T>()
                ),
            )
        })?;
        Ok(Request::new(size).alignment(align_of::<T>() as u64))
    }

    /// Gives a buffer an element type.
    pub fn new(buffer: Buffer) -> Result<Self> {
        let start = buffer
            .host_address()
            .map_or(buffer.offset(), |start| start.addr().get() as u64);
        if size_of::<T>() == 0
            || !buffer.size().is_multiple_of(size_of::<T>() as u64)
            || !start.is_multiple_of(align_of::<T>() as u64)
        {
            return Err(Error::invalid(format!(
                "{buffer:?} does not hold whole, aligned elements of {}",
                type_name::<T>()
            )));
        }
        Ok(Self {
            buffer,
            element: PhantomData,
        })
    }

    /// The number of elements.
    pub fn count(&self) -> u64 {
        self.buffer.size() / size_of::<T>() as u64
    }

    /// As [`Buffer::write`], at the element `index`.
    pub fn write(&mut self, stream: &Stream, index: u64, data: &[T]) -> Result<()> {
        self.buffer.write(
            stream,
            index.saturating_mul(size_of::<T>() as u64),
            bytemuck::cast_slice(data),
        )
    }

    /// As [`Buffer::read`], from the element `index`.
    pub fn read(&self, stream: &Stream, index: u64, data: &mut [T]) -> Result<()> {
        self.buffer.read(
            stream,
            index.saturating_mul(size_of::<T>() as u64),
            bytemuck::cast_slice_mut(data),
        )
    }

    /// As [`Buffer::as_mut_slice`].
    pub fn as_mut_slice(&mut self) -> Result<&mut [T]> {
        let bytes = self.buffer.as_mut_slice()?;
        // `new` checked size and alignment. Only an empty slice, at no real address, fails the cast.
        Ok(bytemuck::try_cast_slice_mut(bytes).unwrap_or_default())
    }

    /// The bytes.
    pub fn into_buffer(self) -> Buffer {
        self.buffer
    }
}

impl<T> Deref for Array<T> {
    type Target = Buffer;

    fn deref(&self) -> &Buffer {
        &self.buffer
    }
}
