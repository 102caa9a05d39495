//! A model among the device's other clients: it takes the room that they leave, and gives way to them.

use crate::frames::Counts;
use crate::order::Progress;
use crate::residency::{Residency, room_under};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use stowage_core::internal::{
    Account, Activity, Breakdown, Client, Coverage, Ledger, Mutex, Offloaded,
};
use stowage_core::{Error, Holder, Result};

/// Counts the uses of all models.
static CLOCK: AtomicU64 = AtomicU64::new(1);

pub struct Model {
    pub name: String,
    pub bytes: u64,
    /// What it would hold if all of it stayed on the device.
    whole_bytes: u64,
    pub account: Account,
    pub counts: Arc<Counts>,
    /// Zero until the first.
    last_use: AtomicU64,
    /// What it has been asked to give up, and will once its streams or its mutex allow.
    owed_bytes: AtomicU64,
    /// Held across driver calls. `None` after the teardown.
    pub residency: Mutex<Option<Residency>>,
}

/// Why a model looks for more room. Each reason lets it take other idle memory.
#[derive(Clone, Copy)]
enum Occasion {
    /// All of it.
    FirstUse,
    /// What the last pass did not need.
    NextPass,
    /// None.
    AfterAnotherModel,
}

impl Model {
    pub fn new(name: String, bytes: u64, residency: Residency) -> Arc<Self> {
        let model = Arc::new(Self {
            name,
            bytes,
            whole_bytes: residency.plan.bytes,
            account: residency.frames.account.clone(),
            counts: residency.frames.counts.clone(),
            last_use: AtomicU64::new(0),
            owed_bytes: AtomicU64::new(0),
            residency: Mutex::new(Some(residency)),
        });
        let (client, account) = (Arc::downgrade(&model), &model.account);
        (account.core().connection.clients).add(client, &account.ledger);
        model
    }

    pub fn with<T>(&self, work: impl FnOnce(&mut Residency) -> Result<T>) -> Result<T> {
        let residency = &mut *self.residency.lock()?;
        work(
            residency
                .as_mut()
                .ok_or_else(|| Error::invalid("the weights have been dropped"))?,
        )
    }

    /// Notes that a unit is about to be used, and says whether the last one was another.
    pub fn note_use(&self, unit: usize, is_captured: bool) -> Result<bool> {
        let now = CLOCK.fetch_add(1, Relaxed);
        let last = self.last_use.swap(now, Relaxed);
        let (progress, occasion) = self.with(|residency| {
            // A thread that keeps the mutex busy must not starve those who wait for room.
            if let owed @ 1.. = self.owed_bytes.load(Relaxed)
                && !is_captured
            {
                self.give_way(residency, owed, Duration::ZERO);
            }
            let progress = residency.order.note(unit);
            let occasion = match progress {
                _ if last == 0 => Some(Occasion::FirstUse),
                _ if is_captured || !residency.can_change() => None,
                Progress::NextPass => Some(Occasion::NextPass),
                _ if last + 1 != now && unit == residency.order.units[0] => {
                    Some(Occasion::AfterAnotherModel)
                }
                _ => None,
            };
            Ok((progress, occasion))
        })?;
        if let Some(occasion) = occasion {
            self.owed_bytes.store(0, Relaxed);
            let room = self.make_room(occasion, now);
            self.with(|residency| {
                residency.plan_for(room);
                Ok(())
            })?;
        }
        Ok(progress != Progress::SameUnit)
    }

    /// Takes what it lacks from idle memory, and from the models that were used before `now`.
    /// Returns the room that it may fill. It holds no mutex, since those models may be doing the same.
    fn make_room(&self, occasion: Occasion, now: u64) -> u64 {
        let (account, connection) = (&self.account, &self.account.core().connection);
        let mut lacking = self.whole_bytes.saturating_sub(account.ledger.held());
        if lacking == 0 {
            return 0;
        }
        let is_short = |ledger: &&Ledger| room_under(account, ledger) < lacking;
        let widest = account.parent.chain().filter(is_short).last();
        // What the others will soon ask for again, which would only push the weights back out.
        let mut needs = Vec::new();
        for client in connection.clients.under(widest.unwrap_or(&account.parent)) {
            connection.log_failure(match occasion {
                Occasion::FirstUse if widest.is_some() => client.trim(0, Duration::ZERO),
                Occasion::NextPass => client
                    .trim_unneeded()
                    .map(|bytes| needs.push((client, bytes))),
                _ => Ok(()),
            });
        }
        for ledger in account.parent.chain() {
            let under = needs
                .iter()
                .filter(|(client, _)| client.ledger().is_under(ledger));
            let needed: u64 = under.map(|(_, bytes)| bytes).sum();
            let short = (lacking + needed).saturating_sub(room_under(account, ledger));
            (connection.clients).offload(ledger, short, account.device.retry_timeout(), now);
            lacking = lacking.min(room_under(account, ledger).saturating_sub(needed));
        }
        lacking
    }

    /// Returns the bytes that it has given back.
    pub fn give_way(&self, residency: &mut Residency, bytes: u64, patience: Duration) -> u64 {
        let held = self.ledger().held();
        let pending = residency.give_way(bytes, patience);
        let released = held.saturating_sub(self.ledger().held());
        (self.owed_bytes).store(pending.min(bytes.saturating_sub(released)), Relaxed);
        released
    }
}

impl Client for Model {
    fn ledger(&self) -> &Ledger {
        &self.account.ledger
    }

    /// Weights are not idle memory.
    fn trim(&self, _: u64, _: Duration) -> Result<()> {
        Ok(())
    }

    fn activity(&self) -> Activity {
        Activity {
            live_bytes: self.breakdown().live_bytes,
            ..Activity::default()
        }
    }

    fn breakdown(&self) -> Breakdown {
        let held = self.ledger().held();
        let live_bytes = held.saturating_sub(self.owed_bytes.load(Relaxed));
        Breakdown {
            live_bytes,
            named_bytes: live_bytes,
            pending_bytes: held - live_bytes,
            ..Breakdown::default()
        }
    }

    fn holders(&self, _: Coverage) -> Vec<Holder> {
        let bytes = self.breakdown().live_bytes;
        Vec::from_iter((bytes != 0).then(|| Holder::new(self.name.clone(), bytes, 1)))
    }

    fn weights(&self) -> Option<Offloaded> {
        Some(Offloaded {
            bytes: self.bytes,
            resident_bytes: self.counts.resident_bytes.load(Relaxed),
            last_use: self.last_use.load(Relaxed),
        })
    }

    fn offload(&self, bytes: u64, patience: Duration) -> u64 {
        let (start, bytes) = (Instant::now(), bytes.min(self.ledger().held()));
        if bytes == 0 {
            return 0;
        }
        self.owed_bytes.fetch_max(bytes, Relaxed);
        let held = self.ledger().held();
        if let Ok(Some(mut guard)) = self.residency.lock_within(patience)
            && let Some(residency) = &mut *guard
        {
            let left = bytes.saturating_sub(held.saturating_sub(self.ledger().held()));
            self.give_way(residency, left, patience.saturating_sub(start.elapsed()));
        }
        held.saturating_sub(self.ledger().held())
    }
}
