//! The words of all locks.
//!
//! They are never freed, only reused, and all are on one list. So `fork` can take every lock first,
//! and the child finds none held by a thread that it does not have.
#![cfg_attr(not(unix), allow(dead_code, reason = "only Unix forks"))]

use super::process;
use super::word::Word;
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

struct Words {
    all: Vec<&'static Word>,
    unused: Vec<&'static Word>,
}

fn words() -> MutexGuard<'static, Words> {
    static WORDS: Mutex<Words> = Mutex::new(Words {
        all: Vec::new(),
        unused: Vec::new(),
    });
    WORDS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn take() -> &'static Word {
    #[cfg(unix)]
    register();
    let mut words = words();
    words.unused.pop().unwrap_or_else(|| {
        let word = Word::leak();
        words.all.push(word);
        word
    })
}

pub(super) fn give_back(word: &'static Word) {
    // Its guard may have been forgotten.
    word.release();
    words().unused.push(word);
}

/// Only a fork from a signal handler inside a lock, or one that finds the background thread stuck in
/// a driver, waits this long. It then goes ahead.
const GIVE_UP: Duration = Duration::from_secs(5);
/// A holder that takes longer is asleep, or is waiting for a word that is already taken.
const BACK_OFF: Duration = Duration::from_millis(2);

type Held = Option<ManuallyDrop<MutexGuard<'static, Words>>>;
thread_local!(static HELD: Cell<Held> = const { Cell::new(None) });

#[cfg(unix)]
fn register() {
    use std::sync::atomic::{AtomicBool, Ordering::Acquire, Ordering::Release};
    // Not a `Once`, which a fork could leave locked. Racing threads may each register.
    static REGISTERED: AtomicBool = AtomicBool::new(false);
    if !REGISTERED.load(Acquire) {
        // SAFETY: the handlers never unwind, and the C library forgets them at `dlclose`.
        unsafe { libc::pthread_atfork(Some(take_all), Some(in_parent), Some(in_child)) };
        REGISTERED.store(true, Release);
    }
}

extern "C" fn take_all() {
    process::before_fork(GIVE_UP);
    // The handlers were registered twice.
    if let held @ Some(_) = HELD.take() {
        return HELD.set(held);
    }
    let start = Instant::now();
    while start.elapsed() < GIVE_UP {
        let words = words();
        let taken = words.all.iter().take_while(|word| take_soon(word)).count();
        if taken == words.all.len() {
            return HELD.set(Some(ManuallyDrop::new(words)));
        }
        words.all[..taken].iter().for_each(|word| word.release());
        drop(words);
        std::thread::sleep(BACK_OFF / 10);
    }
}

fn take_soon(word: &Word) -> bool {
    if word.try_acquire() {
        return true;
    }
    let start = Instant::now();
    while start.elapsed() < BACK_OFF {
        if word.try_acquire() {
            return true;
        }
        std::thread::yield_now();
    }
    false
}

extern "C" fn in_parent() {
    release_all();
    process::after_fork_in_parent();
}

extern "C" fn in_child() {
    process::after_fork_in_child();
    release_all();
}

fn release_all() {
    if let Some(words) = HELD.take().map(ManuallyDrop::into_inner) {
        words.all.iter().for_each(|word| word.release());
    }
}
