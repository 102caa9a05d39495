//! Stands in for a child process: it gets the signals that are sent here, and its end is ours.

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode, ExitStatus};
use std::ptr::null_mut;

const LOOK_EVERY: libc::timespec = libc::timespec {
    tv_sec: 0,
    tv_nsec: 100_000_000,
};

/// While it lives, signals wait for [`wait`](Self::wait). The process must have only this thread.
pub struct Signals {
    blocked: libc::sigset_t,
    /// The mask, and the action for `SIGCHLD`, that this process was started with.
    original: (libc::sigset_t, libc::sighandler_t),
}

impl Signals {
    pub fn block() -> Self {
        // SAFETY: the sets are plain data, and no handler is installed.
        unsafe {
            let (mut blocked, mut mask) = std::mem::zeroed();
            libc::sigfillset(&mut blocked);
            // A shell must see this process stop with its job. SIGPIPE is ignored here.
            for signal in [libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU, libc::SIGPIPE] {
                libc::sigdelset(&mut blocked, signal);
            }
            libc::sigprocmask(libc::SIG_BLOCK, &blocked, &mut mask);
            // If it were ignored, the child's status would be lost.
            let original = (mask, libc::signal(libc::SIGCHLD, libc::SIG_DFL));
            Self { blocked, original }
        }
    }

    pub fn spawn(&self, command: &mut Command) -> io::Result<Child> {
        let (mask, on_child) = self.original;
        // SAFETY: these calls are safe between a fork and an exec.
        unsafe {
            command.pre_exec(move || {
                // The one signal that cannot be passed on.
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                libc::signal(libc::SIGCHLD, on_child);
                libc::sigprocmask(libc::SIG_SETMASK, &mask, null_mut());
                Ok(())
            })
        }
        .spawn()
    }

    /// Passes signals on until the child ends, and calls `look` now and then.
    pub fn wait(&self, mut child: Child, mut look: impl FnMut()) -> io::Result<ExitStatus> {
        let pid = child.id() as libc::pid_t;
        loop {
            if let Some(status) = child.try_wait()? {
                return Ok(status);
            }
            // SAFETY: `info` is plain data, and has a sender if a process sent the signal. The child
            // has not been reaped, so the id is still its own.
            unsafe {
                let mut info: libc::siginfo_t = std::mem::zeroed();
                let signal = libc::sigtimedwait(&self.blocked, &mut info, &LOOK_EVERY);
                let is_passed_on = match info.si_code {
                    ..=libc::SI_USER => info.si_pid() != pid,
                    // A terminal signals its whole job, but hangs up on its session's leader alone.
                    _ => signal == libc::SIGHUP && libc::getsid(0) == libc::getpid(),
                };
                match signal {
                    -1 => look(),
                    _ if is_passed_on => _ = libc::kill(pid, signal),
                    _ => {}
                }
            }
        }
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        let now = libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        };
        // SAFETY: the sets are valid. Signals that are still pending were meant for the child.
        unsafe {
            while libc::sigtimedwait(&self.blocked, null_mut(), &now) > 0 {}
            libc::sigprocmask(libc::SIG_SETMASK, &self.original.0, null_mut());
        }
    }
}

/// Exits with the child's code, or dies of its signal.
pub fn end_as(status: ExitStatus) -> ExitCode {
    let Some(signal) = status.signal() else {
        return ExitCode::from(status.code().unwrap_or(1) as u8);
    };
    // SAFETY: nothing runs after this. A core of ours would overwrite the child's.
    unsafe {
        libc::prctl(libc::PR_SET_DUMPABLE, 0);
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    ExitCode::from(128 + signal as u8)
}
