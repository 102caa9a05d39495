//! Weights give way, and come back.

use crate::rig::*;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use stowage_core::{Cause, Space};
use stowage_pool::{Policy, Request};

#[test]
fn weights_give_way_before_any_evictor_and_come_back() {
    on_each_device(12 * UNIT, |rig| {
        let (weights, asked) = (rig.model("model", &[UNIT; 12]), Arc::new(AtomicU64::new(0)));
        let count = asked.clone();
        let _evictor = rig
            .device
            .add_evictor(0, move |_| count.fetch_add(1, Relaxed) == u64::MAX);
        rig.passes(&weights, 1);
        let other = rig.pool.allocate(5 * UNIT).unwrap();
        assert!((5 * UNIT..=7 * UNIT).contains(&weights.stats().held_bytes));
        assert!(rig.passes(&weights, 3) >= 5 * UNIT);
        drop(other);
        assert_eq!(rig.passes(&weights, 5), 0);
        assert_eq!(
            (weights.stats().held_bytes, asked.load(Relaxed)),
            (12 * UNIT, 0)
        );
    });
}

#[test]
fn weights_leave_the_room_that_each_pass_needs_for_its_activations() {
    for policy in [Policy::AUTO, Policy::BFC, Policy::DIRECT] {
        on_each_mock(12 * UNIT, |rig| {
            let (weights, pool) = (
                rig.model("model", &[UNIT; 12]),
                policy.pool(&rig.device).unwrap(),
            );
            let mut held = Vec::new();
            for _ in 0..7 {
                for unit in 0..12 {
                    let _unit = weights.acquire(unit, &rig.stream).unwrap();
                    if unit == 5 {
                        pool.allocate(Request::new(4 * UNIT).stream(&rig.stream))
                            .unwrap();
                    }
                    held.push(weights.stats().held_bytes);
                }
            }
            assert!(
                held[48..].iter().all(|&bytes| bytes == 8 * UNIT),
                "{policy}: {held:?}"
            );
        });
    }
}

#[test]
fn a_lower_limit_a_charge_and_a_request_without_retry_all_get_room() {
    on_each_device(10 * UNIT, |rig| {
        let weights = rig.model("model", &[UNIT; 10]);
        rig.passes(&weights, 1);
        rig.device.set_limit(Space::Device, Some(8 * UNIT)).unwrap();
        rig.passes(&weights, 1);
        let _charge = rig.device.charge(2 * UNIT).unwrap();
        rig.passes(&weights, 1);
        let _scratch = rig
            .pool
            .allocate(Request::new(2 * UNIT).retry(false))
            .unwrap();
        rig.passes(&weights, 2);
        assert_eq!(weights.stats().held_bytes, 4 * UNIT);
    });
}

#[test]
fn the_least_recently_used_model_gives_way_first() {
    on_each_device(8 * UNIT, |rig| {
        let [a, b, c] = ["a", "b", "c"].map(|name| rig.model(name, &[UNIT; 4]));
        let held = || [&a, &b, &c].map(|weights| weights.stats().held_bytes / UNIT);
        for weights in [&a, &b, &a, &c] {
            rig.passes(weights, 1);
        }
        assert_eq!(held(), [4, 0, 4]);
        rig.passes(&b, 1);
        assert_eq!(held(), [0, 4, 4]);
        let _other = rig.pool.allocate(4 * UNIT).unwrap();
        assert_eq!(held(), [0, 4, 0]);
    });
}

#[test]
fn a_model_in_a_full_budget_takes_nothing_from_one_outside() {
    on_each_device(8 * UNIT, |rig| {
        let outside = rig.model("outside", &[UNIT; 4]);
        let pool = Policy::AUTO
            .pool_in(&rig.device.budget("small", 3 * UNIT).unwrap())
            .unwrap();
        let inside = model_in(&pool, "inside", &[UNIT; 8]);
        rig.passes(&outside, 1);
        rig.passes(&inside, 3);
        assert_eq!(
            [&outside, &inside].map(|own| own.stats().held_bytes),
            [4 * UNIT, 3 * UNIT]
        );
    });
}

#[test]
fn with_no_limit_weights_leave_the_driver_a_margin_and_give_way_when_it_refuses() {
    on(stowage_mock::Mock::new(0, 32 * UNIT), u64::MAX, |rig| {
        rig.device
            .set_limit(Space::Pinned, Some(16 * UNIT))
            .unwrap();
        let weights = rig.model("model", &[UNIT; 40]);
        rig.passes(&weights, 2);
        assert_eq!(weights.stats().held_bytes, 30 * UNIT);
        let _other = rig.pool.allocate(20 * UNIT).unwrap();
        rig.passes(&weights, 2);
    });
}

#[test]
fn weights_that_a_stalled_stream_will_read_are_waited_for() {
    on_each_mock(6 * UNIT, |rig| {
        let (weights, mut outputs) = (rig.model("model", &[UNIT; 6]), Outputs::default());
        let queue = rig.mock.as_ref().unwrap().queue(&rig.stream).unwrap();
        queue.stall();
        rig.queue(&weights, 0..6, &rig.stream, &mut outputs);
        let error = rig.pool.allocate(3 * UNIT).unwrap_err();
        assert_eq!(error.out_of_memory().unwrap().cause, Cause::PendingStreams);
        std::thread::scope(|scope| {
            let waiting = scope.spawn(|| {
                rig.pool
                    .allocate(Request::new(3 * UNIT).timeout(Duration::from_secs(30)))
            });
            queue.resume();
            waiting.join().unwrap().unwrap();
        });
        outputs.check(&rig.stream);
    });
}

#[test]
fn dropped_weights_keep_their_memory_until_their_work_has_finished() {
    on(mock(), 4 * UNIT, |rig| {
        let (weights, mut outputs) = (rig.model("model", &[UNIT; 6]), Outputs::default());
        rig.passes(&weights, 2);
        let queue = rig.mock.as_ref().unwrap().queue(&rig.stream).unwrap();
        queue.stall();
        rig.queue(&weights, 0..6, &rig.stream, &mut outputs);
        drop(weights);
        assert_eq!(rig.device.usage(Space::Device).held_bytes, 4 * UNIT);
        queue.resume();
        outputs.check(&rig.stream);
        let all_gone = || rig.mock.as_ref().unwrap().held_bytes() == 0;
        assert!(stowage_core::internal::wait_until(
            Duration::from_secs(30),
            all_gone
        ));
    });
}
