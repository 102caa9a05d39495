//! Virtual memory on Linux.
//!
//! A reservation is one readable and writable mapping with no swap reserved, so mapping a piece is
//! only bookkeeping: its pages arrive at the first touch.

use crate::memory::refusal;
use crate::{Host, HostMemory};
use std::io;
use stowage_core::{Result, VirtualMemory};

// SAFETY: a reservation is private memory throughout, and each call changes only the range named.
unsafe impl VirtualMemory<Host> for Host {
    fn reserve(&self, size: u64) -> Result<HostMemory> {
        let mut options = memmap2::MmapOptions::new();
        options.no_reserve_swap();
        let reservation = HostMemory::map(size, options)?;
        // A piece smaller than a huge page must not make a whole one resident: `map` opts in.
        // SAFETY: the range is the reservation's, and the advice changes no contents.
        unsafe {
            libc::madvise(
                reservation.at(0).cast(),
                size as usize,
                libc::MADV_NOHUGEPAGE,
            )
        };
        Ok(reservation)
    }

    unsafe fn map(&self, reservation: &HostMemory, offset: u64, size: u64) -> Result<()> {
        if (offset | size).is_multiple_of(crate::memory::HUGE_PAGE) {
            // SAFETY: as in `reserve`. If it is refused, small pages serve.
            unsafe {
                libc::madvise(
                    reservation.at(offset).cast(),
                    size as usize,
                    libc::MADV_HUGEPAGE,
                )
            };
        }
        Ok(())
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
        // SAFETY: both ranges are ours, idle and apart.
        if unsafe { libc::mremap(source.cast(), len, len, flags, target) } != libc::MAP_FAILED {
            return Ok(());
        }
        // Kernels before 5.7 have no DONTUNMAP. Fresh pages cost more, but hold no more.
        // SAFETY: the caller's promise.
        unsafe {
            self.unmap(reservation, from, size)
                .and_then(|()| self.map(reservation, to, size))
        }
    }
}
