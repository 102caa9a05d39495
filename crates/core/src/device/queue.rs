//! The order in which requests that wait for memory are served.
//!
//! A request that has been refused is *starved*, and holds up later ones that compete with it, so
//! that what is freed adds up for it. A later one may itself hold the memory, and free it only once
//! it has had more. So while nothing is being freed, the others are let through half of the time.
//! They go one by one, and not while a starved request tries: in a slow driver, a crowd of them
//! would take the room that it needs and slow each of its calls.

use super::clients::Clients;
use super::ledger::Ledger;
use crate::sync::{Lock, Process, UnderWay};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The others are held, and let through, for this share of the starved request's timeout at a time.
const TURNS_IN_A_TIMEOUT: u32 = 8;
/// The same for the default timeout, so that a longer one does not stop a server for longer.
const LONGEST_TURN: Duration = Duration::from_millis(125);

#[derive(Default)]
pub(crate) struct Queue(Lock<State>);

#[derive(Default)]
struct State {
    next_number: u64,
    waiters: Vec<Waiter>,
    suspensions: UnderWay,
}

struct Waiter {
    number: u64,
    /// A forked child inherits waiters whose threads it does not have.
    process: Process,
    starved: Option<Starved>,
    /// It is trying while starved or out of turn, so no other is let through.
    bars_others: bool,
}

struct Starved {
    /// The budget or device whose memory it waits for.
    ledger: Arc<Ledger>,
    progress: Progress,
}

/// Whether what is freed is adding up for a starved request.
struct Progress {
    turn: Duration,
    last: Instant,
    /// The least that has been live since the others were last let through.
    least_live_bytes: u64,
}

impl Progress {
    fn lets_through(&self, now: Instant) -> bool {
        now.duration_since(self.last).as_nanos() / self.turn.as_nanos().max(1) % 2 == 1
    }

    fn note(&mut self, live_bytes: u64, now: Instant) {
        if self.lets_through(now) {
            self.least_live_bytes = live_bytes;
        } else if live_bytes < self.least_live_bytes {
            (self.least_live_bytes, self.last) = (live_bytes, now);
        }
    }
}

impl State {
    fn waiter(&mut self, number: u64) -> Option<&mut Waiter> {
        (self.waiters.iter_mut()).find(|waiter| waiter.number == number)
    }
}

/// A request's place in the queue.
pub(super) struct Ticket<'a> {
    queue: &'a Queue,
    clients: &'a Clients,
    number: u64,
}

impl Queue {
    pub(super) fn join<'a>(&'a self, clients: &'a Clients) -> Ticket<'a> {
        let process = Process::current();
        let state = &mut *self.0.lock();
        for orphan in state
            .waiters
            .extract_if(.., |waiter| waiter.process != process)
        {
            orphan
                .starved
                .iter()
                .for_each(|_| clients.open_fast_paths());
        }
        let number = state.next_number;
        state.next_number += 1;
        state.waiters.push(Waiter {
            number,
            process,
            starved: None,
            bars_others: false,
        });
        Ticket {
            queue: self,
            clients,
            number,
        }
    }

    /// Holds no request back during a wait for other threads, any of which may be in the queue.
    pub fn suspended<T>(&self, wait: impl FnOnce() -> T) -> T {
        self.0.lock().suspensions.begin();
        let result = wait();
        self.0.lock().suspensions.end();
        result
    }

    pub fn is_empty(&self) -> bool {
        self.0.lock().waiters.is_empty()
    }
}

impl Ticket<'_> {
    /// Whether a request to the pool of `ledger` may try now. If so, [`end_try`](Self::end_try)
    /// follows, unless the ticket is dropped.
    pub fn begin_try(&self, ledger: &Ledger) -> bool {
        let state = &mut *self.queue.0.lock();
        let first_rival = (state.waiters.iter())
            .take_while(|waiter| waiter.number != self.number)
            .filter_map(|waiter| waiter.starved.as_ref())
            .find(|starved| ledger.is_under(&starved.ledger));
        let is_out_of_turn = first_rival.is_some();
        let may_try = first_rival.is_none_or(|starved| {
            (state.suspensions.any() || starved.progress.lets_through(Instant::now()))
                && !state.waiters.iter().any(|waiter| waiter.bars_others)
        });
        if let Some(own) = state.waiter(self.number) {
            own.bars_others = may_try && (is_out_of_turn || own.starved.is_some());
        }
        may_try
    }

    pub fn end_try(&self) {
        if let Some(own) = self.queue.0.lock().waiter(self.number) {
            own.bars_others = false;
        }
    }

    /// Notes that the request waits for the memory under `ledger`, of which so much is live.
    pub fn note_refusal(&self, ledger: &Arc<Ledger>, live_bytes: u64, timeout: Duration) {
        let (state, now) = (&mut *self.queue.0.lock(), Instant::now());
        let Some(own) = state.waiter(self.number) else {
            return;
        };
        let mut progress = match own.starved.take() {
            Some(starved) => starved.progress,
            None => {
                self.clients.close_fast_paths();
                Progress {
                    turn: (timeout / TURNS_IN_A_TIMEOUT).min(LONGEST_TURN),
                    last: now,
                    least_live_bytes: live_bytes,
                }
            }
        };
        progress.note(live_bytes, now);
        let ledger = ledger.clone();
        own.starved = Some(Starved { ledger, progress });
    }
}

impl Drop for Ticket<'_> {
    fn drop(&mut self) {
        let mut state = self.queue.0.lock();
        let is_own = |waiter: &mut Waiter| waiter.number == self.number;
        let own = state.waiters.extract_if(.., is_own).next();
        if own.is_some_and(|own| own.starved.is_some()) {
            self.clients.open_fast_paths();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the others are let through after each look, given as milliseconds and live bytes.
    fn let_through<const N: usize>(looks: [(u64, u64); N]) -> [bool; N] {
        let start = Instant::now();
        let mut progress = Progress {
            turn: Duration::from_millis(100),
            last: start,
            least_live_bytes: 50,
        };
        looks.map(|(millis, live_bytes)| {
            let now = start + Duration::from_millis(millis);
            progress.note(live_bytes, now);
            progress.lets_through(now)
        })
    }

    #[test]
    fn frees_hold_the_others_back_even_if_less_was_live_before_they_were_let_through() {
        let looks = [(150, 90), (250, 80), (330, 70), (410, 60), (520, 60)];
        assert_eq!(let_through(looks), [true, false, false, false, true]);
    }

    #[test]
    fn frees_that_are_taken_again_do_not_hold_the_others_back() {
        let looks = [(30, 60), (60, 50), (110, 60), (140, 50), (170, 60)];
        assert_eq!(let_through(looks), [false, false, true, true, true]);
    }
}
