//! How far the device is behind the host, and when the host has had to wait for it.

use crate::state::State;

/// The host counts as waiting once this many of its questions in one tick were answered "not yet".
const POLLS_IN_A_WAIT: u64 = 100;

#[derive(Default)]
pub struct Pace {
    pub now: u64,
    /// An event passes no sooner than this many ticks after it was recorded.
    pub lag: u64,
    /// Stalled streams go on when the host waits for them.
    pub gives_way: bool,
    pub host_waits: u64,
    /// What was recorded before this tick has passed, since the host waited for it.
    caught_up: u64,
    polls: u64,
}

impl Pace {
    pub fn tick(&mut self) {
        (self.now, self.polls) = (self.now + 1, 0);
    }

    pub fn is_due(&self, recorded_at: u64) -> bool {
        recorded_at + self.lag <= self.now || recorded_at < self.caught_up
    }

    pub fn catch_up(&mut self) {
        self.caught_up = self.now + 1;
    }
}

impl State {
    pub fn note_poll(&mut self) {
        self.pace.polls += 1;
        if self.pace.polls.is_multiple_of(POLLS_IN_A_WAIT) {
            self.note_host_wait();
        }
    }

    pub fn note_host_wait(&mut self) {
        self.pace.host_waits += 1;
        self.pace.catch_up();
        if self.pace.gives_way {
            (self.streams.by_id.values_mut()).for_each(|stream| stream.stalled = false);
        }
    }
}
