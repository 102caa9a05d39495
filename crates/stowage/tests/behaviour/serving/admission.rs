//! Memory that is set aside for a request.

use crate::rig::*;
use stowage::{ErrorKind, Policy, Request};

#[test]
fn admitted_allocations_succeed_on_a_full_device_with_no_driver_call() {
    each(&ALL, Some(8 * MIB), |rig| {
        let mut admission = rig.pool.admit(4 * MIB).unwrap();
        let _rest = rig.pool.allocate(4 * MIB).unwrap();
        assert_eq!(
            rig.pool.admit(MIB).unwrap_err().kind(),
            ErrorKind::OutOfMemory
        );
        let calls = rig.mock.calls();
        let parts = [MIB - 3, 1, 3 * MIB - 256].map(|size| admission.allocate(size).unwrap());
        assert!(parts.is_sorted_by(|a, b| a.offset() + a.size() <= b.offset()));
        for size in [1, u64::MAX] {
            let error = admission.allocate(size).unwrap_err();
            assert!(error.to_string().contains("admission of 4"), "{error}");
        }
        let [first, second, third] = parts;
        drop((first, third, second));
        let whole = admission.allocate(4 * MIB).unwrap();
        assert_eq!(rig.mock.calls(), calls);
        drop(admission);
        assert_eq!(rig.pool.stats().live_bytes, 8 * MIB);
        drop(whole);
        assert_eq!(rig.pool.stats().live_bytes, 4 * MIB);
    });
}

#[test]
fn a_range_that_another_stream_uses_is_reused_last_and_behind_that_stream() {
    each(&[Policy::BFC], None, |rig| {
        let ((own, own_queue), (other, queue)) = (rig.stream(), rig.stalled());
        let mut admission = rig.pool.admit(Request::new(2 * KIB).stream(&own)).unwrap();
        admission.allocate(KIB).unwrap().fill(&other, 1).unwrap();
        let _untouched = admission.allocate(KIB).unwrap();
        assert_eq!(own_queue.unfinished(), 0);
        let mut reused = admission.allocate(KIB).unwrap();
        reused.fill(&own, 2).unwrap();
        queue.resume();
        assert_eq!(contents(&reused, &own), [2; 1024]);
    });
}

#[test]
fn an_admitted_growable_buffer_keeps_its_pages_under_pressure() {
    each(&[Policy::BFC], Some(8 * MIB), |rig| {
        let mut cache = rig.pool.growable(GIB).unwrap();
        cache.admit(6 * MIB).unwrap();
        assert_eq!(
            cache.admit(10 * MIB).unwrap_err().kind(),
            ErrorKind::TooLarge
        );
        for size in [5 * MIB, 0, 6 * MIB, 1] {
            assert_eq!(rig.refusal(4 * MIB), ErrorKind::OutOfMemory);
            let calls = rig.mock.calls();
            cache.resize(size).unwrap();
            assert_eq!(rig.mock.calls(), calls);
        }
        cache.admit(0).unwrap();
        rig.pool.allocate(4 * MIB).unwrap();
    });
}
