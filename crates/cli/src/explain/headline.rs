//! The first line of an answer.

use super::diagnosis::{Cause, Diagnosis};
use super::findings::Explanation;
use super::remedies::Verdict;
use super::replay::Allocator;
use super::room::Limiter;
use crate::text::{count, printable};
use stowage::Size;

impl Explanation {
    pub(super) fn headline(&self) -> String {
        let device = self.origin.device.as_deref();
        let device = device.map_or("The job".into(), printable);
        match (&self.diagnosis, self.survived_for) {
            (Some(diagnosis), None) => {
                let limit = match diagnosis.limiter {
                    Some(Limiter::Stowage) => " under Stowage's own limit",
                    Some(Limiter::PyTorch) => " under PyTorch's memory fraction",
                    None => "",
                };
                format!(
                    "{device} ran out of memory{limit}. {}",
                    self.verdict(diagnosis)
                )
            }
            (Some(_), Some(later)) => format!(
                "{device} survived a failed request, and made {} after it. It had {}.",
                count(later, "allocation"),
                self.peak(" at the peak")
            ),
            (None, _) if self.origin.lacks_history => {
                format!(
                    "{device} had {}.",
                    self.peak(" when the snapshot was taken")
                )
            }
            (None, _) => format!(
                "{device} shows no failed request. It had {}.",
                self.peak(" at the peak")
            ),
        }
    }

    fn peak(&self, when: &str) -> String {
        let after = |words: &str, bytes: Option<u64>| {
            bytes.map_or(String::new(), |bytes| format!(", {words} {}", Size(bytes)))
        };
        let held = after("and held", self.origin.peak_held_bytes);
        let capacity = after("out of", self.origin.capacity_bytes);
        format!("{} live{when}{held}{capacity}", Size(self.peak_live_bytes))
    }

    fn verdict(&self, diagnosis: &Diagnosis) -> String {
        let none_helps = match diagnosis.is_proven {
            true => "No allocator would help",
            false => "Probably no allocator would help",
        };
        match (diagnosis.cause, self.must_go_bytes().map(Size)) {
            (Cause::Refused, _) => {
                "The device had room, so the job has a cap or was briefly crowded out.".into()
            }
            (Cause::Leak(_), _) => {
                let rate = self.growth.iter().map(|growth| growth.bytes_per_step).sum();
                let probably = if diagnosis.is_proven { "" } else { "probably " };
                format!(
                    "It {probably}leaks {} a step, which no allocator cures.",
                    Size(rate)
                )
            }
            (Cause::IdleInPrivatePools, must_go) => format!(
                "{} lies idle in private pools{}.",
                Size(diagnosis.private_idle_bytes()),
                must_go.map_or("", |_| ", and no allocator would help")
            ),
            (Cause::CacheKeptFromPrivatePool, _) => {
                "A private pool could not have PyTorch's idle cache.".into()
            }
            (Cause::Taken(_), Some(bytes)) => {
                format!("{none_helps}: another process must give back {bytes}.")
            }
            (_, Some(bytes)) if diagnosis.room.is_exact() => {
                format!("{none_helps}: at least {bytes} must go.")
            }
            (_, Some(bytes)) => format!("{none_helps}: about {bytes} must go."),
            _ if diagnosis.is_surely_too_much() && diagnosis.room.known().is_none() => {
                format!("{none_helps}: too much is live.")
            }
            (Cause::Taken(whole), None) => {
                format!(
                    "Another process had {} of its memory.",
                    Size(whole - diagnosis.room.bytes())
                )
            }
            (Cause::PendingFrees, _) => "Waiting for its streams would help.".into(),
            _ => self.best_allocator(diagnosis).unwrap_or_else(|| {
                format!("It needs at least {}.", Size(diagnosis.needed_bytes()))
            }),
        }
    }

    fn best_allocator(&self, diagnosis: &Diagnosis) -> Option<String> {
        let passing = self.remedies.list.iter();
        let passing = passing.filter(|remedy| remedy.needs_bytes <= diagnosis.room.bytes());
        // Of those that fit, a setting is less to ask than another allocator.
        let best = passing.min_by_key(|remedy| match remedy.verdict {
            Some(Verdict::Fits) => u8::from(remedy.allocator != Allocator::ExpandableSegments),
            _ => 2,
        })?;
        let (word, name) = match best.allocator {
            Allocator::ExpandableSegments => ("with", "PyTorch's expandable segments".into()),
            Allocator::Pool(policy) => ("in", format!("Stowage's {policy} pool")),
        };
        Some(match best.verdict? {
            Verdict::Fits => format!("It would fit {word} {name}."),
            Verdict::Buys { steps } => format!(
                "{name} would buy about {}, since each needs {} more.",
                count(steps, "step"),
                Size(self.outlook.bytes_per_step)
            ),
            _ => format!("It may fit {word} {name}, but the file cannot tell."),
        })
    }
}
