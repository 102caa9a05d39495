//! Runs the cases.

use crate::cases::{executor_cases, pool_cases};
use crate::check::{Check, Stop};
use crate::rig::{Backend, Rig, StallHook};
use crate::{Outcome, Report, Verdict};
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::Duration;
use stowage_core::{Executor, Result};
use stowage_pool::Policy;

/// Checks an [`Executor`] by itself and under every pool that it supports.
///
/// It holds at most about 200 MiB of the device at a time. An executor is `unsafe` to implement, so
/// a broken one can do worse than fail.
#[must_use]
pub struct Suite<'a, E: Executor> {
    make: Box<dyn Fn() -> Result<E> + 'a>,
    stall: Option<StallHook<E>>,
    only: String,
    timeout: Duration,
}

impl<'a, E: Executor> Suite<'a, E> {
    /// Cases share the executor that `make` returns. It is called again after each failure.
    pub fn new(make: impl Fn() -> Result<E> + 'a) -> Self {
        Self {
            make: Box::new(make),
            stall: None,
            only: String::new(),
            timeout: Duration::from_secs(60),
        }
    }

    /// Gives the suite a way to keep a stream's later work from running until the returned guard is
    /// dropped, on another thread. Other streams may be held up too. Without it, the cases that
    /// need pending work are skipped.
    pub fn stall<G: Send + 'static>(
        mut self,
        hook: impl Fn(&E, &E::Stream) -> Result<G> + Send + Sync + 'static,
    ) -> Self {
        self.stall = Some(Arc::new(move |executor, stream| {
            Ok(Box::new(hook(executor, stream)?))
        }));
        self
    }

    /// Runs only the cases whose name contains `text`.
    pub fn only(mut self, text: &str) -> Self {
        self.only = text.into();
        self
    }

    /// Sets how long one case may take, by default a minute. One that takes longer fails and ends
    /// the run, and its thread is left behind.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Runs the cases. If no executor can be made, that is the report's last failure.
    pub fn run(&self) -> Report {
        let mut report = Report {
            device: "no device".into(),
            outcomes: Vec::new(),
        };
        if let Err(outcome) = self.run_into(&mut report) {
            report.outcomes.push(outcome);
        }
        report
    }

    /// The error is the failure that ended the run.
    fn run_into(&self, report: &mut Report) -> Result<(), Outcome> {
        let (mut backend, policies, device) = self.start()?;
        report.device = device;
        let mut jobs: Vec<(_, _, Job<E>)> = Vec::new();
        for (name, case) in executor_cases::<E>() {
            jobs.push((name, None, Box::new(case)));
        }
        for policy in policies {
            for (name, case) in pool_cases() {
                let job = move |backend: &Backend<E>| Rig::run(backend, policy, case);
                jobs.push((name, Some(policy.name()), Box::new(job)));
            }
        }
        jobs.retain(|(name, ..)| name.contains(&self.only));
        for (case, pool, job) in jobs {
            let outcome = |verdict| Outcome {
                case,
                pool,
                verdict,
            };
            let verdict = self.in_time(backend.clone(), job).map_err(outcome)?;
            let failed = matches!(verdict, Verdict::Failed(_));
            report.outcomes.push(outcome(verdict));
            if failed {
                drop(backend);
                (backend, ..) = self.start()?;
            }
        }
        Ok(())
    }

    fn start(&self) -> Result<(Backend<E>, Vec<Policy>, String), Outcome> {
        let started = caught(|| {
            let backend = Backend::new((self.make)()?, self.stall.clone());
            let (device, _) = backend.device()?;
            let name = format!("{} ({})", device.info(), device.info().name);
            Ok((backend, Policy::supported_by(&device), name))
        });
        started.map_err(|verdict| Outcome {
            case: "the_device_opens",
            pool: None,
            verdict,
        })
    }

    fn in_time(&self, backend: Backend<E>, job: Job<E>) -> Result<Verdict, Verdict> {
        let (sender, receiver) = mpsc::channel();
        let case = move || {
            let verdict = caught(move || job(&backend)).err();
            // Nobody listens to a case that took too long.
            let _ = sender.send(verdict.unwrap_or(Verdict::Passed));
        };
        std::thread::Builder::new()
            .spawn(case)
            .map_err(|error| Verdict::Failed(format!("no thread to run on: {error}")))?;
        receiver.recv_timeout(self.timeout).map_err(|_| {
            let time = self.timeout;
            Verdict::Failed(format!("not finished after {time:?}; no later case ran"))
        })
    }
}

type Job<E> = Box<dyn FnOnce(&Backend<E>) -> Check + Send>;

fn caught<T>(work: impl FnOnce() -> Check<T>) -> Result<T, Verdict> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(Stop::Fail(reason))) => Err(Verdict::Failed(reason)),
        Ok(Err(Stop::Skip(reason))) => Err(Verdict::Skipped(reason)),
        Err(panic) => {
            let text = (panic.downcast_ref::<String>().map(String::as_str))
                .or(panic.downcast_ref::<&str>().copied())
                .unwrap_or("no message");
            Err(Verdict::Failed(format!("panicked: {text}")))
        }
    }
}

impl<E: Executor> fmt::Debug for Suite<'_, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Suite({})", std::any::type_name::<E>())
    }
}
