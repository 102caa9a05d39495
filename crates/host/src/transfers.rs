//! Fills and copies, done on the calling thread.

use crate::{Host, HostMemory};
use std::ptr::copy_nonoverlapping;
use stowage_core::{Result, Transfers};

// SAFETY: each call touches exactly the range named.
unsafe impl Transfers<Host> for Host {
    unsafe fn fill(&self, _: &(), to: (&HostMemory, u64), len: u64, value: u8) -> Result<()> {
        // SAFETY: the caller's promise of bounds and no race.
        unsafe { to.0.at(to.1).write_bytes(value, len as usize) };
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
