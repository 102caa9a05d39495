//! Virtual memory on Linux.
//!
//! A reservation is one readable and writable mapping with no swap reserved, so mapping a piece is
//! only bookkeeping: its pages arrive at the first touch. A piece smaller than a huge page must
//! not make a whole one resident. Advice and moves both split the mapping, of which a process has
//! only some 65,000, so they are applied to whole huge pages alone.

use crate::memory::{HUGE_PAGE, refusal};
use crate::{Host, HostMemory};
use std::io;
use stowage_core::{Error, ErrorKind, Result, VirtualMemory};

// SAFETY: a reservation is private memory throughout, and each call changes only the range named.
unsafe impl VirtualMemory<Host> for Host {
    fn reserve(&self, size: u64) -> Result<HostMemory> {
        let mut options = memmap2::MmapOptions::new();
        options.no_reserve_swap();
        // Too long a range is not always ENOMEM (valgrind says EINVAL), and a shorter one may do.
        HostMemory::map(size, options)
            .map_err(|error| Error::new(ErrorKind::OutOfMemory, error.to_string()))
    }

    unsafe fn map(&self, reservation: &HostMemory, offset: u64, size: u64) -> Result<()> {
        let advice = if (offset | size).is_multiple_of(HUGE_PAGE) {
            libc::MADV_HUGEPAGE
        } else {
            libc::MADV_NOHUGEPAGE
        };
        let start = offset / HUGE_PAGE * HUGE_PAGE;
        let len = (offset + size).next_multiple_of(HUGE_PAGE) - start;
        // SAFETY: a reservation is whole huge pages, and advice changes no contents.
        let advised = unsafe { libc::madvise(reservation.at(start).cast(), len as usize, advice) };
        let error = io::Error::last_os_error();
        // That error is a hole, left by a failed move. After any other, the pages serve as they are.
        match advised != 0 && error.raw_os_error() == Some(libc::ENOMEM) {
            true => Err(refusal("map", size, &error)),
            false => Ok(()),
        }
    }

    unsafe fn unmap(&self, reservation: &HostMemory, offset: u64, size: u64) -> Result<()> {
        // SAFETY: the range is ours and idle, so its contents may go.
        match unsafe {
            libc::madvise(
                reservation.at(offset).cast(),
                size as usize,
                libc::MADV_DONTNEED,
            )
        } {
            0 => Ok(()),
            _ => Err(refusal("release", size, &io::Error::last_os_error())),
        }
    }

    unsafe fn remap(&self, reservation: &HostMemory, from: u64, to: u64, size: u64) -> Result<()> {
        // DONTUNMAP leaves no hole for another thread's `mmap` to take.
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED | libc::MREMAP_DONTUNMAP;
        let (source, target, len) = (reservation.at(from), reservation.at(to), size as usize);
        let is_huge = (from | to | size).is_multiple_of(HUGE_PAGE);
        // SAFETY: both ranges are ours, idle and apart.
        let move_pages = || unsafe { libc::mremap(source.cast(), len, len, flags, target) };
        if is_huge && move_pages() != libc::MAP_FAILED {
            return Ok(());
        }
        if is_huge {
            let flags = libc::MAP_PRIVATE
                | libc::MAP_ANONYMOUS
                | libc::MAP_NORESERVE
                | libc::MAP_FIXED_NOREPLACE;
            // SAFETY: a failed move may have unmapped its target. This mends that and replaces nothing.
            unsafe {
                libc::mmap(
                    target.cast(),
                    len,
                    libc::PROT_READ | libc::PROT_WRITE,
                    flags,
                    -1,
                    0,
                )
            };
        }
        // Also for kernels before 5.7, which lack DONTUNMAP. Fresh pages cost more, but hold no more.
        // SAFETY: the caller's promise.
        unsafe {
            self.map(reservation, to, size)
                .and_then(|()| self.unmap(reservation, from, size))
        }
    }
}
