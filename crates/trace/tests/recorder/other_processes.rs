//! Forked children, and workers that were given the same file.

use crate::{FOLDER, LIMIT, churn, recorded_pool, run_again};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use stowage_trace::{Recorder, Trace};

/// Runs `child` in a fork, and says whether it ended well and in time.
fn in_fork(child: impl FnOnce()) -> bool {
    let mut status = 0;
    // SAFETY: the child uses only `malloc`, which glibc keeps safe, and leaves by `_exit`.
    unsafe {
        let id = libc::fork();
        if id == 0 {
            libc::alarm(20);
            libc::_exit(catch_unwind(AssertUnwindSafe(child)).is_err().into());
        }
        id > 0 && libc::waitpid(id, &mut status, 0) == id && status == 0
    }
}

fn events(path: &Path) -> u64 {
    Trace::read(path).unwrap().event_count() as _
}

#[test]
fn a_forked_child_neither_hangs_nor_touches_its_parents_trace() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.csv");
    let recorder = Arc::new(Recorder::create(&path).unwrap());
    let (idle, busy) = (recorded_pool(&recorder), recorded_pool(&recorder));
    churn(&idle, 1);
    let stop = AtomicBool::new(false);
    let (children_passed, buffers) = std::thread::scope(|scope| {
        let working = || (1..).find(|_| (churn(&busy, 1), stop.load(Relaxed)).1);
        let working = scope.spawn(working);
        let passed = (0..50).all(|_| in_fork(|| churn(&idle, 1000)));
        stop.store(true, Relaxed);
        (passed, working.join().unwrap().unwrap_or(0))
    });
    assert!(children_passed);
    assert_eq!(events(&path), 2 + 2 * buffers);
}

#[test]
fn a_forked_child_that_drops_the_recorder_leaves_the_file_open_for_its_parent() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.csv");
    let mut recorder = Some(Arc::new(Recorder::create(&path).unwrap()));
    assert!(in_fork(|| recorder = None));
    churn(&recorded_pool(&recorder.unwrap()), 1000);
    assert_eq!(events(&path), 2000);
}

#[test]
fn a_forked_child_does_not_write_its_parents_ring() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("last.csv");
    let pool = recorded_pool(&Arc::new(Recorder::ring(&path, 10).unwrap()));
    let _half = pool.allocate(LIMIT / 2).unwrap();
    let run_out = || assert!(pool.allocate(LIMIT - 1).is_err());
    assert!(in_fork(run_out) && !path.exists());
    run_out();
    assert_eq!(events(&path), 2);
}

#[test]
fn a_worker_that_is_given_the_same_path_records_to_a_file_of_its_own() {
    let record = |folder: &Path| Arc::new(Recorder::create(folder.join("run.csv")).unwrap());
    if let Some(folder) = std::env::var_os(FOLDER) {
        return churn(&recorded_pool(&record(folder.as_ref())), 3);
    }
    let folder = tempfile::tempdir().unwrap();
    let pool = recorded_pool(&record(folder.path()));
    churn(&pool, 1);
    // Reading its own trace does not end a process's claim on it.
    assert_eq!(events(&folder.path().join("run.csv")), 2);
    run_again(Command::new("env"), folder.path());
    churn(&pool, 1);
    let files = folder.path().read_dir().unwrap();
    let mut files: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    files.sort();
    assert_eq!(
        files.iter().map(|file| events(file)).collect::<Vec<_>>(),
        [4, 6]
    );
    assert!(files[0].ends_with("run.csv"), "{files:?}");
}
