//! What a job that died would have gone on to ask for. No file shows it, but its past suggests it.

use super::growth::Growth;
use super::holders::live_after;
use super::steps::{FEWEST_STEPS, Steps};
use std::ops::Range;
use stowage_trace::{Event, Failure, Trace};

#[derive(Default)]
pub struct Outlook {
    /// Whether the request failed in the loop that the steps are of, and not after it.
    pub is_in_loop: bool,
    /// How much more each step needs than the one before.
    pub bytes_per_step: u64,
    /// How much more may be live before the step or the pass that failed is over.
    pub rest_bytes: u64,
}

impl Outlook {
    pub fn of(trace: &Trace, failure: &Failure, steps: Option<&Steps>, growth: &[Growth]) -> Self {
        let Some(steps) = steps.filter(|steps| is_in_loop(trace, failure, steps)) else {
            return Self {
                rest_bytes: rest_of_first_pass(trace, failure),
                ..Self::default()
            };
        };
        let leak_rate = growth.iter().map(|growth| growth.bytes_per_step).sum();
        Self {
            is_in_loop: true,
            bytes_per_step: rise_of_peaks(trace, steps).max(leak_rate),
            rest_bytes: match steps.are_sure {
                true => rest_of_step(trace, failure, steps),
                false => rest_of_first_pass(trace, failure),
            },
        }
    }
}

fn is_in_loop(trace: &Trace, failure: &Failure, steps: &Steps) -> bool {
    let (bounds, last) = (&steps.bounds, steps.bounds[steps.count()]);
    let longest = bounds.windows(2).map(|step| step[1] - step[0]).max();
    let is_known = |name| (bounds[1]..last).any(|index| trace.name(index) == Some(name));
    failure.event - last <= 2 * longest.unwrap_or(0) && failure.name.as_deref().is_none_or(is_known)
}

/// Each allocation among `events`: its index, its size, and how far the live bytes have risen with it.
fn rises(trace: &Trace, events: Range<usize>) -> impl Iterator<Item = (usize, u64, i128)> {
    let mut live = 0;
    events.filter_map(move |index| match trace.events()[index] {
        Event::Alloc { size, .. } => {
            live += i128::from(size);
            Some((index, size, live))
        }
        Event::Free { size, .. } => {
            live -= i128::from(size);
            None
        }
        _ => None,
    })
}

/// The mean rise, if each of the later steps peaked higher than the one before.
fn rise_of_peaks(trace: &Trace, steps: &Steps) -> u64 {
    let count = (steps.count() / 2).max(FEWEST_STEPS);
    let bounds = &steps.bounds[steps.count() - count..];
    let mut peaks = vec![i128::MIN; count];
    for (index, _, live) in rises(trace, bounds[0]..bounds[count]) {
        let peak = &mut peaks[bounds.partition_point(|&bound| bound <= index) - 1];
        *peak = live.max(*peak);
    }
    match peaks[0] > i128::MIN && peaks.is_sorted_by(|one, next| one < next) {
        true => ((peaks[count - 1] - peaks[0]) / (count as i128 - 1)) as u64,
        false => 0,
    }
}

/// What the last whole step added after the same point, scaled as the request that failed is.
fn rest_of_step(trace: &Trace, failure: &Failure, steps: &Steps) -> u64 {
    let (previous, last) = (steps.bounds[steps.count() - 1], steps.bounds[steps.count()]);
    let done = rises(trace, last..failure.event).count();
    let mut rest = rises(trace, previous..last).skip(done);
    let Some((index, size, live)) = rest.next() else {
        return 0;
    };
    let added = rest.map(|(_, _, later)| later - live).fold(0, i128::max);
    let is_same = trace.name(index) == failure.name.as_deref() && size > 0;
    let scale = if is_same {
        failure.bytes as f64 / size as f64
    } else {
        1.0
    };
    (added as f64 * scale.max(1.0)) as u64
}

/// A line or a model that was piling buffers up may well add as much again.
fn rest_of_first_pass(trace: &Trace, failure: &Failure) -> u64 {
    let origin = trace.origin();
    let Some(failed) = failure.name.as_deref() else {
        return 0;
    };
    let mut groups = [&origin.sites_in_model, &origin.sites_in_setup].into_iter();
    let group = groups.find(|sites| sites.contains(failed));
    let is_alike = |name: &str| name == failed || group.is_some_and(|sites| sites.contains(name));
    let alike = live_after(trace, failure.event)
        .filter(|&(index, _)| trace.name(index).is_some_and(is_alike));
    match alike.fold((0, 0), |(count, bytes), (_, size)| {
        (count + 1, bytes + size)
    }) {
        (2.., bytes) => bytes,
        _ => 0,
    }
}
