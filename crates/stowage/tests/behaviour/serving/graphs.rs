//! Captures that share one pool.

use crate::rig::*;
use stowage::{Capture, Contents, ErrorKind, Policy, Pool, Request};

fn scratch_address(capture: &Capture, size: u64) -> Option<u64> {
    capture.allocate(size).unwrap().device_address()
}

#[test]
fn a_reopened_pool_shares_scratch_until_its_last_reservation_goes() {
    for policy in SPLITTING {
        each(&[Policy::BFC], Some(16 * MIB), |rig| {
            let (stream, _) = rig.stream();
            let capture = policy.capture(&stream).unwrap();
            let scratch = scratch_address(&capture, 12 * MIB);
            let first = capture.finish();
            let capture = first.reopen(&stream).unwrap();
            let output = capture
                .allocate(Request::new(KIB).long_lived(true))
                .unwrap();
            assert_eq!(scratch_address(&capture, 8 * MIB), scratch);
            assert!(
                !(scratch..scratch.map(|start| start + 12 * MIB))
                    .contains(&output.device_address())
            );
            assert!(stream.synchronize().is_err());
            let second = capture.finish();
            drop((first, output));
            assert_eq!(rig.refusal(8 * MIB), ErrorKind::OutOfMemory);
            drop(second);
            rig.pool.allocate(8 * MIB).unwrap();
        });
    }
}

#[test]
fn a_graphs_memory_sleeps_with_its_budget() {
    for policy in SPLITTING {
        each(&[Policy::BFC], None, |rig| {
            let (budget, (stream, _)) = (
                rig.device.sleepable_budget("model", GIB).unwrap(),
                rig.stream(),
            );
            let capture = Pool::builder(budget.device())
                .within(&budget)
                .capture(policy, &stream)
                .unwrap();
            let scratch = scratch_address(&capture, 12 * MIB);
            let reservation = capture.finish();
            let held = reservation.held_bytes();
            budget.sleep(Contents::Discard).unwrap();
            assert_eq!(rig.mock.held_bytes(), 0);
            budget.wake().unwrap();
            assert_eq!(rig.mock.held_bytes(), held);
            assert_eq!(
                scratch_address(&reservation.reopen(&stream).unwrap(), 12 * MIB),
                scratch
            );
        });
    }
}

#[test]
fn what_must_survive_never_lies_in_scratch_even_at_the_limit() {
    for policy in ALL.into_iter().chain([Policy::bfc_preallocating(60 * MIB)]) {
        each(&[Policy::BFC], Some(64 * MIB), |rig| {
            let (stream, _) = rig.stream();
            let capture = policy.capture(&stream).unwrap();
            scratch_address(&capture, 60 * MIB);
            let first = capture.finish();
            let capture = first.reopen(&stream).unwrap();
            for size in [8 * MIB, 60 * MIB] {
                let refusal = capture.allocate(Request::new(size).long_lived(true));
                assert_eq!(refusal.unwrap_err().kind(), ErrorKind::OutOfMemory);
            }
        });
    }
}

#[test]
fn scratch_never_goes_where_something_that_must_survive_may_come() {
    for policy in ALL {
        each(&[Policy::BFC], Some(64 * MIB), |rig| {
            let (stream, _) = rig.stream();
            let capture = policy.capture(&stream).unwrap();
            let survivor = || capture.allocate(Request::new(60 * MIB).long_lived(true));
            drop(survivor().unwrap());
            let has_scratch = capture.allocate(40 * MIB).is_ok();
            assert!(!(has_scratch && survivor().is_ok()));
        });
    }
}
