//! Keeps memory from going back to the driver for a while.
//!
//! A device's gate is closed during a graph capture, where a release may wait for the whole device
//! and so void the capture. A supply's is closed while a captured graph may run on its memory.

use super::region::Holding;
use crate::Result;
use crate::sync::Mutex;
use parking_lot::RwLock;

#[derive(Default)]
pub(crate) struct Gate {
    /// Held for reading across each release, so that the gate closes only when none is in flight.
    closings: RwLock<usize>,
    /// Dropped while it was closed, and still charged.
    parked: Mutex<Vec<Holding>>,
}

impl Gate {
    pub fn is_open(&self) -> bool {
        *self.closings.read_recursive() == 0
    }

    /// Runs a call that gives memory back, if the gate is open.
    pub(super) fn pass<T>(&self, release: impl FnOnce() -> T) -> Option<T> {
        let closings = self.closings.read_recursive();
        (*closings == 0).then(release)
    }

    /// Passes a holding on, or keeps it until the gate opens.
    pub(super) fn pass_or_park(
        &self,
        holding: Holding,
        next: impl FnOnce(Holding) -> Result<()>,
    ) -> Result<()> {
        let closings = self.closings.read_recursive();
        if *closings == 0 {
            return next(holding);
        }
        self.parked.lock().push(holding);
        Ok(())
    }

    pub fn close(&self) {
        *self.closings.write() += 1;
    }

    /// Undoes one [`close`](Self::close).
    pub fn open(&self) {
        *self.closings.write() -= 1;
        let parked = std::mem::take(&mut *self.parked.lock());
        for holding in parked {
            if let Err(error) = holding.release() {
                tracing::warn!(%error, "could not release a region");
            }
        }
    }
}
