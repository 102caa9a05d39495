//! The options that every pool has, whatever its policy.

use super::{Observer, Pool, Shared, teardown};
use crate::device::Ledger;
use crate::warm::WarmPath;
use crate::{Allocator, Budget, Device, Error, ErrorKind, Result, Space, Supply};
use std::fmt;
use std::sync::Arc;

/// Makes a [`Pool`].
#[derive(Clone)]
#[must_use]
pub struct PoolBuilder {
    device: Device,
    budget: Option<Budget>,
    space: Space,
    max_idle: Option<u64>,
    debug: bool,
    observer: Option<Arc<dyn Observer>>,
}

impl PoolBuilder {
    pub(super) fn new(device: &Device) -> Self {
        Self {
            device: device.clone(),
            budget: None,
            space: Space::Device,
            max_idle: None,
            debug: false,
            observer: None,
        }
    }

    pub(super) fn within(budget: &Budget) -> Self {
        Self {
            budget: Some(budget.clone()),
            ..Self::new(budget.device())
        }
    }

    /// Serves another space than the device's own.
    pub fn space(self, space: Space) -> Self {
        Self { space, ..self }
    }

    /// Makes each free trim the pool while it holds more than `bytes` beyond what is live.
    pub fn max_idle(self, bytes: u64) -> Self {
        Self {
            max_idle: Some(bytes),
            ..self
        }
    }

    /// Puts guard bytes round each buffer, checks them when it is freed, and poisons freed memory.
    /// Every call then waits for the buffer's streams.
    pub fn debug(self, debug: bool) -> Self {
        Self { debug, ..self }
    }

    /// Tells `observer` of every allocation, use and free.
    pub fn observer(self, observer: Arc<dyn Observer>) -> Self {
        Self {
            observer: Some(observer),
            ..self
        }
    }

    /// Makes the pool, with the allocator that `make` builds on the pool's supply.
    pub fn build<A: Allocator>(self, make: impl FnOnce(Supply) -> Result<A>) -> Result<Pool> {
        let parent = match &self.budget {
            Some(_) if self.space != Space::Device => {
                return Err(Error::invalid(format!(
                    "a budget counts device memory, not {} memory",
                    self.space
                )));
            }
            Some(budget) => &budget.ledger,
            None => self.device.ledger(self.space),
        };
        if self.debug && !self.device.has_transfers() {
            let message = format!(
                "the debug setting writes guard bytes, and {} holds no data",
                self.device.info()
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        let supply = Supply {
            device: self.device.clone(),
            space: self.space,
            ledger: Ledger::under(parent),
            gate: Arc::default(),
        };
        let allocator = Box::new(make(supply.clone())?);
        let warm = allocator
            .warm_path()
            .filter(|warm| {
                warm.ledger == Arc::as_ptr(&supply.ledger).addr()
                    && self.max_idle.is_none()
                    && !self.debug
            })
            .unwrap_or_else(|| WarmPath::closed(&supply));
        let shared = Arc::new(Shared {
            warm: if self.observer.is_some() {
                warm.declining()
            } else {
                warm.clone()
            },
            observed: self.observer.is_some().then_some(warm),
            default_order: self.device.order_of(self.device.0.default_stream),
            alignment: self.device.info().alignment,
            orders_streams: allocator.orders_streams(),
            largest: supply.largest_region(),
            allocator,
            supply,
            budget: self.budget,
            max_idle: self.max_idle,
            debug: self.debug,
            observer: self.observer,
            deferred: Default::default(),
            names: Default::default(),
            reserved: Default::default(),
        });
        self.device.0.pools.add(&shared);
        Ok(Pool {
            _handles: Arc::new(teardown::Handles::new(&shared)),
            shared,
        })
    }
}

impl fmt::Debug for PoolBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "PoolBuilder({}, {})", self.device.info(), self.space)
    }
}
