//! The pieces that are mapped in a range of addresses.

use crate::context::Context;
use crate::driver::PageCalls;
use crate::error::{call, invalid, log};
use crate::leftovers::Release;
use cudarc::driver::sys::CUdeviceptr;
use parking_lot::{Mutex, RwLock};
use std::collections::HashMap;
use std::sync::{Arc, Weak};
use stowage_core::Result;

/// Which devices may use a device's mapped memory.
#[derive(Debug, Default)]
pub(crate) struct Access {
    /// Their ordinals, besides its own. Every call that maps or unmaps holds this for reading.
    pub peers: RwLock<Vec<u32>>,
    pub reservations: Mutex<Vec<Weak<Reservation>>>,
}

#[derive(Debug)]
pub(crate) struct Reservation {
    pub size: usize,
    /// By address. It is never locked across a driver call.
    pub pieces: Mutex<HashMap<CUdeviceptr, Piece>>,
}

#[derive(Debug)]
pub(crate) struct Piece {
    pub size: usize,
    /// Shared by the mappings of one handle. It is `None` once that is released, when only this
    /// mapping keeps the memory.
    pub handle: Option<Arc<u64>>,
}

impl Reservation {
    /// The address and size of each piece.
    pub fn mapped_ranges(&self) -> Vec<(CUdeviceptr, usize)> {
        let pieces = self.pieces.lock();
        pieces.iter().map(|(&at, piece)| (at, piece.size)).collect()
    }

    /// Takes a piece out of the table, for a call on it.
    pub fn take(&self, address: CUdeviceptr, size: u64) -> Result<Piece> {
        let mut pieces = self.pieces.lock();
        let is_whole = pieces
            .get(&address)
            .is_some_and(|piece| piece.size as u64 == size);
        (is_whole.then(|| pieces.remove(&address)).flatten())
            .ok_or_else(|| invalid(format!("no piece of {size} bytes is at {address:#x}")))
    }

    /// Unmaps a piece that has been taken out, and releases its handle if this was its last mapping.
    /// That comes first, so that after either failure the piece is back in the table and usable.
    ///
    /// # Safety
    /// The context is current, the piece is at `address`, and no work will touch it there any more.
    pub unsafe fn remove(
        &self,
        context: &Context,
        calls: &PageCalls,
        address: CUdeviceptr,
        mut piece: Piece,
    ) -> Result<()> {
        // SAFETY: the handle is alive, and is forgotten once released.
        let release = |handle: u64| unsafe { call!(calls, cuMemRelease(handle)) };
        let last = piece.handle.as_mut().and_then(Arc::get_mut).copied();
        let removed = (last.map_or(Ok(()), release)).and_then(|()| {
            piece.handle.take_if(|_| last.is_some());
            // SAFETY: the caller's promise, and the range is one whole mapping.
            unsafe { call!(calls, cuMemUnmap(address, piece.size)) }
        });
        match removed {
            Ok(()) => {
                // Its other mapping may have gone meanwhile.
                let handle = piece.handle.and_then(Arc::into_inner).map(Release::Handle);
                // SAFETY: the caller's promise, and nothing else has the handle.
                log(unsafe { context.release(handle) });
            }
            Err(_) => _ = self.pieces.lock().insert(address, piece),
        }
        removed
    }

    /// Takes every piece out, and lists the calls that give the whole range at `start` back.
    pub fn take_all(&self, start: CUdeviceptr) -> Vec<Release> {
        let mut releases = Vec::new();
        for (address, piece) in std::mem::take(&mut *self.pieces.lock()) {
            releases.push(Release::Mapping(address, piece.size));
            releases.extend(piece.handle.and_then(Arc::into_inner).map(Release::Handle));
        }
        releases.push(Release::Addresses(start, self.size));
        releases
    }
}
