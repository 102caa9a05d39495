//! Keeps memory from going back to the driver during a graph capture, where that call may wait
//! for the whole device and so void the capture.

use super::region::Holding;
use crate::sync::Mutex;
use parking_lot::RwLock;

#[derive(Default)]
pub(crate) struct Gate {
    /// Held for reading across each release, so that a capture starts only when none is in flight.
    captures: RwLock<usize>,
    /// Dropped during a capture, and still charged.
    parked: Mutex<Vec<Holding>>,
}

impl Gate {
    pub fn is_open(&self) -> bool {
        *self.captures.read_recursive() == 0
    }

    /// Runs a call that gives memory back, unless a capture is under way.
    pub(super) fn pass<T>(&self, release: impl FnOnce() -> T) -> Option<T> {
        let captures = self.captures.read_recursive();
        (*captures == 0).then(release)
    }

    /// Releases a holding now, or when the last capture ends.
    pub(super) fn release(&self, holding: Holding) -> crate::Result<()> {
        let captures = self.captures.read_recursive();
        if *captures == 0 {
            return holding.release();
        }
        self.parked.lock().push(holding);
        Ok(())
    }

    pub fn begin_capture(&self) {
        *self.captures.write() += 1;
    }

    pub fn end_capture(&self) {
        *self.captures.write() -= 1;
        let parked = std::mem::take(&mut *self.parked.lock());
        for holding in parked {
            if let Err(error) = self.release(holding) {
                tracing::warn!(%error, "could not release a region");
            }
        }
    }
}
