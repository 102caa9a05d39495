//! The table of what would help, and how to read it.

use super::diagnosis::Cause;
use super::findings::Explanation;
use super::remedies::{Baseline, Verdict};
use super::steps::FEWEST_STEPS;
use super::why::{self, LESS_LIVE};
use crate::source::is_of_pytorch;
use crate::text::{INDENT, count, wrap};
use std::fmt::{self, Formatter};
use stowage::Size;

impl Explanation {
    pub(super) fn write_help(&self, f: &mut Formatter) -> fmt::Result {
        let change = (self.change.iter())
            .map(|change| (change.saves_bytes, String::new(), change.how.into()));
        let allocators = self.remedies.list.iter().map(|remedy| {
            let verdict = match remedy.verdict {
                Some(Verdict::Fits) => ", fits".into(),
                Some(Verdict::Buys { steps }) => {
                    format!(", buys about {}", count(steps, "step"))
                }
                Some(Verdict::Unknown) => ", cannot tell".into(),
                Some(Verdict::TooMuch) => ", too much".into(),
                None => String::new(),
            };
            let needs = format!("{}{verdict}", Size(remedy.needs_bytes));
            (
                remedy.saves_bytes,
                needs,
                remedy.allocator.how(&self.origin),
            )
        });
        let rows = Vec::from_iter(change.chain(allocators));
        if rows.is_empty() {
            return Ok(());
        }
        let (title, column) = match (self.death(), self.remedies.list.is_empty()) {
            (_, true) => ("", ""),
            (Some(_), _) => (", by replaying with the failed request", "then needs"),
            (None, _) => ("", "then holds"),
        };
        let width = rows
            .iter()
            .map(|row| row.1.len())
            .fold(column.len(), usize::max);
        writeln!(
            f,
            "\nWhat would help{title}\n{:>13}  {column:<width$}  how",
            "saves"
        )?;
        for (saves, needs, how) in rows {
            let saves = match saves {
                None => "?".into(),
                Some(0) => "nothing".into(),
                Some(bytes) => Size(bytes).to_string(),
            };
            writeln!(f, "{saves:>13}  {needs:<width$}  {how}")?;
        }
        match self.remarks() {
            remarks if remarks.is_empty() => Ok(()),
            remarks => writeln!(f, "{}", wrap(&remarks.join(" "), INDENT)),
        }
    }

    /// With no steps to tell by, a loop that leaks looks like one that loads weights.
    fn piled_up_buffers(&self) -> Option<u64> {
        let death = self
            .death()
            .filter(|found| found.cause == Cause::TooMuchLive)?;
        let (origin, name) = (&self.origin, death.failure.name.as_ref()?);
        let is_known = self.steps.is_some()
            || origin.sites_in_model.contains(name)
            || origin.sites_in_setup.contains(name);
        let largest = self
            .holders
            .first()
            .filter(|holder| holder.group.name() == *name)?;
        largest
            .buffers
            .filter(|&buffers| buffers > FEWEST_STEPS as u64 && !is_known)
    }

    fn remarks(&self) -> Vec<String> {
        let (origin, list, mut remarks) = (&self.origin, &self.remedies.list, Vec::new());
        let holder = why::holder(origin);
        let any_saving = list.iter().any(|remedy| remedy.saves_bytes.is_some());
        if let Some((baseline, bytes)) = self.remedies.baseline.filter(|_| any_saving) {
            let whose = match baseline {
                Baseline::Recorded if self.death().is_some() => format!("{holder} needed"),
                Baseline::Recorded => format!("{holder} held"),
                Baseline::Modelled => "a model of PyTorch's allocator holds".into(),
                Baseline::Neediest(allocator) => format!("{} needs", allocator.name()),
            };
            remarks.push(format!(
                "Savings are from the {} that {whose}.",
                Size(bytes)
            ));
            if origin.live_before > 0 && matches!(baseline, Baseline::Recorded) {
                remarks.push(
                    "They may be less, since the replay misses what came before recording.".into(),
                );
            }
        }
        if let Some(held) = origin.held_before_bytes
            && list.iter().any(|remedy| remedy.saves_bytes.is_none())
        {
            remarks.push(format!(
                "{holder} held {} when the history began, perhaps for an earlier peak, so the file cannot tell what would be saved. Record from the start of the job.",
                Size(held)
            ));
        }
        let is_unknown = list
            .iter()
            .any(|remedy| remedy.verdict == Some(Verdict::Unknown));
        if is_unknown && self.outlook.rest_bytes > 0 {
            remarks.push(format!(
                "The job was partway through its work, and might have asked for another {} or more.",
                Size(self.outlook.rest_bytes)
            ));
        }
        if let Some(buffers) = self.piled_up_buffers() {
            remarks.push(format!(
                "The line that failed had made {buffers} buffers that were still live. If it is not meant to keep them, that is a leak."
            ));
        }
        if let Some(pool) = origin.stowage_pool {
            remarks.push(format!("The job ran on Stowage's {pool} pool."));
        } else if origin.expandable_segments {
            remarks.push("Expandable segments were on already.".into());
        }
        if self
            .death()
            .is_some_and(|found| found.cause == Cause::TooMuchLive)
            && is_of_pytorch(origin)
        {
            remarks.push(format!("To have less live, try {LESS_LIVE}."));
        }
        remarks
    }
}
