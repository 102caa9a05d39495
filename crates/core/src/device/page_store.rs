//! A device's idle pieces of physical memory, which serve whoever maps pages next.
//!
//! A piece so passes between pools and growable buffers for an unmap and a map. Idle pieces count
//! against the device's limit alone. They are destroyed before any new memory is taken from the
//! driver, so they never raise the peak.

use super::connection::Connection;
use super::gate::Gate;
use super::ledger::Ledger;
use crate::driver::{Piece, Result};
use crate::sync::Lock;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

#[doc(hidden)]
pub struct PageStore {
    /// By size. No list is empty.
    idle: Lock<BTreeMap<u64, Vec<Piece>>>,
    /// Memory has run short since the store was last emptied, so what pools unmap is wanted here.
    is_short: AtomicBool,
    /// The size of a growable buffer's pages, once there has been one.
    growable_page: AtomicU64,
    device_ledger: Arc<Ledger>,
    connection: Arc<Connection>,
}

impl PageStore {
    pub fn new(connection: &Arc<Connection>, device_ledger: &Arc<Ledger>) -> Self {
        Self {
            idle: Lock::default(),
            is_short: AtomicBool::new(false),
            growable_page: AtomicU64::new(u64::MAX),
            device_ledger: device_ledger.clone(),
            connection: connection.clone(),
        }
    }

    pub fn note_shortage(&self) {
        self.is_short.store(true, Relaxed);
    }

    pub fn note_growable(&self, page_size: u64) {
        self.growable_page.store(page_size, Relaxed);
    }

    /// A piece cannot be split. So while memory is short, new ones are such as anybody can use.
    pub fn largest_new_piece(&self) -> u64 {
        match self.is_short() && self.can_keep_pieces() {
            true => self.growable_page.load(Relaxed),
            false => u64::MAX,
        }
    }

    /// The host has no handles: its pages go with their last mapping, and leave nothing to store.
    pub fn can_keep_pieces(&self) -> bool {
        (self.connection.info.paging).is_some_and(|paging| paging.aliasing)
    }

    pub fn is_short(&self) -> bool {
        self.is_short.load(Relaxed)
    }

    /// # Safety
    /// The piece is this device's, is mapped nowhere, and is charged to the device's ledger alone.
    pub unsafe fn put(&self, piece: Piece) {
        let mut idle = self.idle.lock();
        self.device_ledger.stored.fetch_add(piece.size(), Relaxed);
        idle.entry(piece.size()).or_default().push(piece);
        self.connection.note_progress();
    }

    /// Takes idle pieces of at most `bytes` in all, largest first.
    pub fn take(&self, mut bytes: u64) -> Vec<Piece> {
        let next = || self.pop(bytes).inspect(|piece| bytes -= piece.size());
        std::iter::from_fn(next).collect()
    }

    fn pop(&self, most: u64) -> Option<Piece> {
        if self.device_ledger.stored() == 0 {
            return None;
        }
        let mut idle = self.idle.lock();
        let (&size, pieces) = idle.range_mut(..=most).next_back()?;
        let piece = pieces.pop();
        if pieces.is_empty() {
            idle.remove(&size);
        }
        self.device_ledger.stored.fetch_sub(size, Relaxed);
        piece
    }

    /// Destroys idle pieces of at least `bytes` in all, unless a capture has closed the `gate`.
    pub fn release(&self, mut bytes: u64, gate: &Gate) -> Result<()> {
        let mut result = Ok(());
        while bytes != 0
            && self.device_ledger.stored() != 0
            && let Some(_release_guard) = gate.enter()
            && let Some(piece) = self.pop(u64::MAX)
        {
            bytes = bytes.saturating_sub(piece.size());
            // SAFETY: the promise of `put`.
            result = result.and(unsafe { destroy(piece, &self.connection, &self.device_ledger) });
        }
        result
    }

    pub fn release_all(&self, gate: &Gate) -> Result<()> {
        self.is_short.store(false, Relaxed);
        self.release(u64::MAX, gate)
    }
}

/// Gives a piece back to the driver, and takes it off the ledger that it is charged to.
///
/// # Safety
/// The piece is this device's, and is mapped nowhere.
pub(crate) unsafe fn destroy(piece: Piece, connection: &Connection, ledger: &Ledger) -> Result<()> {
    let size = piece.size();
    let destroyed = match connection.is_cut_off() {
        true => {
            std::mem::forget(piece);
            Ok(())
        }
        // SAFETY: the caller's promise.
        false => connection.memory_call(|calls| unsafe { calls.destroy_piece(piece) }),
    };
    ledger.give(size, 1);
    connection.note_progress();
    tracing::debug!(device = %connection.info, size, "released pages");
    destroyed
}
