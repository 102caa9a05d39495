//! The program's functions that free memory when a request does not fit.

use crate::driver::Space;
use crate::sync::Lock;
use std::cell::Cell;
use std::fmt;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// What an evictor or the pressure callback is told.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pressure {
    /// The bytes that did not fit.
    pub requested_bytes: u64,
    /// The space that they were asked of.
    pub space: Space,
    /// The budget of the pool that was asked.
    pub budget: Option<String>,
    /// The timeout that was set for the request or its device, if any.
    pub timeout: Option<Duration>,
}

type OnPressure = Arc<dyn Fn(&Pressure) + Send + Sync>;
pub(super) type Evict = Arc<dyn Fn(&Pressure) -> bool + Send + Sync>;

/// Keeps a function that was given to [`Device::add_evictor`](crate::Device::add_evictor)
/// registered. Dropping it removes the function, though a call that is under way runs to its end.
#[must_use = "the evictor is removed when this is dropped"]
pub struct Evictor {
    _function: Evict,
}

#[derive(Default)]
pub(super) struct Callbacks {
    on_pressure: Lock<Option<OnPressure>>,
    /// By rank. The [`Evictor`] owns each, so one that owns buffers makes no cycle with the device.
    evictors: Lock<Vec<(i32, WeakEvict)>>,
}

type WeakEvict = Weak<dyn Fn(&Pressure) -> bool + Send + Sync>;

thread_local! {
    /// While the thread is in a callback, when the time is up for the request that called it.
    static DEADLINE: Cell<Option<Instant>> = const { Cell::new(None) };
    static RETURNED_PARTS: Cell<u64> = const { Cell::new(0) };
}

impl Callbacks {
    pub fn set_on_pressure(&self, callback: OnPressure) {
        let old = self.on_pressure.lock().replace(callback);
        drop(old);
    }

    pub fn on_pressure(&self) -> Option<OnPressure> {
        self.on_pressure.lock().clone()
    }

    pub fn add_evictor(&self, rank: i32, function: Evict) -> Evictor {
        let mut evictors = self.evictors.lock();
        evictors.retain(|(_, evictor)| evictor.strong_count() != 0);
        let at = evictors.partition_point(|&(other, _)| other <= rank);
        evictors.insert(at, (rank, Arc::downgrade(&function)));
        Evictor {
            _function: function,
        }
    }

    /// Those that are still registered when the iterator comes to them.
    pub fn evictors(&self) -> impl Iterator<Item = Evict> + use<> {
        let evictors = self.evictors.lock().clone();
        evictors
            .into_iter()
            .filter_map(|(_, evict)| evict.upgrade())
    }
}

pub(crate) fn is_in_callback() -> bool {
    DEADLINE.get().is_some()
}

/// Shortens a wait inside a callback to the time that its request has left.
pub(crate) fn within_deadline(wait: Duration) -> Duration {
    let left = |deadline: Instant| deadline.saturating_duration_since(Instant::now());
    DEADLINE
        .get()
        .map_or(wait, |deadline| wait.min(left(deadline)))
}

/// Runs a callback, so that the requests which it makes call none, and end by the `deadline`.
pub(super) fn run<T>(deadline: Instant, callback: impl FnOnce() -> T) -> T {
    struct Leave;
    impl Drop for Leave {
        fn drop(&mut self) {
            DEADLINE.set(None);
        }
    }
    DEADLINE.set(Some(deadline));
    let _leave = Leave;
    callback()
}

/// Counts the drop of a block, part or fork. An evictor that does that has made progress, although
/// the pool may count no fewer live bytes yet.
pub(crate) fn note_returned_part() {
    RETURNED_PARTS.set(RETURNED_PARTS.get() + 1);
}

pub(super) fn parts_returned_by_this_thread() -> u64 {
    RETURNED_PARTS.get()
}

impl fmt::Debug for Evictor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Evictor")
    }
}
