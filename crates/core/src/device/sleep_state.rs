//! Whether a budget's memory is there, and who is using it.

use crate::driver::{Error, ErrorKind, Native, Result};
use crate::sync::{FOR_EVER, Lock, Process, UnderWay, wait_until};
use std::sync::{Arc, Weak};
use std::time::Duration;

pub(crate) struct SleepState {
    budget: String,
    state: Lock<State>,
    /// Each is a `RegionCore`, which lies on a higher floor.
    reservations: Lock<Vec<Weak<Native>>>,
}

#[derive(Default)]
struct State {
    phase: Phase,
    /// Stowage's own calls on the memory, which end by themselves.
    calls: UnderWay,
    /// The program's holds, which may last.
    holds: usize,
    /// The number of the sleep that is waiting for the holds to end.
    pending_sleep: Option<(u64, Process)>,
    sleeps_begun: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Default)]
pub(crate) enum Phase {
    #[default]
    Awake,
    /// One thread is putting the budget to sleep or waking it, and no other may change its mappings.
    Changing,
    Asleep,
}

/// Keeps the budget from falling asleep or waking during one of Stowage's calls.
#[doc(hidden)]
pub struct AwakeGuard<'a>(&'a SleepState);

/// Keeps the budget awake for the program.
pub(crate) struct Hold<'a>(&'a SleepState);

impl SleepState {
    pub fn new(budget: &str) -> Self {
        Self {
            budget: budget.into(),
            state: Lock::default(),
            reservations: Lock::default(),
        }
    }

    pub fn is_asleep(&self) -> bool {
        self.state.lock().phase != Phase::Awake
    }

    pub fn is_changing(&self) -> bool {
        self.state.lock().phase == Phase::Changing
    }

    pub fn keep_awake(&self) -> Result<AwakeGuard<'_>> {
        (self.guard(|phase| phase == Phase::Awake)).ok_or_else(|| self.asleep())
    }

    /// For unmapping, which a sleeping budget allows too.
    pub fn keep_unchanged(&self) -> Option<AwakeGuard<'_>> {
        self.guard(|phase| phase != Phase::Changing)
    }

    fn guard(&self, is_allowed: impl Fn(Phase) -> bool) -> Option<AwakeGuard<'_>> {
        let state = &mut *self.state.lock();
        is_allowed(state.phase).then(|| {
            state.calls.begin();
            AwakeGuard(self)
        })
    }

    /// A sleep that is already waiting goes first, or holds that overlap would keep it out for ever.
    pub(crate) fn hold(&self) -> Result<Hold<'_>> {
        let pending = self.state.lock().pending_sleep;
        if pending.is_some_and(|(_, process)| process.is_current()) {
            wait_until(FOR_EVER, || self.state.lock().pending_sleep != pending);
        }
        let mut state = self.state.lock();
        if state.phase != Phase::Awake {
            return Err(self.asleep());
        }
        state.holds += 1;
        Ok(Hold(self))
    }

    /// Waits up to `patience` for the holds to end, and then enters [`Phase::Changing`]. Returns
    /// false if they did not. One thread at a time may call it.
    pub(crate) fn begin_change(&self, patience: Duration) -> bool {
        {
            let state = &mut *self.state.lock();
            state.sleeps_begun += 1;
            state.pending_sleep = Some((state.sleeps_begun, Process::current()));
        }
        let has_begun = wait_until(patience, || {
            let state = &mut *self.state.lock();
            if state.holds == 0 {
                state.phase = Phase::Changing;
            }
            state.holds == 0
        });
        self.state.lock().pending_sleep = None;
        wait_until(FOR_EVER, || !(has_begun && self.state.lock().calls.any()));
        has_begun
    }

    pub(crate) fn end_change(&self, phase: Phase) {
        self.state.lock().phase = phase;
    }

    pub(crate) fn reservations(&self) -> Vec<Arc<Native>> {
        let reservations = self.reservations.lock();
        reservations.iter().filter_map(Weak::upgrade).collect()
    }

    pub(crate) fn add_reservation(&self, region: Weak<Native>) {
        let mut reservations = self.reservations.lock();
        if reservations.len() == reservations.capacity() {
            reservations.retain(|region| region.strong_count() != 0);
        }
        reservations.push(region);
    }

    fn asleep(&self) -> Error {
        let message = format!("the budget {:?} is asleep; wake it first", self.budget);
        Error::new(ErrorKind::Asleep, message)
    }
}

impl Drop for AwakeGuard<'_> {
    fn drop(&mut self) {
        self.0.state.lock().calls.end();
    }
}

impl Drop for Hold<'_> {
    fn drop(&mut self) {
        self.0.state.lock().holds -= 1;
    }
}
