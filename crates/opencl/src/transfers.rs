//! Fills and copies. Each goes through a sub-buffer, since a command on a whole region is undefined
//! while another queue writes to any part of it.

use crate::handle::Handle;
use crate::{OpenCl, OpenClMemory, OpenClStream};
use opencl3::command_queue::*;
use opencl3::types::CL_NON_BLOCKING;
use std::ptr::null;
use stowage_core::{Result, Transfers};

type Place<'a> = (&'a OpenClMemory, u64);

impl OpenCl {
    /// The smallest sub-buffer around a range, and where the range starts in it. Buffers have the
    /// device's alignment, so it never reaches into a neighbour.
    fn window(&self, (memory, offset): Place<'_>, len: u64) -> Result<(Handle, usize)> {
        let lead = offset % self.info.alignment;
        Ok((memory.part(offset - lead, lead + len)?, lead as usize))
    }
}

// SAFETY: each command names exactly the range given. The driver keeps a released sub-buffer until
// its commands have finished.
unsafe impl Transfers<OpenCl> for OpenCl {
    unsafe fn fill(&self, stream: &OpenClStream, to: Place<'_>, len: u64, value: u8) -> Result<()> {
        let (to, start) = self.window(to, len)?;
        // Drivers write one pattern at a time, so the widest that fits is the fastest.
        let pattern = [value; 16];
        let width = 1 << (start | len as usize | pattern.len()).trailing_zeros();
        // SAFETY: the caller's promise of bounds and no race. The driver copies the pattern.
        unsafe {
            stream.enqueue("clEnqueueFillBuffer", |queue| {
                let (pattern, len) = (pattern.as_ptr().cast(), len as usize);
                enqueue_fill_buffer(queue, to.raw(), pattern, width, start, len, 0, null())
            })?;
        }
        Ok(())
    }

    unsafe fn upload(&self, stream: &OpenClStream, to: Place<'_>, data: &[u8]) -> Result<()> {
        let (to, start) = self.window(to, data.len() as u64)?;
        let (to, len, data) = (to.raw(), data.len(), data.as_ptr().cast());
        // SAFETY: the caller's promise, and `run` returns only when the command has ended.
        unsafe {
            stream.run("clEnqueueWriteBuffer", |queue| {
                enqueue_write_buffer(queue, to, CL_NON_BLOCKING, start, len, data, 0, null())
            })
        }
    }

    unsafe fn download(
        &self,
        stream: &OpenClStream,
        from: Place<'_>,
        data: &mut [u8],
    ) -> Result<()> {
        let (from, start) = self.window(from, data.len() as u64)?;
        let (from, len, data) = (from.raw(), data.len(), data.as_mut_ptr().cast());
        // SAFETY: as above.
        unsafe {
            stream.run("clEnqueueReadBuffer", |queue| {
                enqueue_read_buffer(queue, from, CL_NON_BLOCKING, start, len, data, 0, null())
            })
        }
    }

    unsafe fn copy(
        &self,
        stream: &OpenClStream,
        to: Place<'_>,
        from: Place<'_>,
        len: u64,
    ) -> Result<()> {
        let enqueue = |to: &Handle, to_start, from: &Handle, from_start| {
            let (to, from, len) = (to.raw(), from.raw(), len as usize);
            // SAFETY: the caller's promise of bounds, no race and no overlap.
            unsafe {
                stream.enqueue("clEnqueueCopyBuffer", |queue| {
                    enqueue_copy_buffer(queue, from, to, from_start, to_start, len, 0, null())
                })
            }
            .map(drop)
        };
        let (low, high) = (to.1.min(from.1), to.1.max(from.1));
        if std::ptr::eq(to.0, from.0) && high - high % self.info.alignment < low + len {
            // Two windows would overlap, which is undefined.
            let (both, lead) = self.window((to.0, low), high + len - low)?;
            let start = |offset: u64| lead + (offset - low) as usize;
            return enqueue(&both, start(to.1), &both, start(from.1));
        }
        let ((to, to_start), (from, from_start)) = (self.window(to, len)?, self.window(from, len)?);
        enqueue(&to, to_start, &from, from_start)
    }
}
