//! Shares of a device's limit, and memory taken outside any pool.

use super::account::Account;
use super::attempt::obtain_by;
use super::explain::Ask;
use super::handle::Device;
use super::ledger::{Ledger, Limit, Usage};
use crate::driver::{Error, ErrorKind, Refusal, Result, Size, Space};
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

/// Bytes that count against a limit although no pool holds them, such as a library's workspace.
/// Dropping it gives the room back.
#[must_use = "the charge ends when it is dropped"]
pub struct Charge {
    device: Device,
    ledger: Arc<Ledger>,
    bytes: u64,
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

    /// Counts `bytes` of device memory against the limit, trimming pools if that makes room.
    pub fn charge(&self, bytes: u64) -> Result<Charge> {
        self.charge_to(self.ledger(Space::Device), bytes)
    }

    pub(crate) fn charge_to(&self, ledger: &Arc<Ledger>, bytes: u64) -> Result<Charge> {
        let most = ledger
            .lowest_limit()
            .map_or(self.info().total_memory, |limit| limit.bytes);
        if bytes > most {
            let message = format!(
                "a charge of {} can never fit on {}, which allows {}",
                Size(bytes),
                self.info(),
                Size(most)
            );
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        for level in ledger.chain() {
            if let Some(limit) = level.limit() {
                self.shed(level, limit.bytes.saturating_sub(bytes))?;
            }
        }
        match ledger.charge_outside(bytes) {
            Err(error) if error.refusal() == Refusal::Group => {
                let ask = Ask {
                    size: bytes.min(self.0.connection.largest_region),
                    name: None,
                    retry: true,
                    timeout: None,
                    waits_for_threads: false,
                };
                let account = Account::new(self, Space::Device, ledger);
                obtain_by(&account, ask, || ledger.charge_outside(bytes))?;
            }
            charged => charged?,
        }
        Ok(Charge {
            device: self.clone(),
            ledger: ledger.clone(),
            bytes,
        })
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

    /// Counts `bytes` against this budget and the device's limit.
    pub fn charge(&self, bytes: u64) -> Result<Charge> {
        self.device.charge_to(&self.ledger, bytes)
    }
}

impl Charge {
    /// The bytes charged.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.ledger.give_outside(self.bytes);
        self.device.0.connection.note_progress();
    }
}

impl fmt::Debug for Budget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Budget({:?}, {:?})", self.name(), self.usage())
    }
}

impl fmt::Debug for Charge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Charge({})", Size(self.bytes))
    }
}
