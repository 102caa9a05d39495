//! Reuse in stream order.

use crate::rig::*;
use stowage::{ErrorKind, Policy, Request};
use stowage_mock::Mock;

#[test]
fn a_stream_reuses_its_own_frees_at_once_with_no_driver_call() {
    each(&CACHING, None, |rig| {
        let (stream, queue) = rig.stalled();
        let address = rig.written(&stream, 3 * MIB, 1).device_address();
        let calls = rig.mock.calls();
        for _ in 0..100 {
            assert_eq!(
                rig.pool
                    .allocate(Request::new(3 * MIB).stream(&stream))
                    .unwrap()
                    .device_address(),
                address
            );
        }
        assert_eq!(rig.mock.calls(), calls);
        queue.resume();
    });
}

#[test]
fn a_stalled_stream_can_fill_the_limit_again_and_again() {
    each(&ALL, Some(8 * MIB), |rig| {
        let (stream, queue) = rig.stalled();
        (0..10).for_each(|value| drop(rig.written(&stream, 8 * MIB, value)));
        assert_eq!(rig.pool.stats().pending_bytes, 8 * MIB);
        queue.resume();
    });
}

#[test]
fn eight_streams_do_not_hold_eight_peaks() {
    each(&ALL, None, |rig| {
        let streams: Vec<_> = (0..8).map(|_| rig.stream().0).collect();
        for stream in streams.iter().cycle().take(32) {
            drop([16, 4, 12].map(|size| rig.written(stream, size * MIB, 0)));
        }
        assert!(
            rig.mock.peak_held_bytes() <= 36 * MIB,
            "{:?}",
            rig.pool.stats()
        );
    });
}

#[test]
fn a_hole_between_live_buffers_reaches_another_stream() {
    each(
        &[Policy::bfc_preallocating(12 * MIB), Policy::PAGED],
        Some(12 * MIB),
        |rig| {
            let ((a, stalled), (b, _)) = (rig.stalled(), rig.stream());
            let [_first, middle, _last] = [0; 3].map(|value| rig.written(&a, 4 * MIB, value));
            drop(middle);
            let request = Request::new(4 * MIB).stream(&b).retry(false);
            assert_eq!(rig.refusal(request), ErrorKind::OutOfMemory);
            stalled.resume();
            rig.pool.allocate(request).unwrap();
        },
    );
}

#[test]
fn a_stalled_stream_does_not_hold_up_preallocated_memory_that_it_never_used() {
    each(
        &[Policy::bfc_preallocating(16 * MIB)],
        Some(16 * MIB),
        |rig| {
            let ((a, stalled), (b, _)) = (rig.stalled(), rig.stream());
            drop(rig.written(&a, MIB, 1));
            drop(rig.written(&b, 15 * MIB, 2));
            drop(rig.written(&a, 16 * MIB, 3));
            assert_eq!(rig.pool.stats().driver_calls, 1);
            stalled.resume();
        },
    );
}

#[test]
fn a_declared_use_holds_the_memory_back_even_from_its_own_stream() {
    each(&ALL, Some(4 * MIB), |rig| {
        let ((a, _), (b, stalled)) = (rig.stream(), rig.stalled());
        rig.written(&a, 4 * MIB, 1).use_on(&b).unwrap();
        assert_eq!(
            rig.refusal(Request::new(4 * MIB).stream(&a)),
            ErrorKind::OutOfMemory
        );
        assert_eq!(
            (rig.pool.stats().live_bytes, rig.pool.stats().pending_bytes),
            (0, 4 * MIB)
        );
        stalled.resume();
        drop(rig.written(&a, 4 * MIB, 2));
    });
}

#[test]
fn one_fence_covers_a_batch_of_frees() {
    each(&SPLITTING, None, |rig| {
        let ((a, _), (b, stalled)) = (rig.stream(), rig.stalled());
        let buffers: Vec<_> = (0..500).map(|_| rig.written(&a, KIB, 1)).collect();
        buffers
            .into_iter()
            .for_each(|buffer| buffer.use_on(&b).unwrap());
        (0..3).for_each(|_| rig.pool.trim().unwrap());
        assert_eq!(stalled.unfinished(), 1);
        stalled.resume();
    });
}

#[test]
fn a_buffer_handed_to_another_stream_follows_the_first_and_is_reused_by_the_second() {
    each(&ALL, Some(4 * MIB), |rig| {
        let ((a, stalled), (b, _)) = (rig.stalled(), rig.stream());
        let mut buffer = rig.written(&a, 4 * MIB, 1);
        buffer.hand_to(&b).unwrap();
        drop(buffer);
        let next = rig.written(&b, 4 * MIB, 2);
        stalled.resume();
        assert!(contents(&next, &b).iter().all(|&byte| byte == 2));
    });
}

#[test]
fn a_safe_write_on_another_stream_follows_the_previous_owner() {
    each(&CACHING, None, |rig| {
        let ((a, stalled), (b, _)) = (rig.stalled(), rig.stream());
        drop(rig.written(&a, KIB, 1));
        let mut buffer = rig.pool.allocate(Request::new(KIB).stream(&a)).unwrap();
        buffer.fill(&b, 2).unwrap();
        stalled.resume();
        assert_eq!(contents(&buffer, &a), [2; KIB as usize]);
    });
}

#[test]
fn a_retired_or_foreign_stream_is_refused() {
    each(&ALL, None, |rig| {
        let (stream, _) = rig.stream();
        let mut buffer = rig.written(&stream, KIB, 7);
        stream.retire().unwrap();
        let foreign = Mock::new(1, GIB).device().unwrap().create_stream().unwrap();
        for (stream, cause) in [(&stream, "retired"), (&foreign, "another device")] {
            assert!(
                rig.pool
                    .allocate(Request::new(KIB).stream(stream))
                    .unwrap_err()
                    .to_string()
                    .contains(cause)
            );
            assert!(
                buffer
                    .fill(stream, 0)
                    .unwrap_err()
                    .to_string()
                    .contains(cause)
            );
            assert!(
                buffer
                    .use_on(stream)
                    .unwrap_err()
                    .to_string()
                    .contains(cause)
            );
        }
        assert_eq!(contents(&buffer, &rig.stream().0), [7; KIB as usize]);
        assert!(rig.device.default_stream().unwrap().retire().is_err());
    });
}

#[test]
fn thousands_of_short_lived_streams_share_one_buffers_memory() {
    each(
        &[&ALL[..], &[Policy::bfc_preallocating(8 * MIB)]].concat(),
        Some(8 * MIB),
        |rig| {
            let weights = rig.pool.allocate(KIB).unwrap();
            for _ in 0..3000 {
                let (stream, _) = rig.stream();
                weights.use_on(&stream).unwrap();
                drop(rig.written(&stream, 4 * KIB, 1));
            }
            assert!(rig.pool.stats().pending_bytes <= 2 * MIB);
        },
    );
}

#[test]
fn a_pool_of_very_many_buffers_keeps_its_streams_apart_and_loses_no_free() {
    each(&SPLITTING, None, |rig| {
        let ((a, queue), (b, _)) = (rig.stream(), rig.stream());
        let mut many: Vec<_> = (0..20_000)
            .map(|at| {
                rig.pool
                    .allocate(Request::new(KIB << (at % 4)).stream(&a))
                    .unwrap()
            })
            .collect();
        queue.stall();
        for turn in 0..200 {
            many.swap_remove(turn * 97).fill(&a, 1).unwrap();
            let stream = if turn % 7 == 0 { &b } else { &a };
            drop(rig.written(stream, KIB << (turn % 5), 2));
        }
        queue.resume();
        drop(many);
        rig.pool.trim().unwrap();
        assert_eq!(rig.mock.held_bytes(), 0);
    });
}

#[test]
fn teardown_waits_for_pending_work() {
    each(&ALL, None, |rig| {
        let (stream, stalled) = rig.stalled();
        let pool = rig
            .pool
            .name()
            .parse::<Policy>()
            .unwrap()
            .pool(&rig.device)
            .unwrap();
        let mut buffer = pool.allocate(Request::new(MIB).stream(&stream)).unwrap();
        drop(pool);
        buffer.fill(&stream, 1).unwrap();
        std::thread::scope(|scope| {
            let last_owner = scope.spawn(|| drop(buffer));
            until(|| stalled.unfinished() > 1);
            assert!(!last_owner.is_finished() && rig.mock.held_bytes() >= MIB);
            stalled.resume();
        });
        assert_eq!(rig.mock.held_bytes(), 0);
    });
}
