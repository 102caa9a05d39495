//! The way to the driver, which notices when the device is lost.

use super::clients::Clients;
use super::metrics::Meter;
use crate::driver::{Calls, DeviceInfo, Error, ErrorKind, MAX_SIZE, Result};
use crate::sync::{AtomicU64, Process};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;

#[doc(hidden)]
pub struct Connection {
    pub info: DeviceInfo,
    pub largest_region: u64,
    pub clients: Clients,
    pub(crate) meter: Meter,
    process: Process,
    lost: OnceLock<Error>,
    progress: AtomicU64,
    pub calls: Box<dyn Calls>,
}

impl Connection {
    pub fn new(info: DeviceInfo, calls: Box<dyn Calls>) -> Self {
        let largest_region =
            info.largest_allocation.min(MAX_SIZE) / info.alignment * info.alignment;
        Self {
            info,
            largest_region,
            clients: Clients::new(largest_region),
            meter: Meter::default(),
            process: Process::current(),
            lost: OnceLock::new(),
            progress: AtomicU64::new(0),
            calls,
        }
    }

    /// Whether this is a forked child, in which the driver's threads and locks are gone.
    pub fn is_cut_off(&self) -> bool {
        !self.info.survives_fork && !self.process.is_current()
    }

    pub fn check_process(&self) -> Result<()> {
        if !self.is_cut_off() {
            return Ok(());
        }
        let message = format!(
            "{} was opened before the process forked, and its driver does not survive that; start workers with `spawn`",
            self.info
        );
        Err(Error::new(ErrorKind::Unavailable, message))
    }

    pub fn is_lost(&self) -> bool {
        self.lost.get().is_some()
    }

    pub fn check_alive(&self) -> Result<()> {
        self.check_process()?;
        self.lost.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Passes a driver's result on. If it says the device is lost, no pool hands out memory again.
    pub fn watch<T>(&self, result: Result<T>) -> Result<T> {
        if let Err(error) = &result
            && error.kind() == ErrorKind::DeviceLost
        {
            // First, because once the device is known to be lost its pending memory counts as idle.
            self.clients.close_fast_paths();
            if self.lost.set(error.clone()).is_ok() {
                tracing::error!(device = %self.info, %error, "device lost");
            }
            self.note_progress();
        }
        result
    }

    /// Makes a call that takes, moves or releases memory.
    pub fn memory_call<T>(&self, call: impl FnOnce(&dyn Calls) -> Result<T>) -> Result<T> {
        self.check_process()?;
        self.watch(self.meter.time_in_driver.time(|| call(&*self.calls)))
    }

    /// Counts what, besides a free, could let a failed request succeed: a release, a passed fence,
    /// a new limit.
    pub fn note_progress(&self) {
        self.progress.fetch_add(1, SeqCst);
    }

    pub fn note_upload(&self, bytes: u64) {
        self.meter.uploaded_bytes.fetch_add(bytes, SeqCst);
    }

    pub fn progress(&self) -> u64 {
        self.progress.load(SeqCst)
    }

    /// For a failure that is not the caller's, such as releasing somebody else's region.
    pub fn log_failure(&self, result: Result<()>) {
        if let Err(error) = result {
            tracing::warn!(device = %self.info, %error, "could not give memory back");
        }
    }
}
