//! Memory that is taken outside any pool, and counts against a limit all the same.

use super::account::Account;
use super::attempt::obtain_by;
use super::budget::Budget;
use super::explain::Ask;
use super::handle::Device;
use super::ledger::Ledger;
use crate::driver::{Error, ErrorKind, Refusal, Result, Size, Space};
use std::fmt;
use std::sync::Arc;

/// Bytes that count against a limit although no pool holds them, such as a library's workspace.
/// Dropping it gives the room back.
#[must_use = "the charge ends when it is dropped"]
pub struct Charge {
    device: Device,
    ledger: Arc<Ledger>,
    bytes: u64,
}

impl Device {
    /// Counts `bytes` of device memory against the limit, trimming pools if that makes room.
    pub fn charge(&self, bytes: u64) -> Result<Charge> {
        self.charge_to(self.ledger(Space::Device), bytes)
    }

    fn charge_to(&self, ledger: &Arc<Ledger>, bytes: u64) -> Result<Charge> {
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
    /// Counts `bytes` against this budget and the device's limit.
    pub fn charge(&self, bytes: u64) -> Result<Charge> {
        self.device.charge_to(&self.ledger, bytes)
    }
}

impl Account {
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

impl fmt::Debug for Charge {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Charge({})", Size(self.bytes))
    }
}
