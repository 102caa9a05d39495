//! Memory for captured graphs.

use crate::rig::*;
use stowage::{ErrorKind, Policy, Request};

#[test]
fn a_capture_makes_no_illegal_call_even_when_memory_runs_out() {
    each(&ALL, Some(64 * MIB), |rig| {
        let (stream, queue) = rig.stream();
        let outside = [8, 8].map(|size| rig.written(&stream, size * MIB, 1));
        let capture = rig
            .pool
            .name()
            .parse::<Policy>()
            .unwrap()
            .capture(&stream)
            .unwrap();
        queue.set_capturing(true);
        drop(outside);
        for size in [1, 4, 2, 8, 1] {
            drop(capture.allocate(size * MIB).unwrap());
        }
        assert_eq!(
            capture.allocate(60 * MIB).unwrap_err().kind(),
            ErrorKind::OutOfMemory
        );
        assert_eq!(
            capture
                .allocate(Request::new(KIB).zeroed(true))
                .unwrap_err()
                .kind(),
            ErrorKind::InvalidInput
        );
        assert!(stream.retire().is_err());
        rig.device.trim().unwrap();
        queue.set_capturing(false);
        drop(capture.finish());
        rig.pool.allocate(64 * MIB).unwrap();
    });
}

#[test]
fn a_graphs_addresses_stay_reserved_until_it_is_let_go_and_its_launches_finish() {
    each(&ALL, Some(16 * MIB), |rig| {
        let ((stream, _), (launcher, launches)) = (rig.stream(), rig.stalled());
        let mut capture = Policy::BFC.capture(&stream).unwrap();
        let addresses = [0; 2].map(|_| capture.allocate(8 * MIB).unwrap().device_address());
        assert_eq!(addresses[0], addresses[1]);
        assert!(capture.allocate(Request::new(1).stream(&launcher)).is_err());
        capture.keep(rig.pool.allocate(8 * MIB).unwrap());
        let reservation = capture.finish();
        rig.device.trim().unwrap();
        assert_eq!(
            (rig.refusal(MIB), reservation.held_bytes()),
            (ErrorKind::OutOfMemory, 8 * MIB)
        );
        std::thread::scope(|scope| {
            scope.spawn(|| drop(reservation));
            until(|| launches.unfinished() != 0);
            assert_eq!(rig.refusal(MIB), ErrorKind::OutOfMemory);
            launches.resume();
        });
        // The background thread may be the one that releases the graph's memory.
        until(|| rig.pool.allocate(16 * MIB).is_ok());
    });
}

#[test]
fn a_free_after_the_capture_releases_nothing_on_any_pool() {
    each(&ALL, None, |rig| {
        for policy in [
            rig.pool.name().parse().unwrap(),
            Policy::free_list_caching(0),
        ] {
            let capture = policy.capture(&rig.stream().0).unwrap();
            let output = capture.allocate(2 * MIB).unwrap();
            drop(capture.allocate(4 * MIB).unwrap());
            let (reservation, held) = (capture.finish(), rig.mock.held_bytes());
            drop(output);
            rig.device.trim().unwrap();
            assert!(held >= 6 * MIB && rig.mock.held_bytes() == held);
            drop(reservation);
            assert_eq!(rig.mock.held_bytes(), 0);
        }
    });
}

#[test]
fn a_stream_captured_behind_our_back_gets_no_fence() {
    each(&CACHING, Some(8 * MIB), |rig| {
        let (stream, queue) = rig.stream();
        drop(rig.written(&stream, 8 * MIB, 1));
        queue.set_capturing(true);
        assert_eq!(rig.refusal(8 * MIB), ErrorKind::OutOfMemory);
        queue.set_capturing(false);
        rig.pool.allocate(8 * MIB).unwrap();
    });
}

#[test]
fn a_pool_dropped_during_a_capture_gives_its_memory_back_afterwards() {
    each(&[Policy::BFC], None, |rig| {
        let (stream, queue) = rig.stream();
        let pools = ALL.map(|policy| policy.pool(&rig.device).unwrap());
        let buffers = pools
            .each_ref()
            .map(|pool| pool.allocate(Request::new(MIB).stream(&stream)).unwrap());
        let capture = Policy::BFC.capture(&stream).unwrap();
        queue.set_capturing(true);
        drop((buffers, pools));
        assert!(rig.mock.held_bytes() >= 4 * MIB);
        queue.set_capturing(false);
        drop(capture);
        until(|| rig.mock.held_bytes() == 0);
    });
}
