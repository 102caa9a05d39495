//! What a run found.

use std::fmt;

/// The outcome of every case. It prints as one line for each, and a total.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
#[must_use = "a failed case shows only in the report"]
pub struct Report {
    /// The platform, ordinal and name of the device.
    pub device: String,
    /// In the order in which they ran.
    pub outcomes: Vec<Outcome>,
}

/// One case on one pool.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// The behaviour that was checked.
    pub case: &'static str,
    /// The pool's policy, or `None` for a case that calls the executor itself.
    pub pool: Option<&'static str>,
    /// How it ended.
    pub verdict: Verdict,
}

/// How a case ended.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Verdict {
    /// The behaviour is right.
    Passed,
    /// It is wrong, or the case panicked or hung, as the text says.
    Failed(String),
    /// It could not be checked, for this reason.
    Skipped(String),
}

impl Report {
    /// The cases that failed.
    pub fn failures(&self) -> impl Iterator<Item = &Outcome> {
        self.having(|verdict| matches!(verdict, Verdict::Failed(_)))
    }

    /// The cases that were skipped.
    pub fn skips(&self) -> impl Iterator<Item = &Outcome> {
        self.having(|verdict| matches!(verdict, Verdict::Skipped(_)))
    }

    /// Whether some case passed and none failed.
    pub fn passed(&self) -> bool {
        self.passes() != 0 && self.failures().next().is_none()
    }

    /// For tests.
    ///
    /// # Panics
    /// With the whole report, unless it has [passed](Self::passed).
    #[track_caller]
    pub fn assert_passed(&self) {
        assert!(self.passed(), "{self}");
    }

    fn passes(&self) -> usize {
        self.having(|verdict| *verdict == Verdict::Passed).count()
    }

    fn having(&self, test: fn(&Verdict) -> bool) -> impl Iterator<Item = &Outcome> {
        self.outcomes.iter().filter(move |one| test(&one.verdict))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (word, reason) = match &self.verdict {
            Verdict::Passed => ("passed", None),
            Verdict::Failed(reason) => ("FAILED", Some(reason)),
            Verdict::Skipped(reason) => ("skipped", Some(reason)),
        };
        let pool = self.pool.unwrap_or("executor");
        write!(f, "{word:<8}{pool:<10}{}", self.case)?;
        reason.map_or(Ok(()), |reason| write!(f, ": {reason}"))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for outcome in &self.outcomes {
            writeln!(f, "{outcome}")?;
        }
        write!(
            f,
            "{}: {} passed, {} failed, {} skipped",
            self.device,
            self.passes(),
            self.failures().count(),
            self.skips().count()
        )
    }
}
