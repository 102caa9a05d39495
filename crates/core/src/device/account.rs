//! What one pool's memory is charged to, and what may keep it from being released.

use super::budget::Budget;
use super::gate::Gate;
use super::handle::{Device, DeviceCore};
use super::ledger::{Ledger, Promise};
use crate::driver::{Error, ErrorKind, MAX_SIZE, Paging, Refusal, Result, Size, Space};
use crate::sync::wait_until;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

/// An idle driver takes memory back well within this. Only a request at the limit waits for it.
const PATIENCE_FOR_RELEASES: Duration = Duration::from_millis(10);

#[derive(Clone)]
#[doc(hidden)]
pub struct Account {
    pub device: Device,
    pub space: Space,
    pub ledger: Arc<Ledger>,
    /// The ledger of its budget, or else of its device.
    pub parent: Arc<Ledger>,
    pub gate: Arc<Gate>,
    /// Whether its pool has reserved addresses.
    pub pages: Arc<AtomicBool>,
    pub is_for_graphs: bool,
}

impl Account {
    pub fn new(device: &Device, space: Space, parent: &Arc<Ledger>) -> Self {
        Self {
            device: device.clone(),
            space,
            ledger: Ledger::under(parent, None),
            parent: parent.clone(),
            gate: Arc::default(),
            pages: Arc::default(),
            is_for_graphs: false,
        }
    }

    /// For a pool of a device, or of one of its budgets.
    pub fn open(device: &Device, space: Space, budget: Option<&Budget>) -> Self {
        let parent = budget.map_or(device.ledger(space), |budget| &budget.ledger);
        Self::new(device, space, parent)
    }

    #[inline]
    pub fn core(&self) -> &DeviceCore {
        &self.device.0
    }

    pub fn budget(&self) -> Option<Budget> {
        (self.parent.budget.is_some()).then(|| Budget {
            device: self.device.clone(),
            ledger: self.parent.clone(),
        })
    }

    /// The bytes of its space that lie in the device's page store.
    #[inline]
    pub fn stored_bytes(&self) -> u64 {
        self.device.ledger(self.space).stored()
    }

    pub fn round_size(&self, size: u64) -> u64 {
        let aligned = (size.min(2 * MAX_SIZE)).next_multiple_of(self.device.info().alignment);
        match self.device.info().paging {
            // Its regions are reservations.
            Some(paging) if self.ledger.can_sleep() => {
                aligned.next_multiple_of(paging.preferred_page_size)
            }
            _ => (self.device.0.connection.calls).round_size(aligned, self.space),
        }
    }

    /// The bytes that it holds, or would hold if its budget were awake.
    pub fn held_awake(&self) -> u64 {
        self.ledger.held() + self.ledger.sleeping.load(Relaxed)
    }

    /// How its memory can be mapped by page, if at all.
    pub fn paging(&self) -> Option<Paging> {
        let mut paging = (self.device.info().paging).filter(|_| self.space == Space::Device)?;
        if self.ledger.can_sleep() {
            // Smaller pieces would wake without the host's huge pages, at half the speed.
            (paging.page_size, paging.aliasing) = (paging.preferred_page_size, false);
        }
        Some(paging)
    }

    /// Charges `bytes` before the driver is asked for them. Memory that has come off the ledgers but
    /// has yet to reach the driver must fit under the device's limit too.
    pub(crate) fn promise(&self, bytes: u64) -> Result<Promise<'_>> {
        let device = &self.device.0;
        if self.space == Space::Device {
            self.ledger.check_room(bytes)?;
            (device.connection).log_failure(device.page_store.release(bytes, &device.gate));
        }
        let (promise, whole) = (self.ledger.promise(bytes)?, self.device.ledger(self.space));
        let fits = || match self.leaving_bytes() {
            0 => true,
            leaving => leaving <= whole.room(),
        };
        if wait_until(PATIENCE_FOR_RELEASES, fits) {
            return Ok(promise);
        }
        // No free will tell a waiting request when to try again.
        self.device.0.connection.note_progress();
        let message = format!(
            "out of memory: {} that was freed is still on its way back to the driver",
            Size(self.leaving_bytes())
        );
        Err(Error::refused_by(Refusal::Release, message))
    }

    fn leaving_bytes(&self) -> u64 {
        match self.space {
            Space::Device => (self.device.0.connection.calls).overhead_bytes(Space::Device),
            Space::Pinned => 0,
        }
    }

    pub fn may_release(&self) -> bool {
        let is_changing = (self.ledger.sleep_state.as_ref()).is_some_and(|own| own.is_changing());
        self.gate.is_open() && self.device.0.gate.is_open() && !is_changing
    }

    /// Runs a call that takes pages away, or fails if a capture, sleep or wake forbids that now.
    pub fn releasing<T>(&self, release: impl FnOnce() -> Result<T>) -> Result<T> {
        let refusal = |reason| {
            let message = format!("pages cannot be given back because of {reason}");
            Error::refused_by(Refusal::Capture, message)
        };
        self.device.0.connection.check_process()?;
        let _release_guards = (self.gate.enter().zip(self.device.0.gate.enter()))
            .ok_or_else(|| refusal("a graph capture"))?;
        let _unchanged = (self.ledger.sleep_state.as_ref())
            .map(|own| (own.keep_unchanged()).ok_or_else(|| refusal("a sleep or wake")))
            .transpose()?;
        release()
    }

    /// Refuses what no amount of freeing would make room for.
    pub fn check_can_fit(&self, size: u64) -> Result<()> {
        let largest = self.device.0.connection.largest_region;
        let reason = if size > largest {
            format!(
                "its largest allocation is {}; split the buffer",
                Size(largest)
            )
        } else if let Some(limit) = self.ledger.lowest_limit()
            && self.round_size(size) > limit.bytes
        {
            let taken = Size(self.round_size(size));
            format!("the {taken} that it takes are above {limit}; raise that or ask for less")
        } else {
            return Ok(());
        };
        let (size, device) = (Size(size), self.device.info());
        let message = format!("{size} can never fit on {device}: {reason}");
        Err(Error::new(ErrorKind::TooLarge, message))
    }

    /// For an error of the driver's, while the bytes asked for are still promised.
    pub fn note_refusal(&self, error: Error) -> Error {
        let ledger = self.device.ledger(self.space);
        if self.leaving_bytes() != 0 {
            self.device.0.connection.note_progress();
        }
        error.short_of(ledger.held() + ledger.promised())
    }

    /// The ledger whose pools stand in a request's way. A full budget is its own affair, unless the
    /// device is fuller still.
    pub fn contested_ledger(&self, size: u64) -> &Arc<Ledger> {
        let (whole, room) = (self.device.ledger(self.space), self.parent.room());
        let unheld = self.device.info().total_memory.saturating_sub(whole.held());
        match room < self.round_size(size) && room <= whole.room().min(unheld) {
            true => &self.parent,
            false => whole,
        }
    }
}
