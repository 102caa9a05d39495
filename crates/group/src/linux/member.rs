//! A device's membership: what it has been charged, and what it asks of the others.

use super::accounts::{NO_LIMIT, Table};
use super::file::unusable;
use super::messages::Request;
use super::seat::{Outcome, Seat};
use super::survey;
use crate::view::{Description, Terms};
use std::cmp::Reverse;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use stowage_core::internal::{Appeal, Group, Process, Shortage, background};
use stowage_core::{Error, Lock, LockGuard, Neighbour, Result};

/// Members that race each sleep for a random time, from up to this and doubling, and try again.
const FIRST_NAP_MICROS: u64 = 20;
const MOST_RACES: u32 = 8;
/// Removing a file takes microseconds, unless the process that does it is stopped.
const PATIENCE_FOR_REMOVAL: Duration = Duration::from_secs(1);

pub struct Member {
    name: String,
    path: PathBuf,
    limit: u64,
    /// The part of its description that never changes.
    pub identity: Description,
    /// As of the last look.
    room: AtomicU64,
    state: Lock<State>,
}

#[derive(Default)]
pub struct State {
    process: Process,
    /// A forked child has none until its first charge.
    pub seat: Option<Seat>,
    share: u64,
    /// What the device's ledger counts.
    charged: u64,
    /// The part of that which came through a fork, and is the parent's to count.
    inherited: u64,
    pub peak: u64,
    /// What the other members counted for at the last look.
    others: u64,
    /// One for each thread that is waiting.
    requests: Vec<Request>,
    serial: u32,
}

impl State {
    fn own(&self) -> u64 {
        self.charged - self.inherited
    }
}

fn being_removed(path: &Path) -> Error {
    unusable(path, &io::Error::other("another process is removing it"))
}

/// Seeded anew, since the children of one parent would draw the same numbers from their thread's.
fn random() -> fastrand::Rng {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap_or_default();
    fastrand::Rng::with_seed(now.as_nanos() as u64 ^ u64::from(std::process::id()) << 32)
}

impl Member {
    pub fn join(path: PathBuf, terms: &Terms, identity: Description) -> Result<Self> {
        let start = Instant::now();
        let seat = loop {
            match Seat::take(&path, terms.limit)? {
                Some(seat) => break seat,
                None if start.elapsed() > PATIENCE_FOR_REMOVAL => return Err(being_removed(&path)),
                None => std::thread::sleep(Duration::from_millis(1)),
            }
        };
        let member = Self {
            name: terms.name.clone(),
            path,
            limit: seat.limit,
            identity,
            room: AtomicU64::new(0),
            state: Lock::new(State {
                process: Process::current(),
                ..State::default()
            }),
        };
        member.sit(&mut member.state(), seat);
        member.look();
        Ok(member)
    }

    fn sit(&self, state: &mut State, seat: Seat) {
        // Answers to the slot's last member are then not taken for answers to this one.
        state.serial = random().u32(..);
        state.seat = Some(seat);
        self.publish(state, self.identity.clone());
    }

    /// Writes the member's description. The accounts do not depend on it, so a failure is no error.
    pub fn publish(&self, state: &State, mut description: Description) {
        if let Some(seat) = &state.seat {
            (description.pid, description.peak_bytes) = (std::process::id(), state.peak);
            _ = (seat.file.messages()).write_description(seat.slot, description);
        }
    }

    pub fn state(&self) -> LockGuard<'_, State> {
        let mut state = self.state.lock();
        if !state.process.is_current() {
            *state = State {
                process: Process::current(),
                charged: state.charged,
                inherited: state.charged,
                ..State::default()
            };
        }
        state
    }

    /// Gives a forked child a seat of its own, unless the file is being removed just now.
    fn seated(&self) -> Result<LockGuard<'_, State>> {
        let mut state = self.state();
        if state.seat.is_none()
            && let Some(seat) = Seat::take(&self.path, Some(self.limit))?
        {
            self.sit(&mut state, seat);
            drop(state);
            background::wake();
            state = self.state();
        }
        Ok(state)
    }

    fn note_room(&self, state: &State) -> u64 {
        let room = match self.limit {
            // It still moves with what the others hold, which tells a waiting request to try again.
            NO_LIMIT => u64::MAX - state.others,
            limit => {
                (limit.saturating_sub(state.others).max(state.share)).saturating_sub(state.own())
            }
        };
        self.room.store(room, Relaxed);
        room
    }

    /// Keeps `share` bytes for this member from now on, or returns false if they do not fit.
    pub fn reserve(&self, share: u64) -> Result<bool> {
        if !self.charge(share)? {
            return Ok(false);
        }
        let state = &mut *self.state();
        (state.share, state.charged, state.peak) = (share, 0, 0);
        self.note_room(state);
        (state.seat.iter_mut()).try_for_each(|seat| seat.declare_share(share))?;
        Ok(true)
    }

    fn try_to_charge(&self, bytes: u64) -> Result<Outcome> {
        let state = &mut *self.seated()?;
        let claim = state.own().saturating_add(bytes);
        let Some(seat) = &mut state.seat else {
            return Ok(Outcome::Raced);
        };
        let mut outcome = Outcome::Granted;
        if claim > seat.claim() {
            (outcome, state.others) = seat.raise(claim)?;
        }
        if outcome == Outcome::Granted {
            state.charged += bytes;
            // A process that lives only for a moment leaves this much of a trace.
            let is_first = state.peak == 0;
            state.peak = state.peak.max(claim);
            if is_first {
                self.publish(state, self.identity.clone());
            }
        }
        self.note_room(state);
        Ok(outcome)
    }

    /// Writes one request that covers those of all waiting threads. With none left, the last stands
    /// for idle memory alone, until it has been answered once.
    fn post(state: &State, last: Request) {
        let Some(seat) = &state.seat else { return };
        let targets = state.requests.iter().map(|request| request.target);
        let request = Request {
            serial: state.serial,
            target: targets.min().unwrap_or(last.target),
            may_evict: state.requests.iter().any(|request| request.may_evict),
        };
        _ = seat.file.messages().write_request(seat.slot, request);
    }
}

impl Group for Member {
    fn name(&self) -> &str {
        &self.name
    }

    fn limit(&self) -> Option<u64> {
        (self.limit != NO_LIMIT).then_some(self.limit)
    }

    fn charge(&self, bytes: u64) -> Result<bool> {
        for race in 0..MOST_RACES {
            match self.try_to_charge(bytes)? {
                Outcome::Raced => {
                    let micros = random().u64(..FIRST_NAP_MICROS << race);
                    std::thread::sleep(Duration::from_micros(micros));
                }
                outcome => return Ok(outcome == Outcome::Granted),
            }
        }
        Ok(false)
    }

    fn refund(&self, bytes: u64) {
        let state = &mut *self.state();
        state.charged = state.charged.saturating_sub(bytes);
        state.inherited = state.inherited.min(state.charged);
        let claim = state.own().max(state.share);
        if let Some(seat) = state.seat.as_mut().filter(|seat| claim < seat.claim()) {
            seat.lower(claim);
        }
        self.note_room(state);
    }

    fn room(&self) -> u64 {
        self.room.load(Relaxed)
    }

    fn look(&self) -> u64 {
        // A failure leaves the room open, so that the charge which follows reports it.
        let state = &mut *self.seated().unwrap_or_else(|_| self.state());
        state.others = (state.seat.as_ref()).map_or(0, |seat| seat.others().unwrap_or(0));
        self.note_room(state)
    }

    fn ask(&self, shortage: Shortage, may_evict: bool) -> Option<Box<dyn Appeal + '_>> {
        let state = &mut *self.state();
        let seat = state.seat.as_ref()?;
        let others = seat.others().ok()?;
        let target = match shortage {
            Shortage::Limit(all) => self
                .limit
                .checked_sub(all.saturating_sub(state.inherited))?,
            Shortage::Driver(bytes) => others.saturating_sub(bytes),
        };
        let shares = seat.file.accounts().sum(Table::Shares).ok()?;
        if target < shares && matches!(shortage, Shortage::Limit(_)) || others == shares {
            return None;
        }
        state.serial = state.serial.wrapping_add(1);
        let request = Request {
            serial: state.serial,
            target,
            // Nobody loses live data for a request that all of it would not serve.
            may_evict: may_evict && !matches!(shortage, Shortage::Driver(bytes) if bytes > others),
        };
        state.requests.push(request);
        Self::post(state, request);
        Some(Box::new(Posted(self, request)))
    }

    fn neighbours(&self) -> Vec<Neighbour> {
        let members = (self.state().seat.as_ref()).map(|seat| survey::members(&seat.file));
        let mut members = members.and_then(Result::ok).unwrap_or_default();
        members.retain(|(_, member)| member.charged_bytes != 0);
        members.sort_by_key(|(_, member)| Reverse(member.charged_bytes));
        let neighbours = members.into_iter().map(|(_, member)| {
            let (mut neighbour, said) = (Neighbour::default(), member.description);
            (neighbour.pid, neighbour.command) = (said.pid, said.command);
            neighbour.bytes = member.charged_bytes;
            neighbour.largest_holder = said.holders.into_iter().next().map(|holder| holder.name);
            neighbour
        });
        neighbours.collect()
    }
}

struct Posted<'a>(&'a Member, Request);

impl Appeal for Posted<'_> {
    fn is_answered(&self) -> bool {
        let state = self.0.state();
        let Some(seat) = &state.seat else { return true };
        let answers = seat.file.messages().answers(seat.slot).unwrap_or_default();
        // An answer to a later request covers this one too.
        let age = |serial: u32| state.serial.wrapping_sub(serial);
        let mut is_answered = true;
        _ = seat.file.accounts().scan(Table::Claims, |slot, bytes| {
            let answer = answers.get(slot);
            is_answered &= bytes == 0 || answer.is_some_and(|&it| age(it) <= age(self.1.serial));
        });
        is_answered
    }
}

impl Drop for Posted<'_> {
    fn drop(&mut self) {
        let state = &mut *self.0.state();
        state.requests.retain(|request| *request != self.1);
        Member::post(state, self.1);
    }
}
