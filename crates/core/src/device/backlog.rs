//! Waits for the device to finish with freed memory, for as long as that is sure to end.

use super::mark::Mark;
use super::timeline::Timelines;
use std::time::Duration;

/// Freed memory passes at most three fences in turn: of its declared streams, of its stream's
/// earlier frees, and its own. What is pending after a round more was freed since, by other threads.
const ROUNDS: u32 = 4;
/// How long one wait lasts before the caller looks again. It may need only some of the streams.
const SLICE: Duration = Duration::from_millis(1);

pub(super) struct Backlog<'a> {
    timelines: &'a Timelines,
    /// What this round still waits for.
    marks: Vec<Mark>,
    rounds_left: u32,
}

impl<'a> Backlog<'a> {
    pub fn new(timelines: &'a Timelines) -> Self {
        Self {
            timelines,
            marks: Vec::new(),
            rounds_left: ROUNDS,
        }
    }

    /// Waits briefly for the fences that the caller's last look at the pools has left. Returns false,
    /// with no wait, once more of that could gain nothing.
    pub fn wait(&mut self) -> bool {
        if self.marks.is_empty() {
            if self.rounds_left == 0 {
                return false;
            }
            self.rounds_left -= 1;
            self.marks = self.timelines.fenced_marks();
        }
        (self.marks).retain(|&mark| self.timelines.is_running(mark, SLICE));
        true
    }
}
