//! Traces and snapshots of a running pool.
#![cfg(feature = "trace")]

use crate::rig::{GIB, KIB, MIB};
use stowage::trace::{Event, Snapshot, Trace};
use stowage::{Platform, Request, SpanState};
use stowage_mock::Mock;

fn platform(settings: String) -> Platform {
    Platform::builder()
        .executor(Mock::new(0, GIB))
        .settings(&settings)
        .build()
        .unwrap()
}

#[test]
fn a_recording_is_whole_at_every_moment() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.csv");
    let platform = platform(format!("record={}", path.display()));
    let other = platform.device(0).unwrap().create_stream().unwrap();
    let weights = platform
        .allocate(0, Request::new(MIB).name("=weights, \"all\""))
        .unwrap();
    weights.use_on(&other).unwrap();
    (0..60_000).for_each(|_| drop(platform.allocate(0, KIB).unwrap()));
    // Nothing has been flushed or closed: this is what a kill would leave.
    let trace = Trace::read(&path).unwrap();
    assert_eq!(
        (trace.event_count(), trace.peak_live_bytes(), trace.name(0)),
        (120_001, MIB + KIB, Some("=weights, \"all\""))
    );
    assert!(matches!(trace.events()[1], Event::Use { stream: 1, .. }));
    drop((weights, platform));
    assert_eq!(Trace::read(&path).unwrap().event_count(), 120_002);
    assert!(!std::fs::read(&path).unwrap().contains(&0));
}

#[test]
fn a_ring_is_written_on_out_of_memory_with_all_that_was_live() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("last.csv");
    let platform = platform(format!(
        "record={},record_last=9,limit=8MiB,retry_timeout=0",
        path.display()
    ));
    let _weights = platform
        .allocate(0, Request::new(6 * MIB).name("weights"))
        .unwrap();
    (0..1000).for_each(|_| drop(platform.allocate(0, KIB).unwrap()));
    assert!(
        platform
            .allocate(0, Request::new(4 * MIB).retry(false))
            .is_err()
            && !path.exists()
    );
    assert!(
        platform
            .allocate(0, Request::new(4 * MIB).name("logits"))
            .is_err()
    );
    let trace = Trace::read(&path).unwrap();
    assert_eq!(
        (trace.event_count(), trace.peak_live_bytes()),
        (12, 10 * MIB)
    );
    assert_eq!(
        (trace.name(0), trace.name(11)),
        (Some("weights"), Some("logits"))
    );
}

#[test]
fn no_two_devices_record_to_one_file_and_a_bad_path_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let settings = format!("record={}", folder.path().join("run.csv").display());
    let _both = [0; 2].map(|_| platform(settings.clone()));
    assert!(
        ["run.csv", "run.mock-0.csv"]
            .iter()
            .all(|name| folder.path().join(name).exists())
    );
    for ring in ["", ",record_last=5"] {
        let builder = Platform::builder()
            .executor(Mock::new(0, GIB))
            .settings(&format!("{settings}.d/missing/run.csv{ring}"));
        assert!(
            builder
                .build()
                .unwrap_err()
                .to_string()
                .contains("cannot record to")
        );
    }
}

#[test]
fn a_snapshot_lists_every_byte_held_and_reads_back() {
    let platform = platform("limit=64MiB".into());
    let other = platform.device(0).unwrap().create_stream().unwrap();
    let _named = platform
        .allocate(0, Request::new(KIB).name("bias"))
        .unwrap();
    platform
        .allocate(0, 2 * KIB)
        .unwrap()
        .use_on(&other)
        .unwrap();
    let snapshot = Snapshot::of(platform.pool(0).unwrap());
    let blocks = &snapshot.regions[0].blocks;
    assert_eq!(
        (blocks[0].name.as_deref(), blocks[0].state, blocks[1].state),
        (Some("bias"), SpanState::Live, SpanState::Pending)
    );
    assert_eq!(
        blocks.iter().map(|block| block.size).sum::<u64>(),
        snapshot.held_bytes
    );
    let mut json = Vec::new();
    snapshot.write(&mut json).unwrap();
    assert_eq!(Snapshot::from_reader(&json[..]).unwrap(), snapshot);
    let newer = String::from_utf8(json.clone())
        .unwrap()
        .replace("\"version\":1", "\"version\":2");
    let nested = "[".repeat(1 << 20);
    for (text, cause) in [
        (newer.as_bytes(), "version 2"),
        (&json[..40], "EOF"),
        (b"", "EOF"),
        (b"{}", "missing field"),
        (nested.as_bytes(), "invalid type"),
    ] {
        let message = Snapshot::from_reader(text).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}
