//! `ulimit -f`, and a full disk.

use crate::{FOLDER, LIMIT, churn, recorded_pool, run_again};
use std::io::Write;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use stowage_trace::{Recorder, Trace};
use tracing::span::{Attributes, Id, Record};

/// Counts the recorder's warnings.
struct Warnings;
static WARNINGS: AtomicU32 = AtomicU32::new(0);

impl tracing::Subscriber for Warnings {
    fn enabled(&self, event: &tracing::Metadata<'_>) -> bool {
        event.target().starts_with("stowage_trace") && *event.level() == tracing::Level::WARN
    }

    fn event(&self, _: &tracing::Event<'_>) {
        WARNINGS.fetch_add(1, Relaxed);
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

/// Both kinds of recorder are given far more events than `room` bytes can hold.
fn overflow(folder: &Path, room: u64) {
    let path = folder.join("run.csv");
    for is_ring in [false, true] {
        let recorder = match is_ring {
            true => Recorder::ring(&path, 1 << 20),
            false => Recorder::create(&path),
        };
        let pool = recorded_pool(&Arc::new(recorder.unwrap()));
        churn(&pool, 100_000);
        let _half = pool.allocate(LIMIT / 2).unwrap();
        (0..2).for_each(|_| assert!(pool.allocate(LIMIT - 1).is_err()));
        assert_eq!(WARNINGS.swap(0, Relaxed), 1);
        if room > 0 {
            assert!(Trace::read(&path).unwrap().event_count() > 0);
            assert!(path.metadata().unwrap().len() > room * 9 / 10);
        }
        std::fs::remove_file(&path).unwrap();
    }
}

#[test]
fn a_limit_on_file_sizes_stops_the_recording_with_one_warning() {
    let Some(folder) = std::env::var_os(FOLDER) else {
        return run_again(Command::new("env"), tempfile::tempdir().unwrap().path());
    };
    tracing::subscriber::set_global_default(Warnings).unwrap();
    for room in [1_500_000, 1000, 0] {
        let limit = libc::rlimit {
            rlim_cur: room,
            rlim_max: room,
        };
        // SAFETY: the pointer is to a local.
        assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_FSIZE, &limit) }, 0);
        overflow(folder.as_ref(), room);
    }
}

/// A mapping would fault here, as it does when a full copy-on-write disk cannot back a page.
#[test]
fn a_file_that_loses_its_blocks_does_not_kill_the_program() {
    let Some(folder) = std::env::var_os(FOLDER) else {
        return run_again(Command::new("env"), tempfile::tempdir().unwrap().path());
    };
    let path = Path::new(&folder).join("run.csv");
    let pool = recorded_pool(&Arc::new(Recorder::create(&path).unwrap()));
    std::fs::write(&path, "").unwrap();
    churn(&pool, 1000);
    assert_eq!(pool.stats().allocations, 1000);
}

#[test]
fn a_full_disk_stops_the_recording_with_one_warning() {
    const ROOM: u64 = 1536 << 10;
    if let Some(folder) = std::env::var_os(FOLDER) {
        tracing::subscriber::set_global_default(Warnings).unwrap();
        overflow(folder.as_ref(), ROOM);
        std::fs::write(Path::new(&folder).join("filler"), vec![1; ROOM as usize]).unwrap();
        return overflow(folder.as_ref(), 0);
    }
    // The disk is mounted in a namespace of the child's own, and goes with it.
    let folder = tempfile::tempdir().unwrap();
    let on_small_disk = || {
        let script = format!("mount -t tmpfs -o size={ROOM} small \"${FOLDER}\" && exec \"$@\"");
        let mut launcher = Command::new("unshare");
        launcher.args(["--map-root-user", "--mount", "sh", "-c", &script, "sh"]);
        launcher.env(FOLDER, folder.path());
        launcher
    };
    let probe = on_small_disk().arg("true").output();
    if probe.as_ref().is_ok_and(|probe| probe.status.success()) {
        return run_again(on_small_disk(), folder.path());
    }
    assert_ne!(std::env::var("CI").as_deref(), Ok("true"), "{probe:?}");
    // The harness would hide a skip told by `eprintln!`.
    let skip = b"skipped the full disk: `unshare` cannot mount a file system here\n";
    std::io::stderr().write_all(skip).unwrap();
}
