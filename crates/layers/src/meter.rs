//! Counts the memory that a program takes from its driver.
//!
//! Each allocation has a buffer of the same size in a `direct` pool, on a device that holds nothing.
//! That gives it the limits, the group, the recording and the report of any other buffer.

use crate::guard::guarded;
use crate::notes;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use stowage::executor::Executor;
use stowage::{Buffer, DeviceInfo, Error, Platform, Policy, Request, Result, Space};

/// A program may try each memory type in turn, or retry in a loop.
const BETWEEN_REPORTS: Duration = Duration::from_secs(1);

pub static VULKAN: Meters = Meters::new("Vulkan");
pub static OPENCL: Meters = Meters::new("OpenCL");

/// Names a device among those of its API.
pub type Key = u128;

/// The devices of one API.
pub struct Meters {
    api: &'static str,
    /// Each device's platform and ordinal, or what is wrong with the settings.
    devices: Mutex<BTreeMap<Key, (Result<Platform>, u32)>>,
    is_off: AtomicBool,
    last_report: Mutex<Option<Instant>>,
}

/// A limit, and how much of it is used and left. Neighbours in the group have the rest.
#[derive(Clone, Copy)]
pub struct Room {
    pub limit: u64,
    pub held: u64,
    pub free: u64,
}

/// The user has been told why.
pub struct Refused;

impl Meters {
    const fn new(api: &'static str) -> Self {
        Self {
            api,
            devices: Mutex::new(BTreeMap::new()),
            is_off: AtomicBool::new(false),
            last_report: Mutex::new(None),
        }
    }

    /// For a process that has opened this API through Stowage, and would be counted twice.
    pub fn turn_off(&self) {
        self.is_off.store(true, Relaxed);
        drop(std::mem::take(&mut *self.devices.lock()));
    }

    /// Makes sure that `key` has a meter. `all` lists the API's devices, which open together because
    /// the settings may name any of them.
    pub fn open(&self, key: Key, all: impl FnOnce() -> Vec<(Key, DeviceInfo)>) {
        if self.is_off.load(Relaxed) || self.devices.lock().contains_key(&key) {
            return;
        }
        let (all, mut devices) = (all(), self.devices.lock());
        let mut builder = Platform::builder().settings("debug=false");
        let mut new = BTreeMap::new();
        for (key, mut info) in all {
            if !devices.contains_key(&key) && !new.contains_key(&key) {
                let ordinal = (devices.len() + new.len()) as u32;
                (info.ordinal, info.alignment) = (ordinal, 16);
                // A meter calls no driver, and a forked child may open the driver afresh.
                (info.synchronous, info.survives_fork) = (true, true);
                builder = (builder.executor(Counted(info))).policy(ordinal, Policy::DIRECT);
                new.insert(key, ordinal);
            }
        }
        if !new.is_empty() {
            let platform = builder.build();
            let entry = |(key, ordinal)| (key, (platform.clone(), ordinal));
            devices.extend(new.into_iter().map(entry));
        }
    }

    fn find(&self, key: Key) -> Option<(Result<Platform>, u32)> {
        let found = self.devices.lock().get(&key).cloned();
        found.filter(|_| !self.is_off.load(Relaxed))
    }

    /// `None` without a limit.
    pub fn room(&self, key: Key) -> Option<Room> {
        let (platform, ordinal) = self.find(key)?;
        let usage = platform.ok()?.device(ordinal).ok()?.usage(Space::Device);
        let (limit, held) = (usage.limit?, usage.held_bytes);
        let free = (limit.saturating_sub(held)).min(usage.group_room.unwrap_or(u64::MAX));
        Some(Room { limit, held, free })
    }

    /// Counts a request until the result is dropped. With wrong settings all is refused, since the
    /// program must not go on outside its limit.
    pub fn charge(&self, key: Key, request: Request<'_>) -> Result<Buffer, Refused> {
        static AT_EXIT: Once = Once::new();
        let Some((platform, ordinal)) = self.find(key) else {
            return Ok(Buffer::empty());
        };
        if notes::add("served", self.api) {
            // SAFETY: the library is never unloaded.
            AT_EXIT.call_once(|| _ = unsafe { libc::atexit(note_figures) });
        }
        let charged = platform.and_then(|platform| platform.allocate(ordinal, request));
        charged.map_err(|error| self.report(&error))
    }

    fn report(&self, error: &Error) -> Refused {
        let mut last = self.last_report.lock();
        if last.is_none_or(|last| last.elapsed() >= BETWEEN_REPORTS) {
            *last = Some(Instant::now());
            notes::say(error);
        }
        Refused
    }

    fn figures(&self) -> Vec<String> {
        let line = |(platform, ordinal): &(Result<Platform>, u32)| {
            let pool = platform.as_ref().ok()?.pool(*ordinal).ok()?;
            let (stats, device) = (pool.stats(), pool.device());
            let limit = (device.usage(Space::Device).limit).unwrap_or(device.info().total_memory);
            let [peak, left, limit] = [stats.peak_held_bytes, stats.held_bytes, limit]
                .map(|bytes| bytes as f64 / f64::from(1 << 20));
            let (device, count) = (device.info(), stats.allocations);
            (count != 0).then(|| format!(
                "{device}: {count} allocations; {peak:.1} MiB held at the peak and {left:.1} MiB at the end, of {limit:.0} MiB"
            ))
        };
        let devices = self.devices.try_lock_for(Duration::from_millis(100));
        devices.map_or(Vec::new(), |all| all.values().filter_map(line).collect())
    }
}

extern "C" fn note_figures() {
    guarded((), || {
        for meters in [&VULKAN, &OPENCL].iter().filter(|_| notes::are_wanted()) {
            (meters.figures().iter()).for_each(|line| _ = notes::add("device", line));
        }
    });
}

struct Counted(DeviceInfo);

// SAFETY: nothing can reach the memory, and there is no work.
unsafe impl Executor for Counted {
    type Memory = ();
    type Stream = ();
    type Fence = ();

    fn info(&self) -> DeviceInfo {
        self.0.clone()
    }

    fn allocate(&self, _: u64, _: Space) -> Result<()> {
        Ok(())
    }

    unsafe fn free(&self, (): ()) -> Result<()> {
        Ok(())
    }

    fn create_stream(&self) -> Result<()> {
        Ok(())
    }

    fn record_fence(&self, (): &()) -> Result<()> {
        Ok(())
    }

    fn wait_fence(&self, (): &(), _: Duration) -> Result<bool> {
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_can_allocate_after_its_parent_has_looked_at_the_device() {
        let meters = Meters::new("test");
        meters.open(1, || {
            vec![(1, DeviceInfo::new("vulkan", 0, "card", 1 << 30))]
        });
        let mut status = -1;
        // SAFETY: the child ends without returning to the test harness.
        unsafe {
            let child = libc::fork();
            if child == 0 {
                let is_served = guarded(false, || meters.charge(1, Request::new(4096)).is_ok());
                libc::_exit((!is_served).into());
            }
            libc::waitpid(child, &mut status, 0);
        }
        assert_eq!(status, 0);
    }
}
