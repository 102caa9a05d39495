//! How a test drives the mock.

use crate::state::State;
use parking_lot::{Condvar, Mutex};
use std::fmt;
use std::sync::Arc;
use stowage_core::{Device, DeviceInfo, Error, ErrorKind, Paging, Result, Stream};

/// A device that does what a test scripts, and notes every misuse: a double or foreign free, a race
/// between streams, memory given back while a stream may touch it, a broken rule of paging or
/// capture. Clones are the same device, so a test keeps one to look in.
///
/// Its streams run work at once, unless [stalled](Queue::stall). It has pages of 2 MiB, which
/// can be mapped twice.
#[derive(Clone)]
pub struct Mock {
    pub(crate) info: DeviceInfo,
    pub(crate) shared: Arc<Shared>,
}

#[derive(Default)]
pub(crate) struct Shared {
    pub state: Mutex<State>,
    pub changed: Condvar,
}

impl Shared {
    /// Changes the state, runs what may then run, and wakes those who wait.
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        state.run();
        self.changed.notify_all();
        result
    }
}

/// The controls of one of the mock's streams. They work after the stream is destroyed, too.
#[derive(Clone)]
pub struct Queue {
    shared: Arc<Shared>,
    id: u64,
}

impl Mock {
    /// A device that refuses to hold more than `total_memory` in each space.
    pub fn new(ordinal: u32, total_memory: u64) -> Self {
        let mut info = DeviceInfo::new("mock", ordinal, "mock device", total_memory);
        let mut paging = Paging::new(2 << 20);
        paging.aliasing = true;
        info.paging = Some(paging);
        Self {
            info,
            shared: Arc::default(),
        }
    }

    /// Changes what the device reports of itself, such as its largest allocation.
    #[must_use]
    pub fn with_info(mut self, change: impl FnOnce(&mut DeviceInfo)) -> Self {
        change(&mut self.info);
        self
    }

    /// Checks fills and copies without carrying them out, which makes huge ones free.
    #[must_use]
    pub fn without_data(self) -> Self {
        self.shared.state.lock().discards_data = true;
        self
    }

    /// A device on a clone of this mock.
    pub fn device(&self) -> Result<Device> {
        Device::new(self.clone())
    }

    /// The controls of a stream of this mock.
    pub fn queue(&self, stream: &Stream) -> Result<Queue> {
        let native = stream
            .native::<Self>()
            .filter(|native| Arc::ptr_eq(&native.shared, &self.shared));
        let id = native
            .ok_or_else(|| {
                Error::new(
                    ErrorKind::InvalidInput,
                    "the stream is retired, or not this mock's",
                )
            })?
            .id;
        Ok(Queue {
            shared: self.shared.clone(),
            id,
        })
    }

    /// Refuses the next `count` calls that take memory.
    pub fn refuse(&self, count: u64) {
        self.shared.state.lock().refusals = count;
    }

    /// Fails one driver call of any sort, after `skipped` more have succeeded. With
    /// [`ErrorKind::DeviceLost`], all later ones fail too.
    pub fn fail_call(&self, skipped: u64, kind: ErrorKind) {
        self.shared.update(|state| {
            state.failure = Some((state.calls.saturating_add(skipped).saturating_add(1), kind))
        });
    }

    /// Makes calls that take memory wait inside the driver, or lets them go on.
    pub fn hold_allocations(&self, hold: bool) {
        self.shared.update(|state| state.allocations_held = hold);
    }

    /// The driver calls of any sort so far.
    pub fn calls(&self) -> u64 {
        self.shared.state.lock().calls
    }

    /// The sizes that the driver was asked for, granted or not: at least the last 2,048.
    pub fn requests(&self) -> Vec<u64> {
        self.shared.state.lock().requests.clone()
    }

    /// The bytes allocated or mapped now, in all spaces.
    pub fn held_bytes(&self) -> u64 {
        self.shared.state.lock().held.iter().sum()
    }

    /// The ranges of addresses that are reserved now.
    pub fn reservations(&self) -> usize {
        let state = self.shared.state.lock();
        let all = state.allocations.values();
        all.filter(|one| one.is_reservation).count()
    }

    /// The most device memory ever held.
    pub fn peak_held_bytes(&self) -> u64 {
        self.shared.state.lock().peak_held
    }

    /// Every misuse so far. A test ends by asserting that there is none.
    pub fn violations(&self) -> Vec<String> {
        self.shared.state.lock().violations.clone()
    }
}

impl Queue {
    /// Stops the stream. Its work and its fences then finish only by [`advance`](Self::advance).
    pub fn stall(&self) {
        self.change(|stream| stream.permits = Some(0));
    }

    /// Lets a stalled stream finish `count` more fills, copies, waits or fences.
    pub fn advance(&self, count: u64) {
        self.change(|stream| {
            stream.permits = stream.permits.map(|permits| permits.saturating_add(count))
        });
    }

    /// Stalls the stream as an engine does that has yet to submit its work, and so might never.
    pub fn withhold(&self) {
        self.change(|stream| (stream.permits, stream.unsubmitted) = (Some(0), true));
    }

    /// Lets the stream run freely again.
    pub fn resume(&self) {
        self.change(|stream| (stream.permits, stream.unsubmitted) = (None, false));
    }

    /// Begins or ends a graph capture, in which fences and releases are violations.
    pub fn set_capturing(&self, capturing: bool) {
        self.change(|stream| stream.capturing = capturing);
    }

    /// How much is queued and not finished.
    pub fn unfinished(&self) -> usize {
        self.shared
            .state
            .lock()
            .queues
            .streams
            .get(&self.id)
            .map_or(0, |stream| stream.work.len())
    }

    fn change(&self, change: impl FnOnce(&mut crate::queues::Stream)) {
        self.shared
            .update(|state| state.queues.streams.get_mut(&self.id).map(change));
    }
}

impl fmt::Debug for Mock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Mock({})", self.info)
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Queue({})", self.id)
    }
}

impl fmt::Debug for Shared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}
