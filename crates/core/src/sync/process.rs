//! What a fork means for the work of other threads, which the child does not have.
#![cfg_attr(any(loom, not(unix)), allow(dead_code, reason = "only Unix forks"))]

use super::wait::{FOR_EVER, wait_until};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::Duration;

/// Rises in the child of each fork. Asking for the process's id would cost a system call.
static GENERATION: AtomicU32 = AtomicU32::new(0);
static FORKS_UNDER_WAY: AtomicU32 = AtomicU32::new(0);
static FORKS_MUST_WAIT: AtomicBool = AtomicBool::new(false);

/// Tells a process from the one that it was forked from, once that has made any lock.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Process(#[doc(hidden)] pub u32);

impl Process {
    /// The calling process.
    #[inline(always)]
    pub fn current() -> Self {
        Self(GENERATION.load(Relaxed))
    }

    /// Whether this is the calling process.
    #[inline(always)]
    pub fn is_current(self) -> bool {
        self == Self::current()
    }
}

/// Counts calls under way. In a forked child it starts from zero, since its parent's never end.
#[derive(Default)]
pub(crate) struct UnderWay(usize, Process);

impl UnderWay {
    pub fn begin(&mut self) {
        *self = Self(self.count() + 1, Process::current());
    }

    pub fn end(&mut self) {
        self.0 = self.count().saturating_sub(1);
    }

    pub fn any(&self) -> bool {
        self.count() != 0
    }

    fn count(&self) -> usize {
        if self.1.is_current() { self.0 } else { 0 }
    }
}

/// Runs a step of the background thread so that no fork lands in the middle of it. A program cannot
/// know when that thread runs, and its child would be left with memory that is half released.
pub(super) fn between_forks<T>(step: impl FnOnce() -> T) -> T {
    wait_until(FOR_EVER, || {
        FORKS_MUST_WAIT.store(true, SeqCst);
        let may_start = FORKS_UNDER_WAY.load(SeqCst) == 0;
        FORKS_MUST_WAIT.store(may_start, SeqCst);
        may_start
    });
    let result = step();
    FORKS_MUST_WAIT.store(false, SeqCst);
    result
}

pub(super) fn before_fork(patience: Duration) {
    FORKS_UNDER_WAY.fetch_add(1, SeqCst);
    wait_until(patience, || !FORKS_MUST_WAIT.load(SeqCst));
}

pub(super) fn after_fork_in_parent() {
    FORKS_UNDER_WAY.fetch_sub(1, SeqCst);
}

pub(super) fn after_fork_in_child() {
    GENERATION.fetch_add(1, Relaxed);
    FORKS_UNDER_WAY.store(0, SeqCst);
    FORKS_MUST_WAIT.store(false, SeqCst);
}

/// Keeps the library that has this code loaded for good, since threads may outlive their device.
pub(crate) fn stay_loaded() {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    if IS_DONE.swap(true, Relaxed) || cfg!(miri) {
        return;
    }
    let inside = IS_DONE.as_ptr().cast_const().cast::<std::ffi::c_void>();
    #[cfg(unix)]
    // SAFETY: `info` is plain data, and gets a C string on success. Nothing new is loaded.
    unsafe {
        let mut info: libc::Dl_info = std::mem::zeroed();
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
        if libc::dladdr(inside, &mut info) != 0 && libc::dlopen(info.dli_fname, flags).is_null() {
            // It is the program itself, which must not find an error of ours waiting.
            libc::dlerror();
        }
    }
    #[cfg(windows)]
    {
        #[link(name = "kernel32")]
        unsafe extern "system" {
            fn GetModuleHandleExW(flags: u32, name: *const u16, module: *mut usize) -> i32;
        }
        const PIN_BY_ADDRESS: u32 = 1 | 4;
        // SAFETY: with these flags the name is an address, and the last pointer is to a local.
        unsafe { GetModuleHandleExW(PIN_BY_ADDRESS, inside.cast(), &mut 0) };
    }
}
