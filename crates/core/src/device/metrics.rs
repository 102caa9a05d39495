//! A device's counters of trouble and time.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// What a dashboard shows of a device. All but the first three only ever grow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct Metrics {
    /// The bytes of live buffers, in all pools of device memory.
    pub live_bytes: u64,
    /// The bytes of all offloaded weights, wherever they are.
    pub offloaded_bytes: u64,
    /// The part of those that is on the device now.
    pub resident_bytes: u64,
    /// The bytes of offloaded weights that have been copied to the device.
    pub uploaded_bytes: u64,
    /// The requests that failed for lack of memory.
    pub failures: u64,
    /// The requests that waited for memory, or for their turn.
    pub waits: u64,
    /// The calls of an [evictor](crate::Device::add_evictor) that freed something.
    pub evictions: u64,
    /// The time that those requests waited, summed over threads.
    pub time_waited: Duration,
    /// The time in driver calls that take, move or release memory, summed over threads.
    pub time_in_driver: Duration,
}

#[derive(Default)]
pub(crate) struct Meter {
    pub uploaded_bytes: AtomicU64,
    pub failures: Count,
    pub waits: Count,
    pub evictions: Count,
    pub time_waited: Stopwatch,
    pub time_in_driver: Stopwatch,
}

#[derive(Default)]
pub(crate) struct Count(AtomicU64);

/// In nanoseconds.
#[derive(Default)]
pub(crate) struct Stopwatch(AtomicU64);

impl Count {
    pub fn add(&self) {
        self.0.fetch_add(1, Relaxed);
    }
}

impl Stopwatch {
    pub fn time<T>(&self, work: impl FnOnce() -> T) -> T {
        let (start, result) = (Instant::now(), work());
        self.0.fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
        result
    }
}

impl Meter {
    pub fn read(&self, live_bytes: u64, (offloaded_bytes, resident_bytes): (u64, u64)) -> Metrics {
        let time = |watch: &Stopwatch| Duration::from_nanos(watch.0.load(Relaxed));
        Metrics {
            live_bytes,
            offloaded_bytes,
            resident_bytes,
            uploaded_bytes: self.uploaded_bytes.load(Relaxed),
            failures: self.failures.0.load(Relaxed),
            waits: self.waits.0.load(Relaxed),
            evictions: self.evictions.0.load(Relaxed),
            time_waited: time(&self.time_waited),
            time_in_driver: time(&self.time_in_driver),
        }
    }
}
