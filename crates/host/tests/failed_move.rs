//! A move of pages that fails after the kernel has unmapped its target.
#![cfg(target_os = "linux")]

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use stowage_core::{Executor, VirtualMemory};
use stowage_host::Host;

const PIECE: u64 = 2 << 20;
static MOVES: AtomicU32 = AtomicU32::new(0);
/// Whether another thread's `mmap` takes the hole at once.
static IS_HOLE_TAKEN: AtomicBool = AtomicBool::new(false);

/// Takes the place of the C library's in this program.
#[unsafe(no_mangle)]
unsafe extern "C" fn mremap(
    _: *mut c_void,
    _: usize,
    len: usize,
    _: c_int,
    to: *mut c_void,
) -> *mut c_void {
    MOVES.fetch_add(1, Relaxed);
    // SAFETY: the caller has given up what the target holds.
    unsafe {
        libc::munmap(to, len);
        if IS_HOLE_TAKEN.load(Relaxed) {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
            libc::mmap(to, len, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
            to.cast::<u8>().write(9);
        }
        *libc::__errno_location() = libc::ENOMEM;
    }
    libc::MAP_FAILED
}

#[test]
fn a_failed_move_is_mended_or_else_its_target_is_never_touched_again() {
    let host = Host::new(0);
    let reservation = host.reserve(4 * PIECE).unwrap();
    let (source, len) = (reservation.start().as_ptr(), PIECE as usize);
    // SAFETY: the ranges lie in the reservation, and each is touched only while it is mapped.
    unsafe {
        let [piece, other] = [PIECE; 2].map(|size| host.create(size).unwrap());
        host.map(&[&piece], (&reservation, 0)).unwrap();
        source.write_bytes(1, len);
        host.map(&[&piece], (&reservation, 2 * PIECE)).unwrap();
        host.unmap(&piece, (&reservation, 0)).unwrap();
        assert_eq!(MOVES.load(Relaxed), 1);
        let target = source.add(2 * len);
        target.write_bytes(2, len);
        assert_eq!(target.add(len - 1).read_volatile(), 2);

        let mut resident = vec![0; len / libc::sysconf(libc::_SC_PAGESIZE) as usize];
        assert_eq!(libc::mincore(source.cast(), len, resident.as_mut_ptr()), 0);
        assert!(resident.iter().all(|page| page & 1 == 0));

        IS_HOLE_TAKEN.store(true, Relaxed);
        assert!(host.map(&[&piece], (&reservation, PIECE)).is_err());
        assert!(host.map(&[&other], (&reservation, PIECE)).is_err());
        assert_eq!(target.read_volatile(), 2);
        host.unmap(&piece, (&reservation, 2 * PIECE)).unwrap();
        host.free(reservation).unwrap();
        assert_eq!(source.add(len).read_volatile(), 9);
    }
}
