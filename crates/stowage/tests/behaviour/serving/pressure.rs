//! Caches, blocks and budgets at the limit.

use crate::rig::*;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use stowage::{Contents, Device, Dry, ErrorKind, Evictor, Policy, Request, Space};

/// Drops one of the items for each call.
fn evicting<T: Send + 'static>(device: &Device, items: Vec<T>) -> (Evictor, impl Fn() -> usize) {
    let items = Arc::new(Mutex::new(items));
    let evictable = items.clone();
    let evictor = device.add_evictor(0, move |_| evictable.lock().unwrap().pop().is_some());
    (evictor, move || items.lock().unwrap().len())
}

#[test]
fn evicted_blocks_serve_at_once() {
    each(&ALL, Some(4 * MIB), |rig| {
        let pool = rig.pool.blocks(16 * KIB, 128).unwrap();
        let (_evictor, left) = evicting(&rig.device, pool.take(256).unwrap());
        let _taken = [1, 8].map(|count| pool.take(count).unwrap());
        assert_eq!((left(), rig.device.metrics().waits), (247, 0));
    });
}

#[test]
fn a_waiting_take_gets_the_blocks_that_another_thread_returns() {
    each(&ALL, Some(4 * MIB), |rig| {
        let pool = rig
            .pool
            .blocks(Request::new(16 * KIB).timeout(LONG), 128)
            .unwrap();
        let (mut all, has_run_out) = (pool.take(256).unwrap(), pressure_signal(&rig.device));
        std::thread::scope(|scope| {
            let taker = scope.spawn(|| pool.take(2).unwrap());
            has_run_out();
            all.truncate(254);
            until(|| taker.is_finished());
        });
        assert!(rig.device.metrics().time_waited < LONG / 2);
    });
}

#[test]
fn an_evictor_of_parts_or_forks_is_asked_until_their_memory_is_free() {
    each(&ALL, Some(8 * MIB), |rig| {
        let mut whole = rig.pool.allocate(8 * MIB).unwrap();
        let mut parts: Vec<_> = (1..8)
            .rev()
            .map(|at| whole.split_off(at * MIB).unwrap())
            .collect();
        parts.push(whole);
        let _evictor = evicting(&rig.device, parts);
        rig.pool.allocate(8 * MIB).unwrap();

        let (mut source, (stream, _)) = (rig.pool.growable(GIB).unwrap(), rig.stream());
        source.resize(8 * MIB).unwrap();
        let forks = (0..8)
            .map(|_| source.fork(&stream, 8 * MIB).unwrap())
            .collect();
        drop(source);
        let _evictor = evicting(&rig.device, forks);
        rig.pool.allocate(8 * MIB).unwrap();
    });
}

#[test]
fn a_wake_needs_no_room_for_what_was_freed_during_sleep() {
    for policy in ALL {
        each(&[Policy::DIRECT], Some(64 * MIB), |rig| {
            let (budget, (stream, _)) = (
                rig.device.sleepable_budget("model", GIB).unwrap(),
                rig.stream(),
            );
            let pool = policy.pool_in(&budget).unwrap();
            let [large, mut small] = [20 * MIB, 2 * MIB].map(|size| pool.allocate(size).unwrap());
            let mut cache = pool.growable(GIB).unwrap();
            cache.resize(20 * MIB).unwrap();
            small.fill(&stream, 5).unwrap();
            budget.sleep(Contents::Keep).unwrap();
            assert_eq!(
                small.fill(&stream, 0).unwrap_err().kind(),
                ErrorKind::Asleep
            );
            drop(large);
            cache.resize(0).unwrap();
            let _other = rig.pool.allocate(60 * MIB).unwrap();
            let _awake = budget.wake_and_stay().unwrap();
            assert!(budget.sleep(Contents::Discard).is_err());
            assert!(
                contents(&small, &stream) == vec![5; 2 * MIB as usize],
                "{policy}"
            );
        });
    }
}

#[test]
fn holds_that_always_overlap_do_not_keep_a_sleep_out() {
    each(&[Policy::BFC], None, |rig| {
        rig.device.set_retry_timeout(LONG);
        let budget = rig.device.sleepable_budget("model", GIB).unwrap();
        let all_hold = std::sync::Barrier::new(5);
        let hold = || {
            let mut awake = budget.stay_awake();
            all_hold.wait();
            while awake.is_ok() {
                std::thread::sleep(Duration::from_millis(8));
                drop(awake);
                awake = budget.stay_awake();
            }
        };
        std::thread::scope(|scope| {
            (0..4).for_each(|_| _ = scope.spawn(hold));
            all_hold.wait();
            budget.sleep(Contents::Discard).unwrap();
        });
    });
}

#[test]
fn an_evictors_sleep_ends_with_its_requests_time() {
    each(&[Policy::BFC], Some(8 * MIB), |rig| {
        rig.device.set_retry_timeout(Duration::MAX);
        let budget = rig.device.sleepable_budget("model", GIB).unwrap();
        let _weights = Policy::BFC
            .pool_in(&budget)
            .unwrap()
            .allocate(8 * MIB)
            .unwrap();
        let (_awake, busy) = (budget.stay_awake().unwrap(), budget.clone());
        let _evictor = rig
            .device
            .add_evictor(0, move |_| busy.sleep(Contents::Keep).is_ok());
        let request = Request::new(MIB).timeout(Duration::from_millis(20));
        std::thread::scope(|scope| {
            let all = [(); 8].map(|()| scope.spawn(|| rig.refusal(request)));
            until(|| all.iter().all(|one| one.is_finished()));
        });
    });
}

#[test]
fn a_holders_request_does_not_queue_behind_the_wake_that_waits_for_it() {
    each(&[Policy::BFC], Some(14 * MIB), |rig| {
        rig.device.set_retry_timeout(LONG);
        let [first, second] =
            ["a", "b"].map(|name| rig.device.sleepable_budget(name, GIB).unwrap());
        let load = |budget| {
            Policy::BFC
                .pool_in(budget)
                .unwrap()
                .allocate(8 * MIB)
                .unwrap()
        };
        let _second_weights = load(&second);
        second.sleep(Contents::Discard).unwrap();
        let (_first_weights, awake) = (load(&first), first.stay_awake().unwrap());
        let (is_asked, busy) = (Arc::new(AtomicBool::new(false)), first.clone());
        let has_asked = is_asked.clone();
        let _evictor = rig.device.add_evictor(0, move |_| {
            is_asked.store(true, SeqCst);
            busy.sleep(Contents::Discard).is_ok()
        });
        std::thread::scope(|scope| {
            scope.spawn(|| second.wake().unwrap());
            until(|| has_asked.load(SeqCst));
            // Once the sleep is waiting, a long run of requests has no wait among them.
            until(|| {
                let (waits, start) = (rig.device.metrics().waits, std::time::Instant::now());
                while start.elapsed() < Duration::from_millis(300) {
                    rig.pool.allocate(4 * KIB).unwrap();
                }
                rig.device.metrics().waits == waits
            });
            drop(awake);
        });
    });
}

#[test]
fn pressure_takes_only_what_it_needs() {
    let device = Device::new(Dry::new(0)).unwrap();
    let pool = Policy::PAGED.pool(&device).unwrap();
    let [mut growing, mut prepared] = [(); 2].map(|()| pool.growable(GIB).unwrap());
    drop(pool.allocate(GIB).unwrap());
    prepared.resize(64 * MIB).unwrap();
    prepared.resize(0).unwrap();
    let held = || device.usage(Space::Device).held_bytes;
    let limit = held();
    device.set_limit(Space::Device, Some(limit)).unwrap();
    growing.resize(2 * MIB).unwrap();
    assert!(held() >= limit - 4 * MIB);
    assert_eq!(prepared.backed_bytes(), 64 * MIB);
}

/// How many pieces are created or destroyed after the first thousand of ten thousand tokens.
fn pieces_made_in_trade(token: u64) -> u64 {
    let (dry, mut random, limit) = (Dry::new(0), fastrand::Rng::with_seed(1), 48 * 512 * token);
    let device = Device::new(dry.clone()).unwrap();
    device.set_limit(Space::Device, Some(limit)).unwrap();
    let pool = Policy::PAGED.pool(&device).unwrap();
    let new = || pool.growable(512 * token).unwrap();
    let (mut caches, mut after_a_thousand) = ([(); 32].map(|()| new()), 0);
    for step in 1..=10_000 {
        for cache in &mut caches {
            if random.u32(..400) == 0 || cache.size() == cache.capacity() {
                *cache = new();
            }
            cache.resize(cache.size() + token).unwrap();
        }
        // The activations take whatever the caches leave, in ever-changing sizes.
        let room = limit - pool.stats().live_bytes - limit / 100;
        let first = random.u64(1..room);
        drop([first, room - first].map(|size| pool.allocate(size).unwrap()));
        if step == 1000 {
            after_a_thousand = dry.pieces_created_or_destroyed();
        }
    }
    dry.pieces_created_or_destroyed() - after_a_thousand
}

#[test]
fn at_the_limit_caches_and_a_pool_trade_pieces_without_the_driver_making_any() {
    assert_eq!(pieces_made_in_trade(32 * KIB), 0);
}

#[test]
fn a_piece_that_is_too_large_for_a_cache_is_replaced_by_pages_only_once() {
    // The pool starts with 3 GiB in pieces of four pages.
    assert!(pieces_made_in_trade(128 * KIB) < 3 * GIB / (2 * MIB));
}

#[test]
fn budgets_that_are_busy_in_turn_need_little_more_than_their_joint_peak() {
    for policy in SPLITTING {
        let (device, mut random) = (
            Device::new(Dry::new(0)).unwrap(),
            fastrand::Rng::with_seed(1),
        );
        let (weights, activations) = (64 * MIB, GIB);
        let limit = (32 * weights + activations) / 10 * 11;
        device.set_limit(Space::Device, Some(limit)).unwrap();
        let load = |number: u32| {
            let pool = policy
                .pool_in(&device.budget(&number.to_string(), limit).unwrap())
                .unwrap();
            (pool.allocate(weights).unwrap(), pool)
        };
        let models: Vec<_> = (0..32).map(load).collect();
        for (_, pool) in models.iter().cycle().take(320) {
            let first = random.u64(1..activations);
            drop([first, activations - first].map(|size| pool.allocate(size).unwrap()));
        }
    }
}
