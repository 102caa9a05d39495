//! Finds out why a request did not fit.

use super::account::Account;
use super::clients::{Breakdown, Coverage};
use super::group::Group;
use super::ledger::Ledger;
use crate::driver::{Cause, Error, OutOfMemory, Refusal, Space};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// How many names an error lists.
const HOLDERS: usize = 5;

/// A request, as the wait for memory sees it.
#[derive(Clone, Copy)]
#[doc(hidden)]
pub struct Ask<'a> {
    pub size: u64,
    pub name: Option<&'a str>,
    pub retry: bool,
    pub timeout: Option<Duration>,
    pub waits_for_threads: bool,
}

/// The state of the limit, or the device, that a request met.
pub(super) struct Diagnosis<'a> {
    ledger: &'a Ledger,
    breakdown: Breakdown,
    outside: u64,
    held: u64,
    pub cause: Cause,
    /// The request might fit once the device has finished with what was freed.
    pub is_draining: bool,
}

impl<'a> Diagnosis<'a> {
    pub fn new(account: &'a Account, size: u64, refusal: &Error) -> Self {
        let device = &account.device;
        let by_driver = !matches!(
            refusal.refusal(),
            Refusal::Limit | Refusal::Group | Refusal::Release
        );
        let by_group = refusal.refusal() == Refusal::Group;
        let tightest = (account.ledger.chain())
            .filter(|ledger| !by_driver && ledger.limit_bytes().is_some())
            .filter(|ledger| !by_group || ledger.group().is_some())
            .min_by_key(|ledger| ledger.room());
        let ledger = tightest.unwrap_or(device.ledger(account.space));
        let (mut breakdown, mut has_pending) = (Breakdown::default(), false);
        for client in device.0.connection.clients.under(ledger) {
            let one = client.breakdown();
            has_pending |= one.is_draining();
            breakdown.live_bytes += one.live_bytes;
            breakdown.named_bytes += one.named_bytes;
            breakdown.pending_bytes += one.pending_bytes;
            breakdown.padding_bytes += one.padding_bytes;
            breakdown.graph_bytes += one.graph_bytes;
        }
        let (outside, held) = (ledger.outside(), ledger.held());
        let limit = (tightest.and_then(Ledger::limit_bytes)).unwrap_or(device.info().total_memory);
        let capacity = match ledger.group().filter(|_| by_group) {
            Some(group) => limit.min((held + ledger.promised()).saturating_add(group.room())),
            None => limit,
        };
        let taken = breakdown.live_bytes + breakdown.padding_bytes + outside + ledger.promised();
        let spare = capacity.saturating_sub(taken + size);
        let cause = if taken + size > limit {
            Cause::TooMuchLive
        } else if taken + size > capacity {
            Cause::AnotherProcess
        } else if refusal.refusal() == Refusal::AddressSpace {
            Cause::AddressSpace
        } else if refusal.refusal() == Refusal::Release {
            Cause::PendingStreams
        } else if refusal.refusal() == Refusal::Driver
            && refusal.would_hold().max(held + size) <= capacity
        {
            Cause::AnotherProcess
        } else if breakdown.graph_bytes > spare || !device.0.gate.is_open() {
            Cause::GraphCapture
        } else if breakdown.pending_bytes >= size || breakdown.pending_bytes > spare {
            Cause::PendingStreams
        } else if capacity < limit && refusal.would_hold() <= limit {
            Cause::AnotherProcess
        } else if spare < capacity / 100 {
            Cause::TooMuchLive
        } else {
            Cause::Fragmentation
        };
        Self {
            ledger,
            breakdown,
            outside,
            held,
            cause,
            is_draining: cause == Cause::PendingStreams
                || has_pending && taken + size <= capacity && device.0.gate.is_open(),
        }
    }

    pub fn report(
        self,
        account: &Account,
        ask: Ask<'_>,
        refusal: &Error,
        largest_free_range: u64,
    ) -> OutOfMemory {
        let (device, breakdown) = (&account.device, self.breakdown);
        let limit = match refusal.refusal() {
            Refusal::Group => self.ledger.group_limit(),
            _ => self.ledger.limit(),
        };
        let group = (self.ledger.group()).filter(|_| refusal.refusal() != Refusal::Limit);
        let mut neighbours = group.map(Group::neighbours).unwrap_or_default();
        neighbours.truncate(HOLDERS);
        let coverage = if ask.retry {
            Coverage::All
        } else {
            Coverage::Largest
        };
        let mut holders = device.0.connection.clients.holders(self.ledger, coverage);
        holders.truncate(HOLDERS);
        let in_use =
            breakdown.live_bytes + breakdown.pending_bytes + breakdown.padding_bytes + self.outside;
        let is_device_memory = account.space == Space::Device;
        let (offloaded_bytes, resident_bytes) = device.0.connection.clients.weights(self.ledger);
        OutOfMemory {
            offloaded_bytes,
            resident_bytes,
            uploaded_bytes: device.0.connection.meter.uploaded_bytes.load(Relaxed),
            device: device.info().to_string(),
            space: account.space,
            requested_bytes: ask.size,
            name: ask.name.map(Into::into),
            limit: limit.as_ref().map(|limit| limit.bytes),
            limit_set_by: limit.map(|limit| limit.origin.to_string()),
            live_bytes: breakdown.live_bytes,
            cached_bytes: self.held.saturating_sub(in_use),
            padding_bytes: breakdown.padding_bytes,
            pending_bytes: breakdown.pending_bytes,
            charged_bytes: self.outside,
            private_idle_bytes: 0,
            largest_free_range,
            driver_free_bytes: device.free_memory().filter(|_| is_device_memory),
            holders,
            unnamed_bytes: breakdown.live_bytes.saturating_sub(breakdown.named_bytes),
            neighbours,
            cause: self.cause,
            refusal: (!matches!(refusal.refusal(), Refusal::Limit | Refusal::Group))
                .then(|| refusal.to_string()),
            could_page: is_device_memory
                && device.info().paging.is_some()
                && !account.pages.load(Relaxed),
        }
    }
}
