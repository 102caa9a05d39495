//! One request's time of waiting for memory, and its place in the queue.

use super::account::Account;
use super::backlog::Backlog;
use super::callbacks::{is_in_callback, within_deadline};
use super::explain::Ask;
use super::handle::LONGEST_TIMEOUT;
use super::queue::Ticket;
use crate::sync::Backoff;
use std::time::{Duration, Instant};

pub(super) struct Wait<'a> {
    account: &'a Account,
    size: u64,
    timeout: Duration,
    start: Instant,
    /// Whether the caller set the timeout. If not, the request outlasts it while the device works.
    is_strict: bool,
    is_overtime_allowed: bool,
    /// It waits only for the device, and so needs no time to pass first.
    skips_threads: bool,
    backlog: Backlog<'a>,
    queues: bool,
    ticket: Option<Ticket<'a>>,
    /// `None` until the first.
    backoff: Option<Backoff>,
}

impl<'a> Wait<'a> {
    pub fn new(account: &'a Account, ask: Ask<'_>) -> Self {
        let timeout = (ask.timeout).unwrap_or_else(|| account.device.retry_timeout());
        let timeout = within_deadline(timeout);
        let is_strict = ask.timeout.is_some() || account.device.chosen_timeout().is_some();
        let mut wait = Self {
            is_strict,
            is_overtime_allowed: !is_strict,
            skips_threads: !ask.waits_for_threads,
            backlog: Backlog::new(&account.device.0.timelines),
            account,
            size: ask.size,
            timeout: timeout.min(LONGEST_TIMEOUT),
            start: Instant::now(),
            // A callback's request would wait behind the one that called it.
            queues: ask.waits_for_threads && !timeout.is_zero() && !is_in_callback(),
            ticket: None,
            backoff: None,
        };
        if !account.device.0.queue.is_empty() {
            wait.join_queue();
        }
        wait
    }

    pub fn deadline(&self) -> Instant {
        self.start + self.timeout
    }

    pub fn time_left(&self) -> Duration {
        self.timeout.saturating_sub(self.start.elapsed())
    }

    pub fn has_timed_out(&self) -> bool {
        self.start.elapsed() >= self.timeout
    }

    pub fn is_over(&self) -> bool {
        self.has_timed_out() && !self.is_overtime_allowed
    }

    /// A request whose time is up tries out of turn, so that none fails with memory to spare.
    pub fn begin_try(&self) -> bool {
        let is_its_turn = |ticket: &Ticket<'_>| ticket.begin_try(&self.account.ledger);
        self.ticket.as_ref().is_none_or(is_its_turn) || self.has_timed_out()
    }

    /// Comes before any callback, which may wait for a thread that is in the queue.
    pub fn end_try(&self) {
        self.ticket.iter().for_each(Ticket::end_try);
    }

    /// Tells the queue that the request has been refused while so much is live.
    pub fn note_live_bytes(&mut self, live_bytes: u64) {
        self.join_queue();
        if let Some(ticket) = &self.ticket {
            let ledger = self.account.contested_ledger(self.size);
            ticket.note_refusal(ledger, live_bytes, self.timeout);
        }
    }

    /// `is_draining` says that the device is at work on freed memory which might serve.
    pub fn nap(&mut self, has_timed_out: bool, is_draining: bool) {
        let meter = &self.account.device.0.connection.meter;
        let left = self.time_left();
        let backoff = self.backoff.get_or_insert_with(|| {
            meter.waits.add();
            Backoff::new()
        });
        meter.time_waited.time(|| {
            if has_timed_out {
                self.is_overtime_allowed = !self.is_strict && is_draining && self.backlog.wait();
            } else {
                if is_draining && self.skips_threads {
                    // Some drivers' fences pass only in a wait. This one uses up no round.
                    Backlog::new(&self.account.device.0.timelines).wait();
                }
                backoff.sleep(left);
            }
        });
    }

    fn join_queue(&mut self) {
        if self.queues && self.ticket.is_none() {
            let device = &self.account.device.0;
            self.ticket = Some(device.queue.join(&device.connection.clients));
        }
    }
}
