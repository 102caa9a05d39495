//! Fills and copies, done on the calling thread.

use crate::{Host, HostMemory};
use std::ptr::copy_nonoverlapping;
use stowage_core::{Result, Transfers};

/// The smallest page of any system.
static ZEROS: [u8; 4096] = [0; 4096];

/// Only reads a page that is zero already. On Linux an untouched one then still takes no memory.
fn clear(bytes: &mut [u8]) {
    let is_dirty = |page: &[u8]| *page != ZEROS[..page.len()];
    let head = bytes.as_ptr().addr().wrapping_neg() % ZEROS.len();
    let (head, mut rest) = bytes.split_at_mut(head.min(bytes.len()));
    if is_dirty(head) {
        head.fill(0);
    }
    while !rest.is_empty() {
        // One long fill is the fastest. The page that ends the run is known to be clean.
        let dirty = rest.chunks(ZEROS.len()).take_while(|page| is_dirty(page));
        let (len, all) = (dirty.map(<[u8]>::len).sum(), rest.len());
        rest[..len].fill(0);
        rest = &mut rest[all.min(len + ZEROS.len())..];
    }
}

// SAFETY: each call touches exactly the range named.
unsafe impl Transfers<Host> for Host {
    unsafe fn fill(&self, _: &(), to: (&HostMemory, u64), len: u64, value: u8) -> Result<()> {
        // SAFETY: the caller's promise of bounds and no race. A mapping has no uninitialised byte.
        let bytes = unsafe { std::slice::from_raw_parts_mut(to.0.at(to.1), len as usize) };
        match value == 0 && bytes.len() >= ZEROS.len() {
            true => clear(bytes),
            false => bytes.fill(value),
        }
        Ok(())
    }

    unsafe fn upload(&self, _: &(), to: (&HostMemory, u64), data: &[u8]) -> Result<()> {
        // SAFETY: as above, and a slice of the target would be a race.
        unsafe { copy_nonoverlapping(data.as_ptr(), to.0.at(to.1), data.len()) };
        Ok(())
    }

    unsafe fn download(&self, _: &(), from: (&HostMemory, u64), data: &mut [u8]) -> Result<()> {
        // SAFETY: as above.
        unsafe { copy_nonoverlapping(from.0.at(from.1), data.as_mut_ptr(), data.len()) };
        Ok(())
    }

    unsafe fn copy(
        &self,
        _: &(),
        to: (&HostMemory, u64),
        from: (&HostMemory, u64),
        len: u64,
    ) -> Result<()> {
        // SAFETY: the caller's promise of bounds, no race and no overlap.
        unsafe { copy_nonoverlapping(from.0.at(from.1), to.0.at(to.1), len as usize) };
        Ok(())
    }
}
