//! One thread that runs jobs for the whole process, and exists only while it has any.

use super::lock::{Lock, LockGuard};
use super::process::{Process, between_forks};
use once_cell::race::OnceBox;
use std::cell::Cell;
use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// How long the thread waits for more work. Starting one costs more than mapping a page.
const LINGER: Duration = Duration::from_millis(200);

/// Says how long to wait before calling it again, unless it is done.
type Job = Box<dyn FnMut() -> Option<Duration> + Send>;

#[derive(Default)]
struct State {
    /// By the time that they are due, and then by their number.
    jobs: BTreeMap<(Instant, u64), Job>,
    count: u64,
    /// With its process, since a forked child inherits the jobs and no thread.
    worker: Option<(Thread, Process)>,
}

thread_local!(static IS_WORKER: Cell<bool> = const { Cell::new(false) });

#[doc(hidden)]
pub fn is_this_thread() -> bool {
    IS_WORKER.get()
}

fn state() -> LockGuard<'static, State> {
    static STATE: OnceBox<Lock<State>> = OnceBox::new();
    STATE.get_or_init(Box::default).lock()
}

/// Calls `job` after `delay`, and again as long as it asks.
#[doc(hidden)]
pub fn run(delay: Duration, job: impl FnMut() -> Option<Duration> + Send + 'static) {
    if schedule(delay, Box::new(job)) {
        wake();
    }
}

/// Starts the thread if it has jobs. If that fails, they wait for the next call.
#[doc(hidden)]
pub fn wake() {
    let state = &mut *state();
    match &state.worker {
        Some((worker, process)) if process.is_current() => worker.unpark(),
        _ if state.jobs.is_empty() => {}
        _ => {
            let spawned = thread::Builder::new().name("stowage".into()).spawn(work);
            state.worker = (spawned.ok()).map(|new| (new.thread().clone(), Process::current()));
        }
    }
}

/// Says whether the job will ever be due.
fn schedule(delay: Duration, job: Job) -> bool {
    let Some(due) = Instant::now().checked_add(delay) else {
        return false;
    };
    let state = &mut *state();
    state.count += 1;
    state.jobs.insert((due, state.count), job);
    true
}

fn work() {
    IS_WORKER.set(true);
    leave_signals_to_the_program();
    let mut last_step = Instant::now();
    loop {
        let rest = {
            let state = &mut *state();
            match state.jobs.keys().next() {
                Some((due, _)) => due.saturating_duration_since(Instant::now()),
                None if last_step.elapsed() < LINGER => LINGER,
                None => return state.worker = None,
            }
        };
        if rest.is_zero() {
            between_forks(run_first_job);
            last_step = Instant::now();
        } else {
            thread::park_timeout(rest);
        }
    }
}

fn run_first_job() {
    let first = state().jobs.pop_first();
    // A panic in a user's allocator or executor must not end the jobs of other pools.
    _ = catch_unwind(AssertUnwindSafe(|| {
        let (_, mut job) = first?;
        job().map(|delay| schedule(delay, job))
    }));
}

/// A program may block a signal in all its own threads, to wait for it. It would then land here.
fn leave_signals_to_the_program() {
    #[cfg(all(unix, not(miri)))]
    // SAFETY: the set is plain data, and the calls reach only that and this thread's mask.
    unsafe {
        let mut signals = std::mem::zeroed();
        libc::sigfillset(&mut signals);
        for fault in [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE] {
            libc::sigdelset(&mut signals, fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &signals, std::ptr::null_mut());
    }
}
