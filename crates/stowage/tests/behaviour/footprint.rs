//! What the pools hold, and what it costs them to hold no more.

use crate::rig::*;
use std::time::Duration;
use stowage::{Backend, Buffer, Device, Dry, Lagging, Policy, Pool, Request, Space, Stats};
use stowage_mock::Mock;

/// Replaces buffers of 256 B to 16 MiB at random, each on one of some idle streams.
fn churn(policy: Policy, streams: usize, seed: u64, limit: Option<u64>) -> Option<Stats> {
    let device = Device::new(Dry::new(0)).unwrap();
    device.set_limit(Space::Device, limit).unwrap();
    device.set_retry_timeout(Duration::ZERO);
    let streams: Vec<_> = (0..streams)
        .map(|_| device.create_stream().unwrap())
        .collect();
    let pool = policy.pool(&device).unwrap();
    let (mut random, mut live) = (
        fastrand::Rng::with_seed(seed),
        [const { Buffer::empty() }; 1000],
    );
    for _ in 0..20_000 {
        let (slot, size) = (random.usize(..1000), 256.0 * 65_536f64.powf(random.f64()));
        let stream = &streams[usize::from(random.u8(..)) % streams.len()];
        live[slot] = Buffer::empty();
        live[slot] = pool
            .allocate(Request::new(size as u64).stream(stream))
            .ok()?;
    }
    Some(pool.stats())
}

#[test]
fn streams_that_keep_up_cost_at_most_five_percent_more_than_one() {
    for policy in SPLITTING {
        // The peak held with no limit, and the least limit, each over the peak of live bytes.
        let needs = |streams, seed| {
            let stats = churn(policy, streams, seed, None).unwrap();
            let fits = |&percent: &u64| {
                churn(
                    policy,
                    streams,
                    seed,
                    Some(stats.peak_live_bytes / 100 * percent),
                )
                .is_some()
            };
            let least = (100..200).step_by(2).find(fits).unwrap();
            [
                stats.peak_held_bytes as f64 / stats.peak_live_bytes as f64,
                least as f64 / 100.0,
            ]
        };
        let mean = |streams| {
            (0..4)
                .map(|seed| needs(streams, seed))
                .fold([0.0; 2], |sum, one| {
                    [0, 1].map(|at| sum[at] + one[at] / 4.0)
                })
        };
        let [one, two, eight] = [1, 2, 8].map(mean);
        let is_near = |at: usize| two[at].max(eight[at]) <= 1.05 * one[at];
        assert!((0..2).all(is_near), "{policy}: {one:?} {two:?} {eight:?}");
    }
}

/// Fills the pool, frees every other buffer, and asks for one that fits no hole.
fn scatter_and_join(pool: &Pool, mut allocate: impl FnMut(u64) -> Buffer) {
    let all: Vec<_> = (0..16).map(|_| allocate(4 * MIB)).collect();
    let _kept: Vec<_> = all.into_iter().step_by(2).collect();
    let _joined = allocate(32 * MIB);
    assert_eq!(pool.held_bytes(), 64 * MIB);
}

#[test]
fn paged_moves_pieces_under_a_stalled_stream_without_waiting_for_it() {
    each(&[Policy::PAGED], Some(64 * MIB), |rig| {
        let (stream, stalled) = rig.stalled();
        (0..3).for_each(|_| scatter_and_join(&rig.pool, |size| rig.written(&stream, size, 1)));
        stalled.resume();
    });
}

#[test]
fn after_a_trim_paged_does_not_grow_back_to_an_old_peak() {
    each(&[Policy::PAGED], None, |rig| {
        drop(rig.pool.allocate(256 * MIB).unwrap());
        rig.pool.trim().unwrap();
        scatter_and_join(&rig.pool, |size| rig.pool.allocate(size).unwrap());
    });
}

#[test]
fn a_steady_workload_stops_calling_the_driver_and_holds_no_more_for_that() {
    let device = Lagging::new(Dry::new(0), 10);
    let pool = Policy::PAGED
        .pool(&Device::new(device.clone()).unwrap())
        .unwrap();
    let step = || {
        scatter_and_join(&pool, |size| {
            device.advance();
            pool.allocate(size).unwrap()
        });
        device.dry().modelled_driver_time()
    };
    let times = [(); 10].map(|()| step());
    assert!(
        times[0] > Duration::ZERO && times[4] == times[9],
        "{times:?}"
    );
    assert_eq!(device.host_waits(), 0);
}

#[test]
fn paged_waits_for_the_stream_where_a_piece_cannot_be_mapped_twice() {
    let mock = || {
        Mock::new(0, GIB).with_info(|info| {
            info.paging
                .iter_mut()
                .for_each(|paging| paging.aliasing = false)
        })
    };
    each_on(mock, &[Policy::PAGED], Some(64 * MIB), |rig| {
        let (stream, _) = rig.stream();
        scatter_and_join(&rig.pool, |size| rig.written(&stream, size, 1));
    });
}

#[test]
fn neighbouring_pieces_move_in_one_call() {
    let mock = Mock::new(0, 32 * GIB).without_data().with_info(|info| {
        let paging = info.paging.as_mut().unwrap();
        paging.aliasing = false;
    });
    let pool = Policy::PAGED.pool(&Device::new(mock).unwrap()).unwrap();
    let [_weights, first, _pin] = [7 * GIB, GIB, MIB].map(|size| pool.allocate(size).unwrap());
    drop(first);
    let before = pool.stats().driver_calls;
    // It is too large for the hole, whose 32 pieces go to where it is put.
    let _larger = pool.allocate(GIB + 64 * MIB).unwrap();
    let stats = pool.stats();
    assert!(stats.held_bytes < 8 * GIB + 256 * MIB, "{stats:?}");
    assert!(stats.driver_calls - before < 10, "{stats:?}");
}

#[test]
fn more_room_never_makes_paged_fail() {
    let play = |limit| {
        let device = Device::new(Dry::new(0)).unwrap();
        device.set_retry_timeout(Duration::ZERO);
        device.set_limit(Space::Device, limit).unwrap();
        let (pool, mut random) = (
            Policy::PAGED.pool(&device).unwrap(),
            fastrand::Rng::with_seed(1),
        );
        let mut live = [const { Buffer::empty() }; 60];
        for _ in 0..2000 {
            live[random.usize(..60)] = pool
                .allocate(random.u64(..4 * GIB) >> random.u32(..8))
                .ok()?;
        }
        Some(pool.stats().peak_live_bytes)
    };
    let peak = play(None).unwrap();
    for permille in (1020..1200).step_by(9) {
        assert!(play(Some(peak / 1000 * permille)).is_some(), "{permille}");
    }
}

#[test]
fn a_tiny_buffer_never_takes_a_large_cached_one() {
    each(
        &[Policy::FREE_LIST, Policy::DIRECT],
        Some(64 * MIB),
        |rig| {
            let keep_tiny = |_| {
                drop(rig.pool.allocate(8 * MIB).unwrap());
                rig.pool.allocate(16).unwrap()
            };
            let _kept: Vec<_> = (0..20).map(keep_tiny).collect();
            let _large = rig.pool.allocate(40 * MIB).unwrap();
            let error = rig.pool.allocate(40 * MIB).unwrap_err();
            let report = error.out_of_memory().unwrap();
            assert_eq!(
                (report.cached_bytes, report.padding_bytes),
                (0, 20 * (256 - 16))
            );
        },
    );
}

#[test]
fn sizes_that_keep_growing_seldom_call_the_driver() {
    each(&[Policy::FREE_LIST, Policy::BFC], None, |rig| {
        let mut tensors = [const { Buffer::empty() }; 16];
        for tokens in 1..=2000 {
            tensors
                .iter_mut()
                .for_each(|tensor| *tensor = rig.pool.allocate(tokens * 4 * KIB).unwrap());
        }
        let stats = rig.pool.stats();
        assert!(stats.driver_calls < stats.allocations / 5, "{stats:?}");
    });
}

#[test]
fn a_large_and_a_small_buffer_in_turn_stop_calling_the_driver() {
    each(&[Policy::FREE_LIST, Policy::BFC], None, |rig| {
        let step = || {
            [3 * MIB, 4 * KIB]
                .into_iter()
                .for_each(|size| drop(rig.pool.allocate(size).unwrap()));
            rig.pool.stats().driver_calls
        };
        let calls = [(); 10].map(|()| step());
        assert_eq!(calls[2], calls[9], "{calls:?}");
    });
}

#[test]
fn dry_counts_what_the_driver_would_round_up_to() {
    let pool = Policy::DIRECT.pool(&Backend::Dry.open(0).unwrap()).unwrap();
    let _buffers = [3 * MIB, KIB].map(|size| pool.allocate(size).unwrap());
    assert_eq!(pool.held_bytes(), 4 * MIB + KIB);
    let dry = pool.device().executor::<Dry>().unwrap();
    assert_eq!(dry.modelled_driver_time(), Duration::from_micros(2 * 230));
}

#[test]
fn a_spike_goes_back_by_itself_while_the_pool_stays_busy() {
    each(&CACHING, None, |rig| {
        let builder = Pool::builder(&rig.device).idle_timeout(Duration::from_millis(5));
        let pool = builder.build(rig.pool.name().parse().unwrap()).unwrap();
        let _steady = pool.allocate(48 * MIB).unwrap();
        drop([100 * MIB; 10].map(|size| pool.allocate(size).unwrap()));
        until(|| pool.allocate(MIB).is_ok() && pool.held_bytes() <= 96 * MIB);
        drop((_steady, pool));
        until(|| rig.mock.held_bytes() == 0);
    });
}

#[test]
fn auto_is_paged_where_memory_can_be_mapped_and_bfc_elsewhere() {
    let auto = |mock: Mock, space| {
        let builder = Pool::builder(&mock.device().unwrap()).space(space);
        let boxed = builder
            .clone()
            .build_with(|supply| Policy::AUTO.allocator(supply));
        let pools = [boxed, builder.build("AUTO".parse().unwrap())];
        pools.map(|pool| pool.unwrap().name().to_owned())
    };
    assert_eq!(auto(Mock::new(0, GIB), Space::Device), ["paged"; 2]);
    assert_eq!(auto(Mock::new(0, GIB), Space::Pinned), ["bfc"; 2]);
    let unpaged = Mock::new(0, GIB).with_info(|info| info.paging = None);
    assert_eq!(auto(unpaged, Space::Device), ["bfc"; 2]);
}

#[test]
fn threads_that_share_a_pool_keep_no_large_blocks_to_themselves() {
    for policy in SPLITTING {
        let pool = policy.pool(&Device::new(Dry::new(0)).unwrap()).unwrap();
        drop(pool.allocate(3 * MIB).unwrap());
        let neighbours = [(); 2].map(|()| pool.allocate(MIB).unwrap());
        // Long enough for the threads to meet at the pool's lock, which turns their caches on.
        let work = || (0..500_000).for_each(|_| drop(pool.allocate(1024).unwrap()));
        std::thread::scope(|scope| (0..4).for_each(|_| _ = scope.spawn(work)));
        drop(neighbours);
        assert!(pool.stats().largest_free_range >= 2 * MIB, "{policy}");
    }
}
