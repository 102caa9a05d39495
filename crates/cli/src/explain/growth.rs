//! What grows from step to step and is never freed.

use super::holders::{Group, Holder, live_after};
use super::steps::{FEWEST_STEPS, Steps};
use std::collections::{BTreeMap, HashMap};
use stowage_trace::{Event, Trace};

pub struct Growth {
    pub group: Group,
    /// What the steps left behind, in all.
    pub bytes: u64,
    pub buffers: u64,
    pub bytes_per_step: u64,
}

/// The buffers of one name that are live at the end.
#[derive(Default)]
struct Survivors {
    bytes_by_step: BTreeMap<usize, u64>,
    buffers: u64,
    /// Those that are older than any buffer of that name was when it was freed.
    stale_bytes: u64,
}

/// Largest first. Only the first `end` events count: a job that dies frees everything.
pub fn find(trace: &Trace, steps: &Steps, end: usize) -> Vec<Growth> {
    let mut sites = HashMap::<_, Survivors>::new();
    let longest_lives = longest_lives(trace, end);
    for (index, size) in live_after(trace, end) {
        let step = steps.bounds.partition_point(|&bound| bound <= index);
        if (1..=steps.count()).contains(&step) {
            let survivors = sites.entry(trace.name(index)).or_default();
            *survivors.bytes_by_step.entry(step).or_default() += size;
            survivors.buffers += 1;
            if Some(&(end - index)) > longest_lives.get(&trace.name(index)) {
                survivors.stale_bytes += size;
            }
        }
    }
    let [halfway, at_last] = [steps.count() / 2, steps.count()].map(|step| {
        let mut bytes = HashMap::<_, u64>::new();
        for (index, size) in live_after(trace, steps.bounds[step]) {
            *bytes.entry(trace.name(index)).or_default() += size;
        }
        bytes
    });
    let growth = sites.into_iter().filter_map(|(name, survivors)| {
        let [before, after] =
            [&halfway, &at_last].map(|bytes| bytes.get(&name).map_or(0, |&bytes| bytes));
        // A queue of the last few results also has survivors from several steps, but frees as many.
        let recent = survivors.bytes_by_step.range(steps.count() / 2 + 1..);
        if after.saturating_sub(before) <= recent.map(|(_, bytes)| bytes).sum::<u64>() / 2 {
            return None;
        }
        // So does a cache that is still filling, whose oldest entries are as likely to go as any.
        let bytes = survivors.bytes_by_step.values().sum();
        if survivors.stale_bytes < bytes / 2 {
            return None;
        }
        Some(Growth {
            group: name.map_or(Group::Unnamed, |name| Group::Site(name.into())),
            bytes,
            buffers: survivors.buffers,
            bytes_per_step: survivors.steady_rate(steps.count())?,
        })
    });
    let mut growth = Vec::from_iter(growth);
    growth.sort_unstable_by(|a, b| b.bytes.cmp(&a.bytes).then(a.group.cmp(&b.group)));
    growth
}

/// For each name, the most events that passed between an allocation and its free.
fn longest_lives(trace: &Trace, end: usize) -> HashMap<Option<&str>, usize> {
    let (mut born, mut longest) = (vec![0u32; trace.slot_count()], HashMap::new());
    for (index, event) in trace.events()[..end].iter().enumerate() {
        match *event {
            Event::Alloc { slot, .. } => born[slot as usize] = index as u32,
            Event::Free { slot, .. }
                if born[slot as usize] as usize >= trace.origin().live_before =>
            {
                let birth = born[slot as usize] as usize;
                let life = longest.entry(trace.name(birth)).or_default();
                *life = (index - birth).max(*life);
            }
            _ => {}
        }
    }
    longest
}

/// All that the growing sites hold, with what they had left behind before recording began.
pub fn live_bytes(growth: &[Growth], holders: &[Holder]) -> u64 {
    let held =
        HashMap::<_, _>::from_iter(holders.iter().map(|holder| (&holder.group, holder.bytes)));
    let of_site = |growth: &Growth| match growth.group {
        Group::Site(_) => held.get(&growth.group).copied().unwrap_or(growth.bytes),
        _ => growth.bytes,
    };
    growth.iter().map(of_site).sum()
}

impl Survivors {
    /// `None` unless they come from enough steps, over a quarter of the run, and still come.
    fn steady_rate(&self, step_count: usize) -> Option<u64> {
        let by_step = &self.bytes_by_step;
        let (first, last) = (*by_step.keys().next()?, *by_step.keys().next_back()?);
        let span = last - first;
        let is_steady = by_step.len() >= FEWEST_STEPS
            && span >= step_count / 4
            && step_count - last <= 2 * span / (by_step.len() - 1);
        // The first step may also have made what is meant to last.
        is_steady.then(|| by_step.values().skip(1).sum::<u64>() / span as u64)
    }
}
