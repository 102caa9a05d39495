//! Shares of a device's limit.

use super::handle::Device;
use super::ledger::{Ledger, Limit, Usage};
use crate::driver::{Result, Space};
use std::fmt;
use std::sync::{Arc, Weak};

/// A named limit below the device's, usually one model's. Its pools have their own regions, lock
/// and statistics, and give everything back when they and their buffers are dropped.
///
/// Budgets may add up to more than the device's limit; they then compete for it.
#[derive(Clone)]
pub struct Budget {
    pub(crate) device: Device,
    pub(crate) ledger: Arc<Ledger>,
}

impl Device {
    /// Makes a budget of `limit` bytes of device memory.
    pub fn budget(&self, name: &str, limit: u64) -> Result<Budget> {
        self.add_budget(
            Ledger::under(self.ledger(Space::Device), Some(name.into())),
            limit,
        )
    }

    pub(crate) fn add_budget(&self, ledger: Arc<Ledger>, limit: u64) -> Result<Budget> {
        let budget = Budget {
            device: self.clone(),
            ledger,
        };
        budget.set_limit(limit)?;
        let mut budgets = self.0.budgets.lock();
        budgets.retain(|budget| budget.strong_count() != 0);
        budgets.push(Arc::downgrade(&budget.ledger));
        Ok(budget)
    }

    /// The budgets that a handle, pool, buffer or charge still uses, oldest first.
    pub fn budgets(&self) -> Vec<Budget> {
        let ledgers: Vec<_> = (self.0.budgets.lock().iter().filter_map(Weak::upgrade)).collect();
        let budget = |ledger| Budget {
            device: self.clone(),
            ledger,
        };
        ledgers.into_iter().map(budget).collect()
    }
}

impl Budget {
    /// The name that it was made with.
    pub fn name(&self) -> &str {
        self.ledger.budget.as_deref().unwrap_or_default()
    }

    /// The device that it is a share of.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// What its pools and charges hold.
    pub fn usage(&self) -> Usage {
        self.ledger.usage()
    }

    /// Changes the limit, as [`Device::set_limit`] does.
    pub fn set_limit(&self, bytes: u64) -> Result<()> {
        let origin = format!("the budget {:?}", self.name()).into();
        self.device
            .move_limit(&self.ledger, Some(Limit { bytes, origin }))
    }
}

impl fmt::Debug for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Budget({:?}, {:?})", self.name(), self.usage())
    }
}
