//! Virtual memory on Linux.
//!
//! A reservation is one inaccessible mapping, which counts against no commit limit and is not made
//! resident by `mlockall`. Mapping a piece makes its range accessible, and its pages arrive at the
//! first touch. A range whose piece is released is mapped afresh, so that it merges with its
//! neighbours again: a process has only some 65,000 mappings.
//!
//! The host has no handles. A piece is its present address, and mapping it elsewhere moves its pages.

use crate::memory::{HUGE_PAGE, refusal};
use crate::{Host, HostMemory};
use std::ffi::{c_int, c_void};
use std::io;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use stowage_core::{Error, ErrorKind, Piece, Result, VirtualMemory};

/// Where a piece's pages are, or null if it has none.
type Home = AtomicPtr<u8>;

/// Maps inaccessible addresses, where `placement` says.
///
/// # Safety
/// With `MAP_FIXED`, the range is the caller's and its contents may go.
unsafe fn blank(start: *mut u8, len: usize, placement: c_int) -> io::Result<*mut c_void> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | placement;
    // SAFETY: the caller's promise.
    let mapped = unsafe { libc::mmap(start.cast(), len, libc::PROT_NONE, flags, -1, 0) };
    if mapped == libc::MAP_FAILED {
        return Err(io::Error::last_os_error());
    }
    // The kernel uses a huge page only where all of it is accessible, so none is resident uncounted.
    // SAFETY: advice changes no contents. If it is refused, small pages serve.
    unsafe { libc::madvise(mapped, len, libc::MADV_HUGEPAGE) };
    Ok(mapped)
}

// SAFETY: a reservation is private memory throughout, and each call changes only the ranges named.
unsafe impl VirtualMemory<Host> for Host {
    fn reserve(&self, size: u64) -> Result<HostMemory> {
        let len = usize::try_from(size.saturating_add(HUGE_PAGE)).unwrap_or(usize::MAX);
        // SAFETY: the kernel picks the place, and the mapping is then this call's alone.
        let reserved = unsafe {
            blank(null_mut(), len, 0).map(|start| HostMemory::reservation(start.cast(), len))
        };
        // Too long a range is not always ENOMEM (valgrind says EINVAL), and a shorter one may do.
        reserved.map_err(|error| Error::new(ErrorKind::OutOfMemory, error.to_string()))
    }

    fn create(&self, size: u64) -> Result<Piece> {
        Ok(Piece::new(size, Home::default()))
    }

    unsafe fn map(
        &self,
        pieces: &[&Piece],
        (reservation, start): (&HostMemory, u64),
    ) -> Result<()> {
        let home =
            |piece: &Piece| (piece.handle::<Home>()).map_or(null_mut(), |at| at.load(Relaxed));
        // Adjacent pieces may be separate mappings, and an older `mremap` moves only one.
        let go_together = |a: &&Piece, b: &&Piece| match home(a).is_null() {
            true => home(b).is_null(),
            false => {
                self.linux_release >= [6, 17] && home(a).wrapping_add(a.size() as usize) == home(b)
            }
        };
        let mut offset = start;
        for run in pieces.chunk_by(go_together) {
            let size = run.iter().map(|piece| piece.size()).sum();
            // SAFETY: the caller's promise, and the earlier runs have been mapped just now.
            unsafe {
                bring_pages(home(run[0]), reservation, offset, size).inspect_err(|_| {
                    _ = blank(
                        reservation.at(start),
                        (offset - start) as usize,
                        libc::MAP_FIXED,
                    );
                })?;
            }
            offset += size;
        }
        offset = start;
        for piece in pieces {
            piece
                .handle::<Home>()?
                .store(reservation.at(offset), Relaxed);
            offset += piece.size();
        }
        Ok(())
    }

    unsafe fn unmap(&self, piece: &Piece, (reservation, offset): (&HostMemory, u64)) -> Result<()> {
        let (home, start, size) = (
            piece.handle::<Home>()?,
            reservation.at(offset),
            piece.size(),
        );
        // A piece that has moved has left no pages. Making the range inaccessible would double the cost.
        if (home.compare_exchange(start, null_mut(), Relaxed, Relaxed)).is_err() {
            return Ok(());
        }
        // SAFETY: the range is ours and idle, so its contents may go. The first call fails, changing
        // nothing, when the process has no mapping to spare; the second needs none.
        unsafe {
            match blank(start, size as usize, libc::MAP_FIXED) {
                Err(error) if !drop_pages(start, size) => Err(refusal("release", size, &error)),
                _ => Ok(()),
            }
        }
    }

    unsafe fn destroy(&self, _: Piece) -> Result<()> {
        Ok(())
    }
}

/// # Safety
/// The range is the caller's, and its contents may go.
unsafe fn drop_pages(start: *mut u8, size: u64) -> bool {
    // SAFETY: the caller's promise.
    unsafe { libc::madvise(start.cast(), size as usize, libc::MADV_DONTNEED) == 0 }
}

/// Makes a range accessible, with the pages from `source` unless that is null.
///
/// # Safety
/// Both ranges are ours, idle and apart.
unsafe fn bring_pages(source: *mut u8, to: &HostMemory, offset: u64, size: u64) -> Result<()> {
    to.check_is_ours(offset, size)?;
    let (target, len) = (to.at(offset), size as usize);
    // DONTUNMAP leaves no hole for another thread's `mmap` to take.
    let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED | libc::MREMAP_DONTUNMAP;
    // SAFETY: the caller's promise. The repair replaces nothing.
    unsafe {
        if !source.is_null() {
            if libc::mremap(source.cast(), len, len, flags, target) != libc::MAP_FAILED {
                return Ok(());
            }
            // Kernels before 5.7 refuse the flag at once. Any other failure may have come after the
            // target was unmapped, and whatever is there now may then be another thread's.
            let is_untouched = io::Error::last_os_error().raw_os_error() == Some(libc::EINVAL);
            if !is_untouched && blank(target, len, libc::MAP_FIXED_NOREPLACE).is_err() {
                to.doubt(offset, size);
                return to.check_is_ours(offset, size);
            }
            // Fresh pages cost more, but hold no more.
            drop_pages(source, size);
        }
        match libc::mprotect(target.cast(), len, libc::PROT_READ | libc::PROT_WRITE) {
            0 => Ok(()),
            _ => Err(refusal("map", size, &io::Error::last_os_error())),
        }
    }
}
