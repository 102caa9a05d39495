//! A buffer's bytes on the host.

use super::handle::Buffer;
use crate::driver::{Error, ErrorKind, Result};
use crate::pages::Awake;
use std::ptr::NonNull;

impl Buffer {
    /// The bytes of a buffer that is mapped on the host, once its streams are idle.
    pub fn as_mut_slice(&mut self) -> Result<&mut [u8]> {
        // SAFETY: the bytes are mapped, initialised and idle, and the borrow keeps new work away.
        Ok(unsafe { self.idle_bytes(None)?.as_mut() })
    }

    /// As [`as_mut_slice`](Self::as_mut_slice), for reading. Any number of threads may hold one.
    pub fn as_slice(&self) -> Result<&[u8]> {
        // SAFETY: the bytes are mapped and initialised, and writing them takes a mutable borrow.
        Ok(unsafe { self.idle_bytes(None)?.as_ref() })
    }

    /// As [`as_mut_slice`](Self::as_mut_slice), for memory of a budget that can sleep.
    pub fn as_mut_slice_while<'a>(&'a mut self, awake: &'a Awake<'_>) -> Result<&'a mut [u8]> {
        // SAFETY: as there, and the memory stays mapped while `awake` is borrowed.
        Ok(unsafe { self.idle_bytes(Some(awake))?.as_mut() })
    }

    /// As [`as_slice`](Self::as_slice), for memory of a budget that can sleep.
    ///
    /// ```compile_fail,E0505
    /// # use stowage_core as stowage;
    /// fn doze(buffer: &stowage::Buffer, awake: stowage::Awake<'_>) -> u8 {
    ///     let bytes = buffer.as_slice_while(&awake).unwrap();
    ///     drop(awake);
    ///     bytes[0]
    /// }
    /// ```
    pub fn as_slice_while<'a>(&'a self, awake: &'a Awake<'_>) -> Result<&'a [u8]> {
        // SAFETY: as there, and the memory stays mapped while `awake` is borrowed.
        Ok(unsafe { self.idle_bytes(Some(awake))?.as_ref() })
    }

    fn idle_bytes(&self, awake: Option<&Awake<'_>>) -> Result<NonNull<[u8]>> {
        let Some(account) = self.account() else {
            return Ok(NonNull::slice_from_raw_parts(NonNull::dangling(), 0));
        };
        let Some(start) = self.host_address() else {
            let message = format!(
                "this memory of {} is not mapped on the host; use `read` and `write`, or the pinned space",
                account.device.info()
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        };
        if account.ledger.can_sleep() && !awake.is_some_and(|awake| awake.covers(&account.ledger)) {
            return Err(Error::invalid(
                "this memory can sleep; use `as_slice_while` or `as_mut_slice_while`, with its budget's `stay_awake`",
            ));
        }
        let timelines = &account.device.0.timelines;
        (self.earlier_work().into_iter()).try_for_each(|mark| timelines.finish(mark))?;
        Ok(NonNull::slice_from_raw_parts(start, self.size() as usize))
    }
}
