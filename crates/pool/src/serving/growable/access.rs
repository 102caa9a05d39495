//! Reads and writes of a growable buffer: under its size, or in its backed ranges.
//!
//! The view never reaches the caller mutably, who could then keep it past a shrink.

use super::buffer::Growable;
use stowage_core::{Awake, Buffer, Error, Result, Stream};

impl Growable {
    /// As [`Buffer::read`], also from backed ranges.
    pub fn read(&self, stream: &Stream, offset: u64, data: &mut [u8]) -> Result<()> {
        self.check_has_memory(offset, data.len() as u64)?;
        // SAFETY: the bytes are claimed.
        unsafe { self.view.read_unchecked(stream, offset, data) }
    }

    /// As [`Buffer::write`], also to backed ranges.
    pub fn write(&mut self, stream: &Stream, offset: u64, data: &[u8]) -> Result<()> {
        self.writing(offset, data.len() as u64, |view| {
            view.write(stream, offset, data)
        })
    }

    /// As [`Buffer::fill_range`], also in backed ranges.
    pub fn fill_range(&mut self, stream: &Stream, offset: u64, len: u64, value: u8) -> Result<()> {
        self.writing(offset, len, |view| {
            view.fill_range(stream, offset, len, value)
        })
    }

    /// As [`Buffer::copy_from`], also to backed ranges.
    pub fn copy_from(
        &mut self,
        stream: &Stream,
        offset: u64,
        source: &Buffer,
        source_offset: u64,
        len: u64,
    ) -> Result<()> {
        self.writing(offset, len, |view| {
            view.copy_from(stream, offset, source, source_offset, len)
        })
    }

    /// As [`Buffer::as_mut_slice`].
    pub fn as_mut_slice(&mut self) -> Result<&mut [u8]> {
        self.check_is_writable(0)?;
        self.view.as_mut_slice()
    }

    /// As [`Buffer::as_mut_slice_while`].
    pub fn as_mut_slice_while<'a>(&'a mut self, awake: &'a Awake<'_>) -> Result<&'a mut [u8]> {
        self.check_is_writable(0)?;
        self.view.as_mut_slice_while(awake)
    }

    /// `write` touches only the bytes named.
    fn writing(
        &mut self,
        offset: u64,
        len: u64,
        write: impl FnOnce(&mut Buffer) -> Result<()>,
    ) -> Result<()> {
        struct Widened<'a>(&'a mut Buffer, u64);
        impl Drop for Widened<'_> {
            fn drop(&mut self) {
                // SAFETY: it is the size that the view had.
                unsafe { self.0.set_size(self.1) };
            }
        }
        self.check_is_writable(offset)?;
        self.check_has_memory(offset, len)?;
        let (size, capacity) = (self.size(), self.capacity());
        let view = Widened(&mut self.view, size);
        // SAFETY: only claimed bytes are touched before the size is set back.
        unsafe { view.0.set_size(capacity) };
        write(view.0)
    }

    fn check_is_writable(&self, offset: u64) -> Result<()> {
        match offset >= self.read_only {
            true => Ok(()),
            false => Err(self.shared_prefix("written")),
        }
    }

    fn check_has_memory(&self, offset: u64, len: u64) -> Result<()> {
        let (size, end) = (self.size(), offset.saturating_add(len));
        let beyond = offset.max(size)..end;
        if end <= self.capacity()
            && (beyond.is_empty() || self.ranges.gaps(&beyond).next().is_none())
        {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "{len} bytes at offset {offset} lie neither in a buffer of {size} bytes nor in its backed ranges"
        )))
    }
}
