//! A device's clients: its pools, and their growable buffers.

use super::ledger::Ledger;
use crate::driver::{Holder, Result};
use crate::sync::Lock;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// Something that holds a device's memory, and can be asked about it or to give some back.
#[doc(hidden)]
pub trait Client: Send + Sync {
    fn ledger(&self) -> &Ledger;
    fn trim(&self, target: u64, patience: Duration) -> Result<()>;
    fn activity(&self) -> Activity;
    fn breakdown(&self) -> Breakdown;
    /// Its live buffers by name. A name may come more than once.
    fn holders(&self, coverage: Coverage) -> Vec<Holder>;
    /// The bytes whose contents nobody needs, each numbered by its region's id plus its offset.
    fn idle_ranges(&self) -> Vec<Range<u64>> {
        Vec::new()
    }
    /// Gives back the idle memory that it has not needed since the last call. It does not wait.
    /// Returns the bytes that it has needed since then, and no longer holds.
    fn trim_unneeded(&self) -> Result<u64> {
        Ok(0)
    }
    /// What it has, if it is a model's offloaded weights.
    fn weights(&self) -> Option<Offloaded> {
        None
    }
    /// Gives up `bytes` of weights that have a copy elsewhere, and returns how many it did. Those
    /// that streams keep for longer than `patience` count as pending.
    fn offload(&self, _bytes: u64, _patience: Duration) -> u64 {
        0
    }
}

#[derive(Clone, Copy, Default)]
#[doc(hidden)]
pub struct Offloaded {
    pub bytes: u64,
    pub resident_bytes: u64,
    /// It is higher for a model that was used later.
    pub last_use: u64,
}

/// The figures that are read without a lock.
#[derive(Clone, Copy, Default)]
#[doc(hidden)]
pub struct Activity {
    pub live_bytes: u64,
    pub allocations: u64,
    pub frees: u64,
}

impl std::iter::Sum for Activity {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, one| Self {
            live_bytes: sum.live_bytes + one.live_bytes,
            allocations: sum.allocations + one.allocations,
            frees: sum.frees + one.frees,
        })
    }
}

#[derive(Default)]
#[doc(hidden)]
pub struct Breakdown {
    pub live_bytes: u64,
    pub named_bytes: u64,
    pub pending_bytes: u64,
    pub padding_bytes: u64,
    /// Idle bytes that are kept for a captured graph.
    pub graph_bytes: u64,
}

impl Breakdown {
    /// Whether it has memory that only waits for streams. What a graph's pool has freed stays there.
    pub fn is_draining(&self) -> bool {
        self.pending_bytes != 0 && self.graph_bytes == 0
    }
}

#[derive(Clone, Copy)]
#[doc(hidden)]
pub enum Coverage {
    All,
    /// Only the largest few, in a time that does not grow with the number of names.
    Largest,
}

/// Largest first.
#[doc(hidden)]
pub fn sum_by_name(holders: impl IntoIterator<Item = Holder>) -> Vec<Holder> {
    let mut totals = BTreeMap::<String, (u64, u64)>::new();
    for holder in holders {
        let total = totals.entry(holder.name).or_default();
        *total = (total.0 + holder.bytes, total.1 + holder.buffers);
    }
    let holder = |(name, (bytes, buffers))| Holder::new(name, bytes, buffers);
    let mut holders: Vec<_> = totals.into_iter().map(holder).collect();
    holders.sort_by_key(|holder| Reverse(holder.bytes));
    holders
}

/// It holds them weakly, and keeps each one's [`Ledger::fast_path_ceiling`] right.
#[doc(hidden)]
pub struct Clients {
    largest_region: u64,
    state: Lock<State>,
}

#[derive(Default)]
struct State {
    clients: Vec<(Weak<dyn Client>, Weak<Ledger>)>,
    closings: usize,
}

impl Clients {
    pub fn new(largest_region: u64) -> Self {
        Self {
            largest_region,
            state: Lock::default(),
        }
    }

    pub fn add(&self, client: Weak<dyn Client>, ledger: &Arc<Ledger>) {
        let state = &mut *self.state.lock();
        state
            .clients
            .retain(|(client, _)| client.strong_count() != 0);
        self.set_ceiling(ledger, state.closings);
        state.clients.push((client, Arc::downgrade(ledger)));
    }

    /// Those that sleep hold nothing, and are left out.
    pub fn under(&self, ledger: &Ledger) -> Vec<Arc<dyn Client>> {
        let mut clients = self.awake_or_asleep_under(ledger);
        clients.retain(|client| !client.ledger().is_asleep());
        clients
    }

    pub fn awake_or_asleep_under(&self, ledger: &Ledger) -> Vec<Arc<dyn Client>> {
        let mut clients: Vec<_> = {
            let state = self.state.lock();
            (state
                .clients
                .iter()
                .filter_map(|(client, _)| client.upgrade()))
            .collect()
        };
        clients.retain(|client| client.ledger().is_under(ledger));
        clients
    }

    pub fn activity(&self, ledger: &Ledger) -> Activity {
        (self.under(ledger).iter().map(|client| client.activity())).sum()
    }

    pub fn holders(&self, ledger: &Ledger, coverage: Coverage) -> Vec<Holder> {
        sum_by_name((self.under(ledger).iter()).flat_map(|client| client.holders(coverage)))
    }

    /// The bytes of all offloaded weights, and of those that are on the device.
    pub fn weights(&self, ledger: &Ledger) -> (u64, u64) {
        let all = self.under(ledger).into_iter();
        (all.filter_map(|client| client.weights())).fold((0, 0), |sum, one| {
            (sum.0 + one.bytes, sum.1 + one.resident_bytes)
        })
    }

    /// Has the models that were last used `before` a moment give up `bytes` of weights, the least
    /// recently used first. It returns how many they did.
    pub fn offload(&self, ledger: &Ledger, bytes: u64, patience: Duration, before: u64) -> u64 {
        let mut models = self.under(ledger);
        models.retain(|model| model.weights().is_some_and(|own| own.last_use < before));
        models.sort_by_cached_key(|model| model.weights().map(|own| own.last_use));
        let (start, mut released, mut coming) = (Instant::now(), 0, 0);
        for model in models {
            if let left @ 1.. = bytes.saturating_sub(released + coming) {
                released += model.offload(left, patience.saturating_sub(start.elapsed()));
                coming += model.breakdown().pending_bytes * u64::from(patience.is_zero());
            }
        }
        released
    }

    /// Sends every request past the device, until as many calls of `open_fast_paths`.
    pub fn close_fast_paths(&self) {
        self.change(|closings| closings + 1);
    }

    pub fn open_fast_paths(&self) {
        self.change(|closings| closings - 1);
    }

    pub fn note_new_limit(&self) {
        self.change(|closings| closings);
    }

    fn change(&self, change: impl FnOnce(usize) -> usize) {
        let state = &mut *self.state.lock();
        state.closings = change(state.closings);
        for ledger in state
            .clients
            .iter()
            .filter_map(|(_, ledger)| ledger.upgrade())
        {
            self.set_ceiling(&ledger, state.closings);
        }
    }

    fn set_ceiling(&self, ledger: &Ledger, closings: usize) {
        ledger.set_fast_path_ceiling(match closings {
            0 if !ledger.is_asleep() => {
                (ledger.lowest_limit_bytes().unwrap_or(u64::MAX)).min(self.largest_region)
            }
            _ => 0,
        });
    }
}
