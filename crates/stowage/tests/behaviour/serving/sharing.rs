//! Parts, read-only buffers, copies within a buffer, and events.

use crate::rig::*;
use std::sync::Barrier;
use stowage::{Device, ErrorKind, Host, Policy, Request};

#[test]
fn parts_own_their_ranges_and_the_last_frees_the_whole() {
    each(&ALL, None, |rig| {
        let (stream, _) = rig.stream();
        let mut first = rig.written(&stream, 3 * KIB + 5, 1);
        for wrong in [0, 100, 4 * KIB, u64::MAX] {
            assert_eq!(
                first.split_off(wrong).unwrap_err().kind(),
                ErrorKind::InvalidInput
            );
        }
        let mut second = first.split_off(KIB).unwrap();
        let third = second.split_off(KIB).unwrap();
        second.fill(&stream, 2).unwrap();
        assert!(second.fill_range(&stream, KIB, 1, 9).is_err());
        assert_eq!(contents(&first, &stream), [1; 1024]);
        assert_eq!(contents(&second, &stream), [2; 1024]);
        drop((first, second));
        assert_eq!(rig.pool.stats().live_buffers, 1);
        assert_eq!(contents(&third, &stream), [1; 1029]);
        drop(third);
        assert_eq!(rig.pool.stats().live_bytes, 0);
    });
}

#[test]
fn work_on_a_part_delays_the_reuse_of_the_whole() {
    each(&ALL, Some(2 * MIB), |rig| {
        let ((own, _), (other, queue)) = (rig.stream(), rig.stalled());
        let mut first = rig.written(&own, 2 * MIB, 1);
        let mut second = first.split_off(MIB).unwrap();
        second.hand_to(&other).unwrap();
        second.fill(&other, 2).unwrap();
        drop((second, first));
        assert_eq!(
            rig.refusal(Request::new(2 * MIB).stream(&own)),
            ErrorKind::OutOfMemory
        );
        queue.resume();
        rig.written(&own, 2 * MIB, 3);
    });
}

#[test]
fn a_part_waits_for_what_was_queued_on_the_whole() {
    each(&ALL, None, |rig| {
        let ((own, _), (other, queue)) = (rig.stream(), rig.stalled());
        let mut first = rig.written(&own, 2 * KIB, 1);
        first.fill(&other, 2).unwrap();
        let mut second = first.split_off(KIB).unwrap();
        first.fill(&own, 3).unwrap();
        second.fill(&own, 4).unwrap();
        queue.resume();
        assert_eq!(
            (contents(&first, &own)[0], contents(&second, &own)[0]),
            (3, 4)
        );
    });
}

#[test]
fn a_buffer_splits_into_very_many_parts() {
    let pool = Policy::BFC
        .pool(&Device::new(Host::new(0)).unwrap())
        .unwrap();
    let mut rest = pool.allocate(64 * 200_000).unwrap();
    while rest.size() > 64 {
        rest = rest.split_off(64).unwrap();
    }
    drop(rest);
    assert_eq!(pool.stats().live_buffers, 0);
}

#[test]
fn a_buffer_copies_within_itself_unless_the_ranges_overlap() {
    each(&[Policy::BFC], None, |rig| {
        let (stream, _) = rig.stream();
        let mut buffer = rig.written(&stream, 6, 0);
        buffer.write(&stream, 0, b"abc").unwrap();
        buffer.copy_within(&stream, 3, 0, 3).unwrap();
        for (to, from, len) in [(2, 0, 3), (0, 2, 3), (4, 0, 3), (0, u64::MAX, 2)] {
            assert!(buffer.copy_within(&stream, to, from, len).is_err());
        }
        assert_eq!(contents(&buffer, &stream), b"abcabc");
    });
}

#[test]
fn readers_of_a_shared_buffer_wait_for_its_writes_and_not_for_each_other() {
    each(&ALL, None, |rig| {
        let ((writer, writes), (slow, reads)) = (rig.stalled(), rig.stalled());
        let weights = rig.written(&writer, KIB, 7).share();
        let (quick, quick_queue) = rig.stream();
        let mut copies = [&slow, &quick].map(|stream| rig.written(stream, KIB, 0));
        for (copy, stream) in copies.iter_mut().zip([&slow, &quick]) {
            copy.copy_from(stream, 0, &weights.clone(), 0, KIB).unwrap();
        }
        assert_ne!(quick_queue.unfinished(), 0);
        writes.resume();
        assert_eq!(quick_queue.unfinished(), 0);
        drop(weights);
        rig.written(&writer, KIB, 9);
        reads.resume();
        assert!(
            copies
                .iter()
                .all(|copy| contents(copy, &quick) == [7; 1024])
        );
    });
}

#[test]
fn four_threads_hold_a_slice_at_once() {
    let pool = Policy::BFC
        .pool(&Device::new(Host::new(0)).unwrap())
        .unwrap();
    let (mut buffer, all_inside) = (pool.allocate(KIB).unwrap(), Barrier::new(4));
    buffer.as_mut_slice().unwrap().fill(5);
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let bytes = buffer.as_slice().unwrap();
                all_inside.wait();
                assert_eq!(bytes, [5; 1024]);
            });
        }
    });
}

#[test]
fn an_event_covers_earlier_work_only_and_outlives_its_stream() {
    each(&[Policy::BFC], None, |rig| {
        let ((stream, queue), (other, other_queue)) = (rig.stalled(), rig.stream());
        let mut buffer = rig.written(&stream, KIB, 1);
        let event = stream.event().unwrap();
        buffer.fill(&stream, 2).unwrap();
        other.order_after(&event).unwrap();
        drop(stream);
        assert!(!event.is_done().unwrap() && other_queue.unfinished() == 1);
        queue.advance(2);
        assert!(event.is_done().unwrap() && other_queue.unfinished() == 0);
        event.wait().unwrap();
        queue.resume();
        let foreign = Device::new(Host::new(0)).unwrap().create_stream().unwrap();
        assert!(foreign.order_after(&event).is_err());
    });
}
