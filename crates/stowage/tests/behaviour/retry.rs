//! What a request does when it does not fit.

use crate::rig::*;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread::scope;
use stowage::{ErrorKind, Policy, Request};

#[test]
fn a_sibling_pools_idle_memory_is_taken_even_without_retry() {
    each(&ALL, Some(16 * MIB), |rig| {
        for policy in CACHING {
            let sibling = policy.pool(&rig.device).unwrap();
            drop(sibling.allocate(16 * MIB).unwrap());
            let _buffer = rig
                .pool
                .allocate(Request::new(16 * MIB).retry(false))
                .unwrap();
            assert_eq!(sibling.held_bytes(), 0);
        }
    });
}

#[test]
fn without_retry_there_is_no_callback_and_no_wait() {
    each(&ALL, Some(8 * MIB), |rig| {
        // A wait would outlast any test run.
        rig.device.set_retry_timeout(std::time::Duration::MAX);
        rig.device.on_pressure(|_| panic!("the callback ran"));
        let (stream, stalled) = rig.stalled();
        drop(rig.written(&stream, 8 * MIB, 1));
        assert_eq!(
            rig.refusal(Request::new(8 * MIB).retry(false)),
            ErrorKind::OutOfMemory
        );
        stalled.resume();
    });
}

#[test]
fn the_callback_may_free_and_allocate_and_is_not_called_from_itself() {
    each(&ALL, Some(8 * MIB), |rig| {
        let cache = Mutex::new(Some(rig.pool.allocate(8 * MIB).unwrap()));
        let (calls, pool) = (Arc::new(AtomicU32::new(0)), rig.pool.clone());
        let counted = calls.clone();
        rig.device.on_pressure(move |pressure| {
            counted.fetch_add(1, SeqCst);
            assert_eq!(pressure.requested_bytes, 6 * MIB);
            assert!(pool.allocate(MIB).is_err());
            *cache.lock().unwrap() = None;
            assert!(pool.allocate(MIB).is_ok());
        });
        rig.pool.allocate(6 * MIB).unwrap();
        assert_eq!(calls.load(SeqCst), 1);
        rig.device.on_pressure(|_| ());
    });
}

#[test]
fn a_panic_in_the_callback_leaves_the_pool_usable() {
    each(&ALL, Some(8 * MIB), |rig| {
        let full = rig.pool.allocate(8 * MIB).unwrap();
        rig.device.on_pressure(|_| panic!("the engine's bug"));
        for _ in 0..2 {
            assert!(catch_unwind(AssertUnwindSafe(|| rig.pool.allocate(MIB))).is_err());
        }
        drop(full);
        assert_eq!(
            rig.pool
                .allocate(8 * MIB)
                .map(|_buffer| rig.pool.stats().live_bytes)
                .unwrap(),
            8 * MIB
        );
    });
}

#[test]
fn a_request_waits_for_another_threads_free_in_any_pool() {
    each(&ALL, Some(8 * MIB), |rig| {
        rig.device.set_retry_timeout(LONG);
        for holder in [&rig.pool, &Policy::BFC.pool(&rig.device).unwrap()] {
            let (full, waiting) = (
                holder.allocate(8 * MIB).unwrap(),
                pressure_signal(&rig.device),
            );
            scope(|scope| {
                let request = scope.spawn(|| rig.pool.allocate(8 * MIB).map(drop));
                waiting();
                drop(full);
                request.join().unwrap().unwrap();
            });
        }
    });
}

#[test]
fn the_wait_ends_at_its_deadline() {
    each(&ALL, Some(8 * MIB), |rig| {
        let timeout = std::time::Duration::from_millis(30);
        rig.device.set_retry_timeout(timeout);
        let (_full, start) = (
            rig.pool.allocate(8 * MIB).unwrap(),
            std::time::Instant::now(),
        );
        assert_eq!(rig.refusal(MIB), ErrorKind::OutOfMemory);
        assert!(start.elapsed() >= timeout);
    });
}

#[test]
fn threads_that_cannot_all_fit_take_turns_under_the_limit() {
    each(&ALL, Some(16 * MIB), |rig| {
        rig.device.set_retry_timeout(LONG);
        let work = |id: u8| {
            let (stream, _) = rig.stream();
            for turn in 0..40 {
                let mut buffer = rig
                    .pool
                    .allocate(Request::new((2 + turn % 5) * MIB).stream(&stream))
                    .unwrap();
                buffer.fill_range(&stream, 0, 64, id).unwrap();
                std::thread::yield_now();
                let mut found = [0; 64];
                buffer.read(&stream, 0, &mut found).unwrap();
                assert_eq!(found, [id; 64]);
            }
        };
        scope(|scope| (0..8).for_each(|id| _ = scope.spawn(move || work(id))));
        assert!(rig.mock.peak_held_bytes() <= 16 * MIB);
    });
}
