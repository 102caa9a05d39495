//! A device as a member of a group: it joins, and gives memory when another process is short.

use super::callbacks::{self, Pressure};
use super::clients::{Breakdown, Coverage};
use super::group::Group;
use super::handle::Device;
use crate::driver::{Holder, Result, Space};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The longest that evictors may wait on a neighbour's behalf. They hold up the background thread.
const PATIENCE_FOR_EVICTORS: Duration = Duration::from_secs(1);

impl Device {
    /// Charges all later device memory to a group too. The device must hold none yet.
    #[doc(hidden)]
    pub fn join(&self, group: Arc<dyn Group>) -> Result<()> {
        self.ledger(Space::Device).join(group)?;
        self.0.connection.clients.note_new_limit();
        Ok(())
    }

    /// The name of the group that the device shares its limit with.
    pub fn group(&self) -> Option<&str> {
        self.ledger(Space::Device).group().map(Group::name)
    }

    /// Gives memory back until a neighbour is `missing` none: idle memory, offloaded weights, and then
    /// what evictors free. It returns false if more will come once streams have finished.
    #[doc(hidden)]
    pub fn give_way(&self, missing: impl Fn() -> u64, may_evict: bool) -> bool {
        let (connection, ledger) = (&self.0.connection, self.ledger(Space::Device));
        // Returns the bytes that are missing still, and those that only wait for streams.
        let release_idle = || {
            let clients = connection.clients.under(ledger);
            for client in &clients {
                if missing() > ledger.stored() {
                    let target =
                        (client.ledger().held() + ledger.stored()).saturating_sub(missing());
                    connection.log_failure(client.trim(target, Duration::ZERO));
                }
            }
            let lacking = missing().saturating_sub(ledger.stored());
            (connection.clients).offload(ledger, lacking, Duration::ZERO, u64::MAX);
            let draining = clients.iter().map(|client| client.breakdown());
            let pending = draining
                .filter(Breakdown::is_draining)
                .map(|one| one.pending_bytes);
            let pending: u64 = pending.sum();
            connection.log_failure(self.0.page_store.release(missing(), &self.0.gate));
            (missing(), pending)
        };
        let deadline = Instant::now() + self.retry_timeout().min(PATIENCE_FOR_EVICTORS);
        let (mut bytes, mut pending) = release_idle();
        for evict in self.0.callbacks.evictors().filter(|_| may_evict) {
            while bytes > pending && self.0.gate.is_open() && Instant::now() < deadline {
                let pressure = Pressure {
                    requested_bytes: bytes - pending,
                    space: Space::Device,
                    budget: None,
                    timeout: self.chosen_timeout(),
                };
                let held = ledger.held();
                let frees = connection.clients.activity(ledger).frees;
                let parts = callbacks::parts_returned_by_this_thread();
                if !callbacks::run(deadline, || evict(&pressure)) {
                    break;
                }
                (bytes, pending) = release_idle();
                if ledger.held() >= held
                    && connection.clients.activity(ledger).frees == frees
                    && callbacks::parts_returned_by_this_thread() == parts
                {
                    break;
                }
                connection.meter.evictions.add();
            }
        }
        bytes == 0 || pending == 0
    }

    /// The largest few holders, in a time that does not grow with the number of names.
    #[doc(hidden)]
    pub fn largest_holders(&self) -> Vec<Holder> {
        (self.0.connection.clients).holders(self.ledger(Space::Device), Coverage::Largest)
    }

    /// A handle that does not keep the device open.
    #[doc(hidden)]
    pub fn downgrade(&self) -> impl Fn() -> Option<Self> + Send + Sync + use<> {
        let core = Arc::downgrade(&self.0);
        move || core.upgrade().map(Self)
    }
}
