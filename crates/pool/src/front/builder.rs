//! The options that every pool has, whatever its policy.

use super::handle::Pool;
use super::observer::Observer;
use super::shared::{Options, Shared, Source};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;
use stowage_core::internal::Account;
use stowage_core::{Allocator, Budget, Device, Error, ErrorKind, Result, Space, Supply};

/// Makes a [`Pool`].
#[derive(Clone)]
#[must_use]
pub struct PoolBuilder {
    pub(super) device: Device,
    budget: Option<Budget>,
    space: Space,
    pub(super) is_for_graphs: bool,
    idle_timeout: Option<Duration>,
    options: Options,
}

impl Pool {
    /// Starts a pool on a device.
    pub fn builder(device: &Device) -> PoolBuilder {
        PoolBuilder {
            device: device.clone(),
            budget: None,
            space: Space::Device,
            is_for_graphs: false,
            idle_timeout: None,
            options: Options::default(),
        }
    }
}

impl PoolBuilder {
    /// Puts the pool within a budget, and so on that budget's device.
    pub fn within(self, budget: &Budget) -> Self {
        Self {
            device: budget.device().clone(),
            budget: Some(budget.clone()),
            ..self
        }
    }

    /// Serves another space than the device's own.
    pub fn space(self, space: Space) -> Self {
        Self { space, ..self }
    }

    /// Makes each free trim the pool while it holds more than `bytes` beyond what is live.
    pub fn max_idle(mut self, bytes: u64) -> Self {
        self.options.max_idle = Some(bytes);
        self
    }

    /// Gives back memory that the pool has not needed for one to two such periods. A background
    /// thread does that, so requests pay nothing for it. `Duration::MAX` means never.
    pub fn idle_timeout(mut self, period: Duration) -> Self {
        self.idle_timeout = Some(period);
        self
    }

    /// Puts guard bytes round each buffer, checks them when it is freed, and poisons freed memory.
    /// Every call then waits for the buffer's streams.
    pub fn debug(mut self, debug: bool) -> Self {
        self.options.debug = debug;
        self
    }

    /// Tells `observer` of every allocation, use and free.
    pub fn observer(mut self, observer: Arc<dyn Observer>) -> Self {
        self.options.observer = Some(observer);
        self
    }

    /// Makes the pool, with an allocator of the caller's that `make` builds on the pool's supply.
    pub fn build_with<A: Allocator>(self, make: impl FnOnce(Supply) -> Result<A>) -> Result<Pool> {
        self.build_from(|supply| Ok(Source::other(Box::new(make(supply)?))))
    }

    pub(crate) fn build_from(self, make: impl FnOnce(Supply) -> Result<Source>) -> Result<Pool> {
        if self.budget.is_some() && self.space != Space::Device {
            let space = self.space;
            let message = format!("a budget counts device memory, not {space} memory");
            return Err(Error::invalid(message));
        }
        let mut account = Account::open(&self.device, self.space, self.budget.as_ref());
        account.is_for_graphs = self.is_for_graphs;
        if self.options.debug && account.ledger.can_sleep() {
            let message =
                "the debug setting checks guard bytes at any time, so its budget cannot sleep";
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        if self.options.debug && !self.device.has_transfers() {
            let message = format!(
                "the debug setting writes guard bytes, and {} holds no data",
                self.device.info()
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let supply = account.into_supply();
        let pool = Pool::new(Shared::new(make(supply.clone())?, supply, self.options));
        if let Some(period) = self.idle_timeout {
            pool.set_default_idle_timeout(period);
        }
        Ok(pool)
    }
}

impl fmt::Debug for PoolBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PoolBuilder({}, {})", self.device.info(), self.space)
    }
}
