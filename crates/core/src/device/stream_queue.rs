//! Things that wait until streams have finished their earlier work.

use super::mark::{Mark, StreamId};
use super::timeline::Timelines;
use crate::sync::Lock;
use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::time::{Duration, Instant};

/// An item, and the marks that it waits for after the one that it is filed under.
type Waiting<T> = (T, Vec<Mark>);
/// A mark's stream and tick.
type Key = (StreamId, u64);

/// A stream's marks pass in order, so only its first needs a look, however many items wait.
#[doc(hidden)]
pub struct StreamQueue<T>(Lock<BTreeMap<Key, Vec<Waiting<T>>>>);

impl<T> Default for StreamQueue<T> {
    fn default() -> Self {
        Self(Lock::default())
    }
}

impl<T> StreamQueue<T> {
    pub fn push(&self, item: T, mut marks: Vec<Mark>) {
        // Streams are taken in the order of their ids, so that one sweep can see them all.
        marks.sort_by_key(|mark| Reverse(mark.stream));
        let first = marks.pop();
        let key = first.map_or((StreamId::NONE, 0), |mark| (mark.stream, mark.tick));
        self.0.lock().entry(key).or_default().push((item, marks));
    }

    /// Calls `look` with each item, under the queue's lock.
    pub fn map<R>(&self, look: impl Fn(&T) -> R) -> Vec<R> {
        let waiting = self.0.lock();
        waiting
            .values()
            .flatten()
            .map(|(item, _)| look(item))
            .collect()
    }

    /// Gives `finish` the items whose marks have all passed, waiting up to `patience` in all.
    pub fn collect(&self, timelines: &Timelines, patience: Duration, mut finish: impl FnMut(T)) {
        let start = (!patience.is_zero()).then(Instant::now);
        let left = || start.map_or(patience, |start| patience.saturating_sub(start.elapsed()));
        let next = |after| Some(*self.0.lock().range((after, Unbounded)).next()?.0);
        let mut after = Unbounded;
        while let Some((stream, tick)) = next(after) {
            if !timelines.all_pass(&[Mark { stream, tick }], left()) {
                after = Excluded((stream, u64::MAX));
                continue;
            }
            after = Excluded((stream, tick));
            let passed = self.0.lock().remove(&(stream, tick));
            for (item, mut marks) in passed.into_iter().flatten() {
                marks.retain(|&mark| mark != Mark { stream, tick });
                match marks.is_empty() {
                    true => finish(item),
                    false => self.push(item, marks),
                }
            }
        }
    }
}
