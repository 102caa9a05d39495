//! Trimming, idle ceilings, moving limits and the long-lived hint.

use crate::rig::*;
use stowage::{ErrorKind, Policy, Pool, Request, Space};
use stowage_mock::Mock;

#[test]
fn trim_stops_at_its_target() {
    each(&CACHING, None, |rig| {
        drop([8 * MIB; 8].map(|size| rig.pool.allocate(size).unwrap()));
        rig.pool.trim_to(40 * MIB).unwrap();
        assert!((32 * MIB..=40 * MIB).contains(&rig.mock.held_bytes()));
        rig.pool.trim().unwrap();
        assert_eq!(rig.mock.held_bytes(), 0);
    });
}

#[test]
fn paged_trim_returns_pages_between_live_buffers_but_not_a_stalled_streams() {
    each(&[Policy::PAGED], None, |rig| {
        let (stream, stalled) = rig.stalled();
        let [first, middle, last] =
            [2, 64, 2].map(|size| rig.written(&stream, size * MIB, size as u8));
        drop(middle);
        rig.pool.trim().unwrap();
        assert_eq!(rig.mock.held_bytes(), 68 * MIB);
        stalled.resume();
        rig.pool.trim().unwrap();
        assert_eq!(rig.mock.held_bytes(), 4 * MIB);
        assert!(
            [first, last]
                .iter()
                .all(|buffer| contents(buffer, &stream).iter().all(|&byte| byte == 2))
        );
    });
}

#[test]
fn paged_joins_scattered_holes_without_moving_live_buffers() {
    each(&[Policy::PAGED], Some(64 * MIB), |rig| {
        let (stream, _) = rig.stream();
        let all: Vec<_> = (0..16)
            .map(|value| rig.written(&stream, 4 * MIB, value))
            .collect();
        let kept: Vec<_> = all.into_iter().step_by(2).collect();
        let _joined = rig.written(&stream, 32 * MIB, 99);
        for (buffer, value) in kept.iter().zip((0..).step_by(2)) {
            assert!(contents(buffer, &stream).iter().all(|&byte| byte == value));
        }
    });
}

#[test]
fn paged_aligns_a_block_past_an_unmapped_gap() {
    each(&[Policy::PAGED], None, |rig| {
        let [_first, gap, hole] = [2 * MIB; 3].map(|size| rig.pool.allocate(size).unwrap());
        gap.free().and_then(|()| rig.pool.trim()).unwrap();
        drop(hole);
        let aligned = rig
            .pool
            .allocate(Request::new(4 * MIB).alignment(GIB))
            .unwrap();
        assert!(aligned.device_address().unwrap().is_multiple_of(GIB));
    });
}

#[test]
fn an_idle_ceiling_is_kept_by_frees_alone() {
    each(&CACHING, None, |rig| {
        let policy: Policy = rig.pool.name().parse().unwrap();
        let pool = Pool::builder(&rig.device)
            .max_idle(16 * MIB)
            .build(policy)
            .unwrap();
        drop([8 * MIB; 8].map(|size| pool.allocate(size).unwrap()));
        assert!((8 * MIB..=16 * MIB).contains(&rig.mock.held_bytes()));
    });
}

#[test]
fn the_free_list_is_bounded_and_replaces_a_buffer_that_is_too_small() {
    each(&[Policy::free_list_caching(10 * MIB)], None, |rig| {
        drop([4, 2, 1].map(|size| rig.pool.allocate(size * MIB).unwrap()));
        let smallest_that_fits = rig.pool.allocate(MIB + 1).unwrap();
        assert_eq!(
            (
                rig.pool.stats().largest_free_range,
                rig.pool.stats().driver_calls
            ),
            (4 * MIB, 3)
        );
        let replacement = rig.pool.allocate(9 * MIB).unwrap();
        assert_eq!(rig.mock.held_bytes(), 12 * MIB);
        drop((smallest_that_fits, replacement));
        assert!(rig.mock.held_bytes() <= 10 * MIB);
    });
}

#[test]
fn direct_makes_one_call_each_way() {
    each(&[Policy::DIRECT], None, |rig| {
        (0..10).for_each(|_| drop(rig.pool.allocate(1000).unwrap()));
        assert_eq!(
            (
                rig.mock.requests(),
                rig.pool.stats().driver_calls,
                rig.mock.held_bytes()
            ),
            (vec![1024; 10], 20, 0)
        );
    });
}

#[test]
fn bfc_backs_off_to_the_exact_size_and_respects_the_largest_allocation() {
    let mock = || Mock::new(0, GIB).with_info(|info| info.largest_allocation = 16 * MIB);
    each_on(mock, &[Policy::BFC], None, |rig| {
        rig.mock.refuse(1);
        let _small = rig.pool.allocate(1000).unwrap();
        assert_eq!(rig.mock.requests(), [2 * MIB, 1024]);
        let _many: Vec<_> = (0..200)
            .map(|_| rig.pool.allocate(3 * MIB).unwrap())
            .collect();
        let preallocated = Policy::bfc_preallocating(40 * MIB)
            .pool(&rig.device)
            .unwrap();
        assert_eq!(
            (preallocated.held_bytes(), preallocated.stats().driver_calls),
            (40 * MIB, 3)
        );
        preallocated.trim().unwrap();
        assert_eq!(preallocated.held_bytes(), 0);
    });
}

#[test]
fn lowering_the_limit_trims_or_is_refused() {
    each(&ALL, Some(64 * MIB), |rig| {
        let [live, idle] = [16, 32].map(|size| rig.pool.allocate(size * MIB).unwrap());
        drop(idle);
        rig.device.set_limit(Space::Device, Some(20 * MIB)).unwrap();
        assert!(rig.mock.held_bytes() <= 20 * MIB);
        let error = rig
            .device
            .set_limit(Space::Device, Some(8 * MIB))
            .unwrap_err();
        assert!(
            error.to_string().contains("16 MiB is still held"),
            "{error}"
        );
        assert_eq!(rig.device.usage(Space::Device).limit, Some(20 * MIB));
        assert_eq!(rig.refusal(32 * MIB), ErrorKind::TooLarge);
        rig.device.set_limit(Space::Device, None).unwrap();
        drop((live, rig.pool.allocate(GIB).unwrap()));
    });
}

#[test]
fn long_lived_buffers_do_not_pin_the_memory_of_temporaries() {
    each(&CACHING, None, |rig| {
        drop([24 * MIB; 4].map(|size| rig.pool.allocate(size).unwrap()));
        let mut temporaries = Vec::new();
        let weight = |_| {
            let weight = rig
                .pool
                .allocate(Request::new(100 * KIB).long_lived(true))
                .unwrap();
            temporaries.push(rig.pool.allocate(23 * MIB).unwrap());
            weight
        };
        let _weights: Vec<_> = (0..4).map(weight).collect();
        drop(temporaries);
        rig.pool.trim().unwrap();
        assert!(rig.mock.held_bytes() <= 8 * MIB, "{:?}", rig.pool.stats());
    });
}

#[test]
fn the_long_lived_hint_gives_way_when_memory_is_short() {
    each(&SPLITTING, Some(2 * MIB), |rig| {
        for first in [false, true] {
            let _both = [first, !first].map(|long_lived| {
                rig.pool
                    .allocate(Request::new(MIB).long_lived(long_lived).retry(false))
                    .unwrap()
            });
            assert_eq!(rig.pool.stats().live_bytes, 2 * MIB);
        }
    });
}
