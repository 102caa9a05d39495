//! A device that is far behind is no reason to fail, unless the caller has set a timeout.

use crate::rig::*;
use std::time::{Duration, Instant};
use stowage::{ErrorKind, Policy, Request, Space, Stream};
use stowage_mock::{Mock, Queue};

const MOST: u64 = 160 * MIB;

/// Runs `test` for all policies at once, with no timeout set, after most of the memory has been
/// freed on a stalled stream.
fn with_most_pending(test: impl Fn(&Rig, &Stream, &Queue) + Sync) {
    let run = |policy: Policy| {
        let mock = Mock::new(0, 256 * MIB);
        let device = mock.device().unwrap();
        let pool = policy.pool(&device).unwrap();
        let rig = Rig { mock, device, pool };
        let ((late, queue), (other, _)) = (rig.stalled(), rig.stream());
        let mut buffer = rig.pool.allocate(Request::new(MOST).stream(&late)).unwrap();
        buffer.write(&late, 0, &[1]).unwrap();
        drop(buffer);
        test(&rig, &other, &queue);
        queue.resume();
        assert_eq!(rig.mock.violations(), [""; 0]);
    };
    std::thread::scope(|scope| ALL.map(|policy| drop(scope.spawn(move || run(policy)))));
}

/// Checks that `call` outlasts the default timeout, and ends once the stream goes on.
fn outlasts_the_timeout(rig: &Rig, queue: &Queue, call: impl FnOnce() + Send) {
    std::thread::scope(|scope| {
        let (waiting, start) = (scope.spawn(call), Instant::now());
        let long = rig.device.retry_timeout() * 3 / 2;
        until(|| waiting.is_finished() || start.elapsed() > long);
        let has_given_up = waiting.is_finished();
        queue.resume();
        assert!(!has_given_up);
    });
}

#[test]
fn a_request_waits_for_the_device() {
    for waits_for_threads in [true, false] {
        with_most_pending(|rig, other, queue| {
            let request = Request::new(MOST).stream(other);
            let request = request.wait_for_threads(waits_for_threads);
            outlasts_the_timeout(rig, queue, || drop(rig.pool.allocate(request).unwrap()));
        });
    }
}

#[test]
fn a_trim_waits_for_the_device() {
    with_most_pending(|rig, _, queue| {
        outlasts_the_timeout(rig, queue, || rig.pool.trim().unwrap());
        assert_eq!(rig.mock.held_bytes(), 0);
    });
}

#[test]
fn a_lower_limit_waits_for_the_device() {
    with_most_pending(|rig, _, queue| {
        let lower = || rig.device.set_limit(Space::Device, Some(MIB)).unwrap();
        outlasts_the_timeout(rig, queue, lower);
    });
}

#[test]
fn a_timeout_that_was_set_holds() {
    with_most_pending(|rig, other, _| {
        let (request, brief) = (Request::new(MOST).stream(other), Duration::from_millis(5));
        assert_eq!(rig.refusal(request.timeout(brief)), ErrorKind::OutOfMemory);
        rig.device.set_retry_timeout(brief);
        assert_eq!(rig.refusal(request), ErrorKind::OutOfMemory);
        rig.device.trim().unwrap();
        assert!(rig.mock.held_bytes() >= MOST);
    });
}

#[test]
fn what_the_pending_memory_could_not_serve_does_not_wait_for_it() {
    with_most_pending(|rig, other, _| {
        let _live = rig.pool.allocate(64 * MIB).unwrap();
        let request = Request::new(200 * MIB).stream(other);
        assert_eq!(rig.refusal(request), ErrorKind::OutOfMemory);
    });
}
