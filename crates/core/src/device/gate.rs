//! Keeps memory from going back to the driver for a while.
//!
//! A device's gate is closed during a graph capture, where a release may wait for the whole device
//! and so void the capture. A pool's is closed while a captured graph may run on its memory.

use crate::driver::Result;
use crate::sync::{FOR_EVER, Lock, UnderWay, wait_until};

type Release = Box<dyn FnOnce() -> Result<()> + Send>;

#[derive(Default)]
#[doc(hidden)]
pub struct Gate(Lock<State>);

#[derive(Default)]
struct State {
    closings: usize,
    releases: UnderWay,
    parked: Vec<Release>,
}

/// A release under way.
pub(crate) struct ReleaseGuard<'a>(&'a Gate);

impl Gate {
    pub fn is_open(&self) -> bool {
        self.0.lock().closings == 0
    }

    pub(crate) fn enter(&self) -> Option<ReleaseGuard<'_>> {
        self.enter_or(|_| ())
    }

    /// Runs a release now, or when the gate opens.
    pub(crate) fn pass_or_park(
        &self,
        release: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let mut release = Some(release);
        let park = |state: &mut State| {
            (state.parked).extend(release.take().map(|release| Box::new(release) as Release));
        };
        let _release_guard = self.enter_or(park);
        release.map_or(Ok(()), |release| release())
    }

    fn enter_or(&self, closed: impl FnOnce(&mut State)) -> Option<ReleaseGuard<'_>> {
        let state = &mut *self.0.lock();
        if state.closings != 0 {
            closed(state);
            return None;
        }
        state.releases.begin();
        Some(ReleaseGuard(self))
    }

    /// No release starts from now on, and those under way have ended when this returns.
    pub fn close(&self) {
        self.0.lock().closings += 1;
        wait_until(FOR_EVER, || !self.0.lock().releases.any());
    }

    /// Undoes one [`close`](Self::close).
    pub fn open(&self) {
        let parked = {
            let state = &mut *self.0.lock();
            state.closings -= 1;
            match state.closings {
                0 => std::mem::take(&mut state.parked),
                _ => Vec::new(),
            }
        };
        for release in parked {
            if let Err(error) = self.pass_or_park(release) {
                tracing::warn!(%error, "could not release a region");
            }
        }
    }
}

impl Drop for ReleaseGuard<'_> {
    fn drop(&mut self) {
        self.0.0.lock().releases.end();
    }
}
