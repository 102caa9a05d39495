//! When to stop. The clock only ever ends the work and never steers it, so plans repeat.

use std::time::{Duration, Instant};

/// Steps between readings of the clock.
const CLOCK_INTERVAL: u64 = 16;

/// Counts steps, each the placing of one buffer or one move of the search.
pub(crate) struct Budget {
    spent: u64,
    limit: u64,
    deadline: Option<Instant>,
}

/// The budget is used up.
#[derive(Debug)]
pub(crate) struct Spent;

impl Budget {
    pub fn new(steps: Option<u64>, time: Option<Duration>) -> Self {
        Self {
            spent: 0,
            limit: steps.unwrap_or(u64::MAX),
            deadline: time.and_then(|time| Instant::now().checked_add(time)),
        }
    }

    pub fn step(&mut self) -> Result<(), Spent> {
        let late = || {
            self.deadline
                .is_some_and(|deadline| Instant::now() >= deadline)
        };
        if self.spent == self.limit || (self.spent.is_multiple_of(CLOCK_INTERVAL) && late()) {
            return Err(Spent);
        }
        self.spent += 1;
        Ok(())
    }

    pub fn spent(&self) -> u64 {
        self.spent
    }
}
