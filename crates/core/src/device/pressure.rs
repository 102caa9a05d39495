//! What a request does when it does not fit: reclaim, offload weights, call back, evict, ask other
//! processes, wait in turn, explain.

use super::account::Account;
use super::callbacks::{self, Pressure};
use super::explain::{Ask, Diagnosis};
use super::group::{Appeal, Group, Shortage};
use super::ledger::Ledger;
use super::wait::Wait;
use crate::driver::{Cause, Error, ErrorKind, Refusal, Result};
use std::ops::ControlFlow::{self, Break, Continue};
use std::time::{Duration, Instant};

/// A neighbour answers in a few milliseconds, unless it is stopped or evicting. A request waits this
/// long for it before it turns to its other means.
const PATIENCE_FOR_NEIGHBOURS: Duration = Duration::from_millis(50);

/// The pool that a request was made to.
#[doc(hidden)]
pub trait Requester {
    type Found;

    /// Looks for the memory. It is `short` after a refusal, and then takes no more than it must.
    fn attempt(&self, short: bool) -> Result<Self::Found>;

    /// Gives back the idle memory that has just failed to serve the request.
    fn reclaim(&self) {}

    fn largest_free_range(&self) -> u64 {
        0
    }
}

/// Serves a request, or says why it cannot.
#[doc(hidden)]
#[inline]
pub fn obtain<R: Requester>(account: &Account, ask: Ask<'_>, requester: &R) -> Result<R::Found> {
    let may_go_first = ask.size <= account.ledger.fast_path_ceiling();
    let refusal = match may_go_first.then(|| requester.attempt(false)) {
        Some(Err(error)) if error.kind() == ErrorKind::OutOfMemory => Some(error),
        Some(answer) => return answer,
        None => None,
    };
    obtain_under_pressure(account, ask, requester, refusal)
}

/// `refusal` is the result of an attempt already made.
#[cold]
fn obtain_under_pressure<R: Requester>(
    account: &Account,
    ask: Ask<'_>,
    requester: &R,
    refusal: Option<Error>,
) -> Result<R::Found> {
    let connection = &account.device.0.connection;
    connection.check_alive()?;
    account.check_can_fit(ask.size)?;
    let mut search = Search {
        account,
        ask,
        requester,
        refusal,
        seen: None,
        appeal: None,
    };
    if let Break(answer) = search.run() {
        return answer;
    }
    connection.check_alive()?;
    connection.meter.failures.add();
    let refusal = search
        .refusal
        .unwrap_or_else(|| Error::refused_by(Refusal::Limit, ""));
    if refusal.refusal() == Refusal::Driver {
        // Whoever else uses the device is short of memory too.
        connection.log_failure(account.device.empty_page_store());
    }
    let diagnosis = Diagnosis::new(account, ask.size, &refusal);
    let report = diagnosis.report(account, ask, &refusal, requester.largest_free_range());
    Err(refusal.explained(report))
}

struct Search<'a, R> {
    account: &'a Account,
    ask: Ask<'a>,
    requester: &'a R,
    refusal: Option<Error>,
    /// The count of [`changes`](Self::changes) before the last attempt.
    seen: Option<u64>,
    appeal: Option<Box<dyn Appeal + 'a>>,
}

/// A final answer, or to go on.
type Step<R> = ControlFlow<Result<<R as Requester>::Found>>;

impl<'a, R: Requester> Search<'a, R> {
    fn run(&mut self) -> Step<R> {
        if !self.ask.retry {
            self.first_attempts()?;
            self.offload(Duration::ZERO)?;
            // It waits for nobody, but the next try may find the neighbours' idle memory.
            self.appeal(false);
            return Continue(());
        }
        let mut wait = Wait::new(self.account, self.ask);
        while !wait.begin_try() {
            wait.nap(false, false);
        }
        self.first_attempts()?;
        wait.end_try();
        wait.note_live_bytes(self.rivals_live_bytes());
        self.ask_neighbours(&mut wait, false)?;
        if wait.begin_try() {
            self.offload(wait.time_left())?;
            wait.end_try();
        }
        let may_call_back = !callbacks::is_in_callback();
        let on_pressure = self.account.device.0.callbacks.on_pressure();
        if let Some(callback) = on_pressure.filter(|_| may_call_back) {
            callbacks::run(wait.deadline(), || callback(&self.pressure()));
        }
        // The first and last looks are made in any case: another process's frees show nowhere here.
        let mut is_first = true;
        loop {
            let is_last = wait.is_over();
            if wait.begin_try() {
                let has_attempted =
                    self.reclaim_and_attempt(std::mem::take(&mut is_first) || is_last)?;
                self.offload(wait.time_left())?;
                wait.end_try();
                if has_attempted && may_call_back {
                    self.evict(&wait)?;
                }
            }
            if is_last {
                return Continue(());
            }
            let may_evict = may_call_back && !wait.has_timed_out();
            let may_get_more = self.ask_neighbours(&mut wait, may_evict)?;
            // A diagnosis takes every pool's lock, so it is made only once its answer matters.
            let has_timed_out = wait.has_timed_out();
            let is_draining = (has_timed_out || !self.ask.waits_for_threads)
                && self
                    .diagnose()
                    .is_some_and(|diagnosis| diagnosis.is_draining);
            if !self.ask.waits_for_threads && !is_draining && !may_get_more {
                // The streams may have finished just now.
                self.reclaim_and_attempt(false)?;
                return self.offload(Duration::ZERO);
            }
            wait.note_live_bytes(self.rivals_live_bytes());
            wait.nap(has_timed_out, is_draining);
        }
    }

    fn group(&self) -> Option<&'a dyn Group> {
        self.account.device.ledger(self.account.space).group()
    }

    /// Asks the group's other processes for memory, if theirs would help.
    fn appeal(&mut self, may_evict: bool) {
        let shortage = self
            .refusal
            .as_ref()
            .and_then(|error| match error.refusal() {
                Refusal::Group => Some(Shortage::Limit(error.would_hold())),
                Refusal::Driver => Some(Shortage::Driver(self.account.round_size(self.ask.size))),
                _ => None,
            });
        self.appeal = (self.group().zip(shortage)).and_then(|(group, it)| group.ask(it, may_evict));
    }

    /// Appeals, and attempts while the answers come. It says whether to ask again.
    fn ask_neighbours(
        &mut self,
        wait: &mut Wait<'_>,
        may_evict: bool,
    ) -> ControlFlow<Result<R::Found>, bool> {
        let Some(group) = self.group() else {
            return Continue(false);
        };
        let (start, room) = (Instant::now(), group.look());
        // A driver may free a killed member's memory well after the accounts have.
        let is_unexpected = self.refused_by() == Some(Refusal::Driver) && group.limit().is_some();
        self.appeal(may_evict && self.could_use_eviction(true));
        loop {
            let is_answered = (self.appeal.as_ref()).is_none_or(|appeal| appeal.is_answered());
            let is_late = start.elapsed() > PATIENCE_FOR_NEIGHBOURS || wait.has_timed_out();
            self.attempt_if_changed(is_unexpected && is_late)?;
            if is_late || is_answered && !is_unexpected {
                let has_moved = self.appeal.is_some() && group.room() != room;
                return Continue(!wait.has_timed_out() && (is_late || has_moved));
            }
            wait.nap(false, false);
        }
    }

    fn first_attempts(&mut self) -> Step<R> {
        self.seen = Some(self.changes());
        if self.refusal.is_none() {
            self.attempt(false)?;
        }
        // Only the driver is worth sparing a second question.
        let by_driver = self.refused_by() == Some(Refusal::Driver);
        self.reclaim_and_attempt(!by_driver).map_continue(drop)
    }

    fn refused_by(&self) -> Option<Refusal> {
        self.refusal.as_ref().map(Error::refusal)
    }

    /// Attempts if anything has changed since the last time, or is `forced` to, and says if it did.
    /// The device's pools give up what is missing, and twice as much each time that is not enough.
    fn reclaim_and_attempt(&mut self, forced: bool) -> ControlFlow<Result<R::Found>, bool> {
        self.account.device.0.page_store.note_shortage();
        self.requester.reclaim();
        let mut has_attempted = self.attempt_if_changed(forced)?;
        // An engine's own allocator empties its cache now, and later captures count on that room.
        let mut wanted = match self.account.device.tracks_all_work() {
            true => u64::MAX,
            false => self.missing_bytes(),
        };
        loop {
            let (has_released, could_trim_more) = self.release_idle(wanted);
            // A whole trim also gives back addresses, which no counter shows.
            let lacks_addresses = self.refused_by() == Some(Refusal::AddressSpace);
            has_attempted |= self.attempt_if_changed(forced && lacks_addresses)?;
            wanted = match (could_trim_more && wanted != u64::MAX, has_released) {
                (false, _) => return Continue(has_attempted),
                (true, true) => wanted.saturating_mul(2),
                (true, false) => u64::MAX,
            };
        }
    }

    /// Takes what is missing from offloaded weights, and as much again each time that is not enough.
    fn offload(&mut self, patience: Duration) -> Step<R> {
        let (account, start, mut total) = (self.account, Instant::now(), 0);
        let (clients, ledger) = (
            &account.core().connection.clients,
            account.contested_ledger(self.ask.size),
        );
        while let Some(by @ (Refusal::Limit | Refusal::Group | Refusal::Driver)) = self.refused_by()
            && clients.weights(ledger).0 != 0
        {
            let free = (by == Refusal::Driver).then(|| account.device.free_memory());
            let missing = self
                .missing_bytes()
                .saturating_sub(free.flatten().unwrap_or(0));
            let (wanted, left) = (
                missing.max(total).max(1),
                patience.saturating_sub(start.elapsed()),
            );
            let released = clients.offload(ledger, wanted, left, u64::MAX);
            if released != 0 {
                self.attempt(true)?;
            }
            if released < wanted {
                break;
            }
            total += released;
        }
        Continue(())
    }

    fn missing_bytes(&self) -> u64 {
        let account = self.account;
        let available = match self.refused_by() {
            Some(Refusal::Limit | Refusal::Group) => account.ledger.least_room(),
            _ => account.device.ledger(account.space).stored(),
        };
        let needed = account.round_size(self.ask.size);
        needed.saturating_sub(available).max(1)
    }

    /// Trims the pools in the request's way by `bytes` in all. It says whether any gave memory up,
    /// and whether any was left some.
    fn release_idle(&self, bytes: u64) -> (bool, bool) {
        let connection = &self.account.device.0.connection;
        let rivals = (connection.clients).under(self.account.contested_ledger(self.ask.size));
        let (mut released, mut has_spared) = (0, false);
        for rival in rivals {
            let Some(left) = bytes.checked_sub(released).filter(|&left| left != 0) else {
                return (true, true);
            };
            let held = rival.ledger().held();
            has_spared |= held > left;
            connection.log_failure(rival.trim(held.saturating_sub(left), Duration::ZERO));
            released += held.saturating_sub(rival.ledger().held());
        }
        (released != 0, has_spared)
    }

    fn attempt_if_changed(&mut self, forced: bool) -> ControlFlow<Result<R::Found>, bool> {
        let changes = self.changes();
        let is_worthwhile = self.seen.replace(changes) != Some(changes) || forced;
        if is_worthwhile {
            self.attempt(true)?;
        }
        Continue(is_worthwhile)
    }

    fn attempt(&mut self, short: bool) -> Step<R> {
        match self.requester.attempt(short) {
            Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                self.refusal = Some(error);
                match self.account.device.0.connection.check_alive() {
                    Ok(()) => Continue(()),
                    Err(lost) => Break(Err(lost)),
                }
            }
            answer => Break(answer),
        }
    }

    fn evict(&mut self, wait: &Wait<'_>) -> Step<R> {
        let device = &self.account.device.0;
        let whole = self.account.device.ledger(self.account.space);
        for evict in device.callbacks.evictors() {
            loop {
                if !self.could_use_eviction(!wait.is_over()) {
                    return Continue(());
                }
                let may_wait = !wait.has_timed_out();
                let (live, changes) = (self.live_bytes(whole), self.changes());
                let parts = callbacks::parts_returned_by_this_thread();
                if !callbacks::run(wait.deadline(), || evict(&self.pressure())) {
                    break;
                }
                // Other threads may hide what it freed. They are not let do that for ever.
                let has_freed = self.live_bytes(whole) < live
                    || callbacks::parts_returned_by_this_thread() != parts;
                if !(has_freed || may_wait && self.changes() != changes) {
                    break;
                }
                device.connection.meter.evictions.add();
                self.reclaim_and_attempt(true)?;
            }
        }
        Continue(())
    }

    /// Evicting more is no use when enough is already on its way back, or nothing can be released.
    fn could_use_eviction(&self, may_wait: bool) -> bool {
        match self.diagnose().map(|diagnosis| diagnosis.cause) {
            Some(Cause::PendingStreams) => !may_wait,
            Some(Cause::GraphCapture) => self.account.device.0.gate.is_open(),
            _ => true,
        }
    }

    fn diagnose(&self) -> Option<Diagnosis<'_>> {
        Some(Diagnosis::new(
            self.account,
            self.ask.size,
            self.refusal.as_ref()?,
        ))
    }

    fn rivals_live_bytes(&self) -> u64 {
        self.live_bytes(self.account.contested_ledger(self.ask.size))
    }

    /// The bytes of buffers and charges.
    fn live_bytes(&self, ledger: &Ledger) -> u64 {
        let clients = &self.account.device.0.connection.clients;
        clients.activity(ledger).live_bytes + ledger.outside()
    }

    /// A count of all that could let a failed request succeed.
    fn changes(&self) -> u64 {
        let device = &self.account.device;
        let connection = &device.0.connection;
        let frees = connection
            .clients
            .activity(device.ledger(self.account.space))
            .frees;
        let room = self.group().map_or(0, Group::look);
        connection.progress().wrapping_add(frees).wrapping_add(room)
    }

    fn pressure(&self) -> Pressure {
        let budget = self.account.ledger.enclosing_budget();
        Pressure {
            requested_bytes: self.ask.size,
            space: self.account.space,
            timeout: self.ask.timeout.or(self.account.device.chosen_timeout()),
            budget: budget.and_then(|ledger| Some(ledger.budget.as_deref()?.to_owned())),
        }
    }
}
