//! Times contenders on one trace, in turns, so that a noisy moment falls on all of them.

use crate::contenders::Contender;
use std::time::Instant;
use stowage_trace::{Event, Trace};

/// Passes before the first timed one. A pool may still be buying slack during these.
pub const WARM_UP: usize = 10;

/// Replays the trace once, and returns the nanoseconds per event.
pub type Pass<'a> = Box<dyn FnMut() -> f64 + 'a>;

pub fn pass<'a, C: Contender + 'a>(contender: C, trace: &'a Trace) -> Pass<'a> {
    let mut slots = empty_slots(trace);
    Box::new(move || timed_pass(&contender, trace, &mut slots))
}

pub fn empty_slots<T>(trace: &Trace) -> Vec<Option<T>> {
    std::iter::repeat_with(|| None)
        .take(trace.slot_count())
        .collect()
}

/// Frees what the trace leaves live afterwards, outside the time.
pub fn timed_pass<C: Contender>(
    contender: &C,
    trace: &Trace,
    slots: &mut [Option<C::Handle>],
) -> f64 {
    let start = Instant::now();
    run(contender, trace.events(), slots);
    let nanoseconds = start.elapsed().as_nanos() as f64;
    slots
        .iter_mut()
        .filter_map(Option::take)
        .for_each(|handle| contender.free(handle));
    nanoseconds / trace.event_count() as f64
}

#[inline(never)]
pub fn run<C: Contender>(contender: &C, events: &[Event], slots: &mut [Option<C::Handle>]) {
    for event in events {
        match *event {
            // The slot is empty, so there is nothing to drop.
            Event::Alloc { slot, size, .. } => {
                std::mem::forget(slots[slot as usize].replace(contender.allocate(size)))
            }
            Event::Free { slot, .. } => {
                if let Some(handle) = slots[slot as usize].take() {
                    contender.free(handle);
                }
            }
            _ => {}
        }
    }
}

/// The median time of each contender. Each turn is an untimed pass and then a timed one, so that
/// a contender is timed with its own state in the caches.
pub fn race<const N: usize>(mut passes: [Pass<'_>; N], rounds: usize) -> [f64; N] {
    passes
        .iter_mut()
        .for_each(|pass| (0..WARM_UP).for_each(|_| _ = pass()));
    let mut times = [const { Vec::new() }; N];
    for _ in 0..rounds {
        for (pass, times) in passes.iter_mut().zip(&mut times) {
            pass();
            times.push(pass());
        }
    }
    times.map(median)
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
