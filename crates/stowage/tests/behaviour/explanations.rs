//! Out-of-memory errors name their cause.

use crate::rig::*;
use stowage::{Cause, OutOfMemory, Policy, Request};
use stowage_mock::Mock;

fn report(rig: &Rig, size: u64) -> OutOfMemory {
    rig.pool
        .allocate(size)
        .unwrap_err()
        .out_of_memory()
        .unwrap()
        .clone()
}

#[test]
fn too_much_live_names_the_limit_the_holders_and_what_to_do() {
    each(&ALL, Some(32 * MIB), |rig| {
        let named = [("kv cache", 6), ("weights", 16), ("kv cache", 6)];
        let _live = named.map(|(name, size)| {
            rig.pool
                .allocate(Request::new(size * MIB).name(name))
                .unwrap()
        });
        let error = rig
            .pool
            .allocate(Request::new(10 * MIB).name("logits"))
            .unwrap_err();
        let expected = r#"out of memory on mock:0 asking for 10 MiB ("logits"): too much is live
  limit:   32 MiB, set by Device::set_limit
  held:    28 MiB live, 0 B cached, 0 B pending; largest free range 0 B
  largest: "weights" 16 MiB, "kv cache" 12 MiB in 2 buffers
  try:     free 6 MiB or raise the limit by as much"#;
        assert_eq!(error.to_string(), expected);
        assert_eq!(error.out_of_memory().unwrap().holders[1].buffers, 2);
    });
}

#[test]
fn scattered_holes_are_fragmentation() {
    each(
        &[Policy::bfc_preallocating(8 * MIB), Policy::PAGED],
        Some(8 * MIB),
        |rig| {
            let all: Vec<_> = (0..8).map(|_| rig.pool.allocate(MIB).unwrap()).collect();
            let _kept: Vec<_> = all.into_iter().step_by(2).collect();
            let report = report(rig, 3 * MIB);
            assert_eq!(
                (report.cause, report.cached_bytes, report.largest_free_range),
                (Cause::Fragmentation, 4 * MIB, MIB)
            );
        },
    );
}

#[test]
fn frees_on_a_stalled_stream_are_pending() {
    each(&ALL, Some(8 * MIB), |rig| {
        let (stream, stalled) = rig.stalled();
        drop(rig.written(&stream, 8 * MIB, 1));
        let report = report(rig, 4 * MIB);
        assert_eq!(
            (report.cause, report.pending_bytes),
            (Cause::PendingStreams, 8 * MIB)
        );
        stalled.resume();
    });
}

#[test]
fn a_refusal_with_room_to_spare_is_another_process_and_without_it_too_much_live() {
    each_on(
        || Mock::new(0, 64 * MIB),
        &ALL,
        None,
        |rig| {
            let other_process = Policy::DIRECT
                .pool(&rig.mock.device().unwrap())
                .unwrap()
                .allocate(60 * MIB)
                .unwrap();
            let refused = report(rig, 8 * MIB);
            assert_eq!(
                (refused.cause, refused.driver_free_bytes, refused.limit),
                (Cause::AnotherProcess, Some(4 * MIB), None)
            );
            drop(other_process);
            let _ours = rig.pool.allocate(60 * MIB).unwrap();
            assert_eq!(report(rig, 8 * MIB).cause, Cause::TooMuchLive);
        },
    );
}
