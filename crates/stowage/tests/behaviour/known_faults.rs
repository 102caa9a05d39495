//! The kinds of fault that other allocators have shipped.

use crate::rig::*;
use std::thread::scope;
use stowage::{ErrorKind, Request, Space, Stats};
use stowage_mock::Mock;

#[test]
fn a_failed_search_does_not_forget_a_pending_write() {
    each(&ALL, Some(16 * MIB), |rig| {
        let ((a, stalled), (b, _), (c, _)) = (rig.stalled(), rig.stream(), rig.stream());
        let _live = rig.written(&b, 8 * MIB, 1);
        drop(rig.written(&a, 8 * MIB, 0xAA));
        assert_eq!(
            rig.refusal(Request::new(16 * MIB).stream(&b).retry(false)),
            ErrorKind::OutOfMemory
        );
        rig.device.set_retry_timeout(LONG);
        let waiting = pressure_signal(&rig.device);
        let buffer = scope(|scope| {
            let other = scope.spawn(|| rig.written(&c, 8 * MIB, 0xCC));
            waiting();
            stalled.resume();
            other.join().unwrap()
        });
        assert!(contents(&buffer, &c).iter().all(|&byte| byte == 0xCC));
    });
}

#[test]
fn a_waiting_request_gets_memory_whose_other_stream_finishes() {
    each(&ALL, Some(20 * MIB), |rig| {
        let ((a, _), (b, stalled)) = (rig.stream(), rig.stalled());
        let (mut x, _y) = (rig.written(&a, 8 * MIB, 1), rig.written(&a, 12 * MIB, 2));
        x.fill(&b, 3).unwrap();
        drop(x);
        rig.device.set_retry_timeout(LONG);
        let waiting = pressure_signal(&rig.device);
        scope(|scope| {
            let request = scope.spawn(|| rig.written(&a, 8 * MIB, 4));
            waiting();
            stalled.resume();
            let _buffer = request.join().unwrap();
            assert_eq!(rig.pool.stats().live_bytes, 20 * MIB);
        });
    });
}

#[test]
fn a_driver_that_refuses_everything_is_asked_a_few_times_for_ever_less() {
    each(&ALL, None, |rig| {
        rig.mock.refuse(u64::MAX);
        rig.device
            .set_retry_timeout(std::time::Duration::from_millis(20));
        for (size, retry) in [(256, false), (2304, false), (256, true), (2304, true)] {
            let before = rig.mock.requests().len();
            assert_eq!(
                rig.refusal(Request::new(size).retry(retry)),
                ErrorKind::OutOfMemory
            );
            let asked = &rig.mock.requests()[before..];
            assert!(
                asked.is_sorted_by(|a, b| if retry { a >= b } else { a > b })
                    && (1..=4).contains(&asked.len()),
                "{asked:?}"
            );
        }
        assert_eq!(rig.pool.stats(), Stats::default());
    });
}

#[test]
fn absurd_sizes_are_refused_with_no_driver_call() {
    each(&ALL, None, |rig| {
        for size in [
            u64::MAX,
            u64::MAX - 254,
            1 << 63,
            (1 << 50) + 1,
            1 << 50,
            65 * GIB,
        ] {
            assert_eq!(rig.refusal(size), ErrorKind::TooLarge);
            assert_eq!(
                rig.refusal(Request::new(size).alignment(GIB)),
                ErrorKind::TooLarge
            );
        }
        for alignment in [0, 3, 2 * GIB, 1 << 63, u64::MAX] {
            assert_eq!(
                rig.refusal(Request::new(1).alignment(alignment)),
                ErrorKind::InvalidInput
            );
        }
        assert_eq!(
            rig.pool
                .allocate_array::<u64>(u64::MAX / 4)
                .unwrap_err()
                .kind(),
            ErrorKind::TooLarge
        );
        assert_eq!((rig.mock.calls(), rig.pool.stats()), (0, Stats::default()));
        assert_eq!(rig.pool.allocate(KIB).unwrap().size(), KIB);
    });
}

#[test]
fn small_blocks_do_not_pin_a_huge_idle_region() {
    let policies = [&ALL[..], &[stowage::Policy::free_list_caching(u64::MAX)]].concat();
    let mock = || Mock::new(0, 64 * GIB).without_data();
    each_on(mock, &policies, Some(16 * GIB), |rig| {
        drop(rig.pool.allocate(11 * GIB).unwrap());
        let _kept: Vec<_> = (0..30)
            .map(|_| rig.pool.allocate(16 * MIB).unwrap())
            .collect();
        assert_eq!(rig.pool.allocate(11 * GIB).unwrap().size(), 11 * GIB);
    });
}

#[test]
fn ever_larger_requests_all_fit_and_are_counted_as_the_driver_counts() {
    each(&ALL, Some(64 * MIB), |rig| {
        for i in 1..=2000 {
            let buffer = rig.pool.allocate(MIB + i * 4 * KIB).unwrap();
            assert_eq!(
                (rig.pool.stats().live_bytes, rig.pool.held_bytes()),
                (buffer.size(), rig.mock.held_bytes())
            );
            drop(buffer);
            assert_eq!(rig.pool.held_bytes(), rig.mock.held_bytes());
        }
        assert_eq!(rig.pool.stats().peak_held_bytes, rig.mock.peak_held_bytes());
    });
}

#[test]
fn racing_threads_cannot_both_pass_the_limit() {
    each(&ALL, Some(100 * MIB), |rig| {
        rig.mock.hold_allocations(true);
        let results = scope(|scope| {
            let threads = [(); 2].map(|()| scope.spawn(|| rig.pool.allocate(60 * MIB)));
            let start = std::time::Instant::now();
            until(|| {
                threads.iter().any(|thread| thread.is_finished()) || start.elapsed() > LONG / 2
            });
            rig.mock.hold_allocations(false);
            threads.map(|thread| thread.join().unwrap())
        });
        assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 1);
        assert!(rig.mock.peak_held_bytes() <= 100 * MIB);
    });
}

#[test]
fn a_refusal_by_the_driver_leaves_nothing_charged() {
    each(&ALL, Some(100 * MIB), |rig| {
        rig.mock.refuse(1);
        assert_eq!(
            rig.refusal(Request::new(60 * MIB).retry(false)),
            ErrorKind::OutOfMemory
        );
        assert_eq!(rig.device.usage(Space::Device).held_bytes, 0);
        rig.pool.allocate(100 * MIB).unwrap();
    });
}

#[test]
fn what_can_never_fit_flushes_nothing() {
    let mock = || Mock::new(0, 100 * MIB).with_info(|info| info.largest_allocation = 80 * MIB);
    each_on(mock, &ALL, None, |rig| {
        drop(rig.pool.allocate(60 * MIB).unwrap());
        drop(
            rig.pool
                .allocate(Request::new(70 * MIB).retry(false))
                .unwrap(),
        );
        let before = (rig.pool.stats(), rig.mock.calls());
        assert_eq!(rig.refusal(90 * MIB), ErrorKind::TooLarge);
        assert_eq!((rig.pool.stats(), rig.mock.calls()), before);
    });
}

#[test]
fn destroyed_streams_give_their_memory_up_when_their_work_is_done() {
    each(&ALL, Some(8 * MIB), |rig| {
        let queues: Vec<_> = (0..8).map(|_| rig.stream()).collect();
        for (stream, queue) in &queues {
            if stream.id() == queues[7].0.id() {
                queue.stall();
            }
            drop(rig.written(stream, MIB, 1));
        }
        let queues: Vec<_> = queues
            .into_iter()
            .map(|(_destroyed, queue)| queue)
            .collect();
        let (newcomer, _) = rig.stream();
        assert_eq!(
            rig.refusal(Request::new(8 * MIB).stream(&newcomer)),
            ErrorKind::OutOfMemory
        );
        queues[7].resume();
        drop(rig.written(&newcomer, 8 * MIB, 2));
    });
}

#[test]
fn another_thread_can_drop_and_trim() {
    each(&ALL, None, |rig| {
        let buffer = rig.pool.allocate(3 * MIB).unwrap();
        scope(|scope| _ = scope.spawn(|| buffer.free().and_then(|()| rig.pool.trim()).unwrap()));
        assert_eq!(rig.mock.held_bytes(), 0);
    });
}

#[test]
fn empty_buffers_touch_nothing() {
    each(&ALL, None, |rig| {
        let work = || {
            for alignment in [1, 4096].repeat(2000) {
                let buffer = rig
                    .pool
                    .allocate(Request::new(0).alignment(alignment))
                    .unwrap();
                assert!(buffer.is_empty() && buffer.device_address().is_none());
                buffer.free().unwrap();
            }
        };
        scope(|scope| (0..8).for_each(|_| _ = scope.spawn(work)));
        assert_eq!((rig.mock.calls(), rig.pool.stats()), (0, Stats::default()));
    });
}
