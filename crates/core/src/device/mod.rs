//! A device: an executor, with the limits and streams that all its pools share.

mod budget;
mod driver;
mod gate;
mod ledger;
mod progress;
mod region;
mod stream;
mod supply;
mod timeline;

pub use budget::{Budget, Charge};
pub(crate) use driver::{Native, Place, Transfer, at, lacks, typed};
pub(crate) use ledger::{Ledger, Limit};
pub(crate) use region::RegionCore;
pub use region::{AddressSpace, Region};
pub use stream::{Stream, StreamId};
pub use supply::Supply;
pub use timeline::Mark;

use crate::pool::{Registry, Shared};
use crate::sync::Mutex;
use crate::{DeviceInfo, Error, ErrorKind, Executor, Result, Space, Usage};
use driver::Driver;
use std::any::Any;
use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

/// One device. Clones share its limits, streams and pools.
#[derive(Clone)]
pub struct Device(pub(crate) Arc<DeviceCore>);

pub(crate) type PressureCallback = Arc<dyn Fn(&Pressure) + Send + Sync>;

pub(crate) struct DeviceCore {
    pub info: DeviceInfo,
    device_ledger: Arc<Ledger>,
    pinned_ledger: Arc<Ledger>,
    pub pools: Registry,
    pub progress: progress::Progress,
    pub gate: gate::Gate,
    pub timelines: timeline::Timelines,
    pub default_stream: StreamId,
    retry_timeout: Mutex<Duration>,
    pub on_pressure: Mutex<Option<PressureCallback>>,
    lost: OnceLock<Error>,
    pub retired_images: crate::texture::Retired,
    /// Last, so that streams and fences are dropped before it.
    pub driver: Box<dyn Driver>,
}

/// What the pressure callback is told.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pressure {
    /// The bytes that did not fit.
    pub requested_bytes: u64,
    /// The space that they were asked of.
    pub space: Space,
    /// The budget of the pool that was asked.
    pub budget: Option<String>,
}

impl Device {
    /// Wraps an executor, with no limit.
    pub fn new<E: Executor>(executor: E) -> Result<Self> {
        let mut info = executor.info();
        if !(info.alignment.is_power_of_two() && (16..=1 << 20).contains(&info.alignment)) {
            let alignment = info.alignment;
            return Err(Error::invalid(format!(
                "{info} reports an alignment of {alignment}; it must be a power of two from 16 to 1 MiB"
            )));
        }
        info.paging = info.paging.filter(|_| executor.virtual_memory().is_some());
        Ok(Self(Arc::new(DeviceCore {
            default_stream: StreamId::unique()?,
            info,
            device_ledger: Arc::default(),
            pinned_ledger: Arc::default(),
            pools: Registry::default(),
            progress: Default::default(),
            gate: Default::default(),
            timelines: Default::default(),
            retry_timeout: Mutex::new(Duration::from_secs(1)),
            on_pressure: Mutex::new(None),
            lost: OnceLock::new(),
            retired_images: Default::default(),
            driver: Box::new(executor),
        })))
    }

    /// The device's fixed facts.
    #[inline]
    pub fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    /// The executor, if it is an `E`.
    pub fn executor<E: Executor>(&self) -> Option<&E> {
        (&*self.0.driver as &dyn Any).downcast_ref()
    }

    /// The bytes that the driver says are free, where it knows.
    pub fn free_memory(&self) -> Option<u64> {
        self.0.driver.free_memory()
    }

    /// Whether buffers can be filled and copied.
    pub fn has_transfers(&self) -> bool {
        self.0.driver.has_transfers()
    }

    /// What all pools and charges hold in one space.
    pub fn usage(&self, space: Space) -> Usage {
        self.ledger(space).usage()
    }

    /// Sets or lifts the limit on what all pools together hold in one space. Lowering it trims
    /// them; if that is not enough, it is refused and the old limit stays.
    pub fn set_limit(&self, space: Space, bytes: Option<u64>) -> Result<()> {
        self.set_limit_from(space, bytes, "Device::set_limit")
    }

    /// As [`set_limit`](Self::set_limit), with the name of the setting that errors will blame.
    pub fn set_limit_from(&self, space: Space, bytes: Option<u64>, origin: &str) -> Result<()> {
        self.move_limit(
            self.ledger(space),
            bytes.map(|bytes| Limit {
                bytes,
                origin: origin.into(),
            }),
        )
    }

    /// Sets how long a request with retry waits for memory, and a trim for streams. The default
    /// is one second, and anything over a day counts as a day.
    pub fn set_retry_timeout(&self, timeout: Duration) {
        *self.0.retry_timeout.lock() = timeout.min(Duration::from_secs(86_400));
    }

    /// How long a request with retry waits for memory.
    pub fn retry_timeout(&self) -> Duration {
        *self.0.retry_timeout.lock()
    }

    /// Sets the function that a request with retry calls, once, when trimming was not enough. It
    /// runs with no lock held and may free and allocate; what it allocates does not call it again.
    ///
    /// A callback that owns a pool or buffer keeps the device alive until it is replaced.
    pub fn on_pressure(&self, callback: impl Fn(&Pressure) + Send + Sync + 'static) {
        let old = self.0.on_pressure.lock().replace(Arc::new(callback));
        drop(old);
    }

    /// Gives the idle memory of every pool back to the driver.
    pub fn trim(&self) -> Result<()> {
        let patience = self.retry_timeout();
        self.0.destroy_retired_images(patience);
        self.0
            .pools
            .all()
            .iter()
            .map(|pool| pool.trim(0, patience))
            .fold(Ok(()), Result::and)
    }

    /// Whether a driver call has reported the device lost.
    pub fn is_lost(&self) -> bool {
        self.0.lost.get().is_some()
    }

    pub(crate) fn ledger(&self, space: Space) -> &Arc<Ledger> {
        match space {
            Space::Device => &self.0.device_ledger,
            Space::Pinned => &self.0.pinned_ledger,
        }
    }

    pub(crate) fn pools_under(&self, ledger: &Ledger) -> Vec<Arc<Shared>> {
        let mut pools = self.0.pools.all();
        pools.retain(|pool| pool.supply.ledger.is_under(ledger));
        pools
    }

    /// Trims the pools under a ledger, no more than it takes for it to hold `target` bytes.
    pub(crate) fn shed(&self, ledger: &Ledger, target: u64) -> Result<()> {
        for patience in [Duration::ZERO, self.retry_timeout()] {
            for pool in self.pools_under(ledger) {
                let excess = ledger.usage().held_bytes.saturating_sub(target);
                if excess == 0 {
                    return Ok(());
                }
                pool.trim(pool.supply.held_bytes().saturating_sub(excess), patience)?;
            }
        }
        Ok(())
    }

    fn move_limit(&self, ledger: &Ledger, limit: Option<Limit>) -> Result<()> {
        if let Some(limit) = &limit {
            self.shed(ledger, limit.bytes)?;
        }
        let bytes = crate::Size(limit.as_ref().map_or(0, |limit| limit.bytes));
        ledger.set_limit(limit).map_err(|held| {
            let (device, held) = (self.info(), crate::Size(held));
            let message = format!("cannot lower the limit on {device} to {bytes}: {held} is still held after trimming; free buffers first");
            Error::new(ErrorKind::OutOfMemory, message)
        })?;
        self.0.progress.note();
        Ok(())
    }
}

impl DeviceCore {
    pub fn check_alive(&self) -> Result<()> {
        self.lost.get().map_or(Ok(()), |error| Err(error.clone()))
    }

    /// Passes a driver's result on. If it says the device is lost, no pool hands out memory again.
    pub fn watch<T>(&self, result: Result<T>) -> Result<T> {
        if let Err(error) = &result
            && error.kind() == ErrorKind::DeviceLost
        {
            // First, because once the device is known to be lost its pending memory counts as idle.
            self.pools
                .all()
                .iter()
                .for_each(|pool| pool.close_warm_path());
            if self.lost.set(error.clone()).is_ok() {
                tracing::error!(device = %self.info, %error, "device lost");
            }
            self.progress.note();
        }
        result
    }
}

impl Drop for DeviceCore {
    fn drop(&mut self) {
        if let Err(error) = self.synchronize() {
            tracing::warn!(device = %self.info, %error, "could not wait for the device at teardown");
        }
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({}, {:?})", self.0.info, self.0.info.name)
    }
}
