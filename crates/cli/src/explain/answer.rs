//! An explanation as one screen of text.

use super::diagnosis::Diagnosis;
use super::findings::Explanation;
use super::steps::FEWEST_STEPS;
use super::{holders, why};
use crate::source;
use crate::text::{INDENT, count, printable, wrap};
use std::fmt::{self, Display, Formatter};
use stowage::Size;
use stowage_trace::Format;

const MOST_HOLDERS: usize = 6;
const MOST_GROWERS: usize = 3;

impl Display for Explanation {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        writeln!(f, "{}", self.headline())?;
        if let Some(diagnosis) = &self.diagnosis {
            self.write_failure(f, diagnosis)?;
        }
        self.write_holders(f)?;
        if !self.origin.lacks_history {
            self.write_growth(f)?;
        }
        self.write_help(f)?;
        let notes = source::notes(&self.origin);
        notes
            .iter()
            .try_for_each(|note| writeln!(f, "\n{}", wrap(note, "")))
    }
}

impl Explanation {
    fn write_failure(&self, f: &mut Formatter, diagnosis: &Diagnosis) -> fmt::Result {
        write!(
            f,
            "\nWhat failed: a request for {}",
            source::request(&diagnosis.failure)
        )?;
        match diagnosis.failure.earlier_failures {
            0 => writeln!(f),
            earlier => writeln!(f, ", after {}", count(earlier, "earlier failure")),
        }?;
        writeln!(
            f,
            "\nWhy: {}",
            why::title(diagnosis.cause, diagnosis.is_proven)
        )?;
        writeln!(f, "{}", wrap(&why::proof(diagnosis, &self.origin), INDENT))
    }

    fn write_holders(&self, f: &mut Formatter) -> fmt::Result {
        let total = holders::total(&self.holders);
        if total == 0 {
            return Ok(());
        }
        let when = match (self.death(), self.origin.lacks_history) {
            (Some(_), _) => " at the failure",
            (None, false) => " at the peak",
            (None, true) => "",
        };
        writeln!(f, "\nWho holds the {}{when}", Size(total))?;
        let (shown, rest) = holders::shorten(&self.holders, MOST_HOLDERS);
        shown.into_iter().chain(&rest).try_for_each(|holder| {
            writeln!(
                f,
                "{:>13}{:>6.1}% {:>14}  {}",
                Size(holder.bytes),
                holder.bytes as f64 / total as f64 * 100.0,
                holder
                    .buffers
                    .map(|buffers| count(buffers, "buffer"))
                    .unwrap_or_default(),
                printable(&holder.group.name())
            )
        })
    }

    fn write_growth(&self, f: &mut Formatter) -> fmt::Result {
        let Some(steps) = &self.steps else {
            let advice = match self.origin.format {
                Format::Profile => " Call the profiler's step() after each.",
                _ => "",
            };
            return writeln!(
                f,
                "\nWhat grows: it takes {FEWEST_STEPS} whole steps to tell, and the file shows fewer.{advice}"
            );
        };
        let told_by = steps
            .told_by
            .as_deref()
            .map(|site| format!(", counted by the repeats of {}", printable(site)));
        let over = format!(
            "over {} steps{}",
            steps.count(),
            told_by.unwrap_or_default()
        );
        if self.growth.is_empty() {
            return writeln!(f, "\nWhat grows: nothing, {over}");
        }
        writeln!(f, "\nWhat grows and is never freed, {over}")?;
        for growth in self.growth.iter().take(MOST_GROWERS) {
            let (rate, name) = (Size(growth.bytes_per_step), printable(&growth.group.name()));
            writeln!(f, "{:>13}{rate:>15} a step  {name}", Size(growth.bytes))?;
        }
        match self.growth.get(MOST_GROWERS..) {
            Some(others @ [_, ..]) => {
                let bytes = Size(others.iter().map(|growth| growth.bytes).sum());
                writeln!(
                    f,
                    "{bytes:>13}{:>24}({})",
                    "",
                    count(others.len() as u64, "other")
                )
            }
            _ => Ok(()),
        }
    }
}
