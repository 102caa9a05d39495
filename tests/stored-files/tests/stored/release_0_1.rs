//! Files stored by 0.1 open whole.

use std::fs::File;
use stowage::SpanState;
use stowage::trace::{Event, Snapshot, Trace, lifetimes};

fn path(name: &str) -> String {
    format!("{}/files/0.1/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// Each event in words, with its name.
fn events(file: &str) -> Vec<String> {
    let trace = Trace::read(path(file)).unwrap();
    let words = |(index, event): (usize, &Event)| match (*event, trace.name(index)) {
        (Event::Alloc { size, .. }, Some(name)) => format!("alloc {size} {name}"),
        (Event::Alloc { size, .. }, None) => format!("alloc {size}"),
        (Event::Free { size, .. }, _) => format!("free {size}"),
        (Event::Use { .. }, _) => "use".into(),
        (Event::Step, _) => "step".into(),
        (other, _) => panic!("{other:?}"),
    };
    trace.events().iter().enumerate().map(words).collect()
}

#[test]
fn a_trace_without_a_version_opens_plain_or_gzipped() {
    for file in ["unversioned.csv", "unversioned.csv.gz"] {
        let expected = [
            "alloc 2097152",
            "step",
            "alloc 1048576",
            "free 1048576",
            "alloc 512",
            "free 512",
        ];
        assert_eq!(events(file), expected);
    }
}

#[test]
fn a_recording_opens_even_if_its_recorder_was_killed() {
    let expected = [
        "alloc 65536 weights",
        "alloc 1000 =a,\"b\"",
        "alloc 4096",
        "use",
        "free 4096",
    ];
    assert_eq!(events("killed.csv"), expected);
    assert_eq!(std::fs::read(path("killed.csv")).unwrap().last(), Some(&0));
    assert_eq!(
        events("recorded.csv"),
        [&expected[..], &["free 1000", "free 65536"]].concat()
    );
    assert_eq!(Trace::read(path("recorded.csv")).unwrap().stream_count(), 2);
}

#[test]
fn a_pytorch_snapshot_opens() {
    let trace = Trace::read_device(path("pytorch.pickle"), 0).unwrap();
    assert_eq!((trace.event_count(), trace.peak_live_bytes()), (2, 1000));
    let run = trace.pytorch().unwrap();
    assert_eq!(
        (run.device, run.peak_held_bytes, run.live_before),
        (0, 2 << 20, 0)
    );
}

#[test]
fn a_pool_snapshot_opens() {
    let snapshot = Snapshot::from_reader(File::open(path("snapshot.json")).unwrap()).unwrap();
    assert_eq!((&*snapshot.device, &*snapshot.pool), ("host:0", "bfc"));
    assert_eq!(
        (snapshot.limit, snapshot.live_bytes),
        (Some(64 << 20), 66536)
    );
    let blocks = || snapshot.regions.iter().flat_map(|region| &region.blocks);
    assert_eq!(
        blocks().map(|block| block.size).sum::<u64>(),
        snapshot.held_bytes
    );
    let live = blocks().filter(|block| block.state == SpanState::Live);
    let live: Vec<_> = live
        .map(|block| (block.offset, block.name.as_deref().unwrap()))
        .collect();
    assert_eq!(live, [(0, "weights"), (65536, "=a,\"b\"")]);
}

#[test]
fn a_plan_opens_as_lifetimes() {
    for file in ["plan.csv", "plan-split.csv"] {
        let rows = lifetimes::read(path(file)).unwrap();
        let rows: Vec<_> = rows
            .iter()
            .map(|row| (&*row.id, row.lower..row.upper, row.size, row.alignment))
            .collect();
        assert_eq!(
            rows,
            [
                ("input", 0..2, 1024, 1),
                ("hidden", 1..3, 4096, 1),
                ("output", 2..4, 1024, 1)
            ]
        );
    }
}
