//! Safe fills and copies. Each is ordered after all earlier work on the memory.

use super::handle::Buffer;
use crate::device::{AwakeGuard, Stream};
use crate::driver::{Error, Place, Result, Transfer};
use std::ops::Range;

impl Buffer {
    /// Queues setting every byte to `value`.
    pub fn fill(&mut self, stream: &Stream, value: u8) -> Result<()> {
        self.fill_range(stream, 0, self.size(), value)
    }

    /// Queues setting `len` bytes from `offset` to `value`.
    pub fn fill_range(&mut self, stream: &Stream, offset: u64, len: u64, value: u8) -> Result<()> {
        self.place(offset, len)?;
        // SAFETY: the range is in bounds, and written through a mutable borrow.
        unsafe { self.fill_unchecked(stream, offset..offset + len, value) }
    }

    /// # Safety
    /// The range has memory of this buffer behind it, which nothing else is using.
    #[doc(hidden)]
    pub unsafe fn fill_unchecked(
        &self,
        stream: &Stream,
        range: Range<u64>,
        value: u8,
    ) -> Result<()> {
        let len = range.end - range.start;
        let Some(to) = self.place_unchecked(range.start, len) else {
            return Ok(());
        };
        // SAFETY: the caller's promise.
        unsafe { run(stream, &[self], Transfer::Fill { to, len, value }) }
    }

    /// Copies `data` to `offset`. It may wait for the stream. For a copy that does not, write to a
    /// [pinned](crate::Space::Pinned) buffer and [`copy_from`](Self::copy_from) that.
    pub fn write(&mut self, stream: &Stream, offset: u64, data: &[u8]) -> Result<()> {
        let Some(to) = self.place(offset, data.len() as u64)? else {
            return Ok(());
        };
        // SAFETY: the range is in bounds, and written through a mutable borrow.
        unsafe { run(stream, &[self], Transfer::Upload { to, data }) }
    }

    /// Copies from `offset` into `data`, and waits for it.
    pub fn read(&self, stream: &Stream, offset: u64, data: &mut [u8]) -> Result<()> {
        self.place(offset, data.len() as u64)?;
        // SAFETY: the range is in bounds.
        unsafe { self.read_unchecked(stream, offset, data) }
    }

    /// # Safety
    /// The range has memory of this buffer behind it.
    #[doc(hidden)]
    pub unsafe fn read_unchecked(
        &self,
        stream: &Stream,
        offset: u64,
        data: &mut [u8],
    ) -> Result<()> {
        let Some(from) = self.place_unchecked(offset, data.len() as u64) else {
            return Ok(());
        };
        // SAFETY: the caller's promise, and the range is only read.
        unsafe { run(stream, &[self], Transfer::Download { from, data }) }
    }

    /// Queues a copy of `len` bytes of `source`, from `source_offset` to `offset`. Either buffer may
    /// be dropped at once. The stream is of this buffer's device; a source on another device is
    /// copied through the host, which waits.
    pub fn copy_from(
        &mut self,
        stream: &Stream,
        offset: u64,
        source: &Buffer,
        source_offset: u64,
        len: u64,
    ) -> Result<()> {
        let (Some(to), Some(from)) = (self.place(offset, len)?, source.place(source_offset, len)?)
        else {
            return Ok(());
        };
        let Some(other) = source
            .device()
            .filter(|&other| Some(other) != self.device())
        else {
            // SAFETY: both ranges are in bounds, and distinct buffers do not overlap.
            return unsafe { run(stream, &[self, source], Transfer::Copy { to, from, len }) };
        };
        const CHUNK: u64 = 8 << 20;
        let (source_stream, mut bounce) =
            (other.default_stream()?, vec![0; len.min(CHUNK) as usize]);
        for done in (0..len).step_by(CHUNK as usize) {
            let chunk = &mut bounce[..(len - done).min(CHUNK) as usize];
            source.read(&source_stream, source_offset + done, chunk)?;
            self.write(stream, offset + done, chunk)?;
        }
        Ok(())
    }

    /// Queues a copy of `len` bytes from `source_offset` to `offset`. The ranges must not overlap.
    pub fn copy_within(
        &mut self,
        stream: &Stream,
        offset: u64,
        source_offset: u64,
        len: u64,
    ) -> Result<()> {
        let (Some(to), Some(from)) = (self.place(offset, len)?, self.place(source_offset, len)?)
        else {
            return Ok(());
        };
        if offset.abs_diff(source_offset) < len {
            return Err(Error::invalid(format!(
                "the {len} bytes at {source_offset} overlap those at {offset}; copy through another buffer"
            )));
        }
        // SAFETY: the ranges are in bounds and apart, and written through a mutable borrow.
        unsafe { run(stream, &[self], Transfer::Copy { to, from, len }) }
    }

    fn stay_awake(&self) -> Result<Option<AwakeGuard<'_>>> {
        (self.account()).map_or(Ok(None), |account| account.ledger.stay_awake())
    }

    /// Whether it lies in a budget that can sleep.
    #[doc(hidden)]
    pub fn can_sleep(&self) -> bool {
        (self.account()).is_some_and(|account| account.ledger.can_sleep())
    }

    /// Where a range starts in the driver's memory, or `None` if it has no bytes.
    #[doc(hidden)]
    pub fn place(&self, offset: u64, len: u64) -> Result<Option<Place<'_>>> {
        if offset.checked_add(len).is_none_or(|end| end > self.size()) {
            return Err(Error::invalid(format!(
                "{len} bytes at offset {offset} do not lie in a buffer of {} bytes",
                self.size()
            )));
        }
        Ok(self.place_unchecked(offset, len))
    }

    fn place_unchecked(&self, offset: u64, len: u64) -> Option<Place<'_>> {
        let region = self.region().filter(|_| len != 0)?;
        Some((region.native(), self.offset() + offset))
    }
}

/// # Safety
/// The transfer stays within `buffers`, and the caller has those that it writes to itself.
unsafe fn run(stream: &Stream, buffers: &[&Buffer], transfer: Transfer<'_>) -> Result<()> {
    for buffer in buffers {
        buffer.use_on(stream)?;
    }
    // Once the work is queued, going to sleep waits for it.
    let guards = buffers
        .iter()
        .filter_map(|buffer| buffer.stay_awake().transpose());
    let _guards = guards.collect::<Result<Vec<_>>>()?;
    stream.enqueue(|native| {
        (buffers.iter()).try_for_each(|buffer| buffer.order_after_others(stream, native))?;
        // SAFETY: the stream is of the buffers' device and ordered after their earlier work. It is
        // declared, so later work and the reuse of their memory wait for it.
        unsafe {
            stream
                .device()
                .0
                .connection
                .calls
                .transfer(native, transfer)
        }
    })
}
