//! Buffers that grow in place.

use crate::rig::*;
use std::sync::{Arc, Mutex};
use stowage::allocator::{Event, Observer};
use stowage::{ErrorKind, Policy, Pool, Request, Space};
use stowage_mock::Mock;

const BFC: [Policy; 1] = [Policy::BFC];

fn held(rig: &Rig) -> u64 {
    rig.device.usage(Space::Device).held_bytes
}

#[test]
fn it_grows_in_place_where_a_copy_would_not_fit() {
    each(&BFC, Some(200 * MIB), |rig| {
        let (stream, _) = rig.stream();
        let mut cache = rig
            .pool
            .growable(Request::new(GIB).stream(&stream))
            .unwrap();
        let address = cache.device_address();
        assert_eq!((cache.size(), held(rig)), (0, 0));
        assert!(cache.write(&stream, 0, b"x").is_err());
        cache.resize(120 * MIB).unwrap();
        cache.write(&stream, 120 * MIB - 1, b"a").unwrap();
        cache.resize(121 * MIB).unwrap();
        cache.write(&stream, 120 * MIB, b"b").unwrap();
        let mut seam = [0; 2];
        cache.read(&stream, 120 * MIB - 1, &mut seam).unwrap();
        assert_eq!(
            (&seam, cache.device_address(), held(rig)),
            (b"ab", address, 122 * MIB)
        );
        for size in [201 * MIB, GIB + 1, u64::MAX] {
            assert_eq!(cache.resize(size).unwrap_err().kind(), ErrorKind::TooLarge);
        }
        assert_eq!((cache.size(), held(rig)), (121 * MIB, 122 * MIB));
    });
}

#[test]
fn room_passes_to_and_from_ordinary_buffers_and_errors_name_the_holder() {
    each(&ALL, Some(8 * MIB), |rig| {
        drop(rig.pool.allocate(8 * MIB).unwrap());
        let mut cache = rig.pool.growable(Request::new(GIB).name("cache")).unwrap();
        cache.resize(8 * MIB).unwrap();
        let error = rig.pool.allocate(6 * MIB).unwrap_err();
        let report = error.out_of_memory().unwrap();
        assert_eq!(
            (&*report.holders[0].name, report.live_bytes),
            ("cache", 8 * MIB)
        );
        cache.resize(1).unwrap();
        let _buffer = rig.pool.allocate(6 * MIB).unwrap();
        assert_eq!(
            cache.resize(3 * MIB).unwrap_err().kind(),
            ErrorKind::OutOfMemory
        );
        assert_eq!(cache.size(), 1);
    });
}

#[test]
fn pages_stay_until_every_stream_has_passed_a_shrink_or_a_drop() {
    each(&BFC, Some(4 * MIB), |rig| {
        let (other, queue) = rig.stalled();
        let mut cache = rig.pool.growable(GIB).unwrap();
        cache.resize(4 * MIB).unwrap();
        cache.fill_range(&other, 0, 4 * MIB, 1).unwrap();
        cache.resize(MIB).unwrap();
        cache.trim().unwrap();
        assert_eq!(rig.refusal(2 * MIB), ErrorKind::OutOfMemory);
        drop(cache);
        let error = rig.pool.allocate(2 * MIB).unwrap_err();
        assert_eq!(error.out_of_memory().unwrap().pending_bytes, 4 * MIB);
        queue.resume();
        rig.pool.trim().unwrap();
        assert_eq!(held(rig), 0);
    });
}

#[test]
fn growth_into_spare_or_prepared_pages_makes_no_driver_call() {
    each(&BFC, Some(8 * MIB), |rig| {
        let mut cache = rig.pool.growable(GIB).unwrap();
        cache.prepare(5 * MIB);
        until(|| cache.backed_bytes() == 6 * MIB);
        let calls = rig.mock.calls();
        for size in [1, 2 * MIB + 1, 6 * MIB, 0, 5 * MIB] {
            cache.resize(size).unwrap();
        }
        cache.prepare(u64::MAX);
        assert_eq!((rig.mock.calls(), held(rig)), (calls, 6 * MIB));
    });
}

#[test]
fn a_prefix_is_held_once_and_outlives_its_source() {
    each(&BFC, None, |rig| {
        let ((own, queue), (other, _)) = (rig.stalled(), rig.stream());
        let len = 4 * MIB + 10;
        let mut source = rig.pool.growable(Request::new(GIB).stream(&own)).unwrap();
        source.resize(10 * MIB).unwrap();
        source.fill_range(&own, 0, 10 * MIB, 7).unwrap();
        assert!(source.fork(&other, 11 * MIB).is_err());
        let mut fork = source.fork(&other, len).unwrap();
        assert_eq!(held(rig), 12 * MIB);
        for buffer in [&mut source, &mut fork] {
            assert!(buffer.write(&own, len - 1, b"x").is_err() && buffer.resize(len - 1).is_err());
            buffer.resize(len + 1).unwrap();
        }
        fork.write(&other, len, &[8]).unwrap();
        source.write(&own, len, &[9]).unwrap();
        queue.resume();
        drop(source);
        rig.pool.trim().unwrap();
        assert_eq!((held(rig), rig.pool.stats().live_bytes), (6 * MIB, 6 * MIB));
        let grandchild = fork.fork(&other, len + 1).unwrap();
        drop(fork);
        let found = contents(&grandchild, &own);
        assert!(found[..len as usize].iter().all(|&byte| byte == 7) && found[len as usize] == 8);
        drop(grandchild);
        rig.pool.trim().unwrap();
        assert_eq!(held(rig), 0);
    });
}

#[test]
fn a_failure_of_any_driver_call_loses_nothing() {
    for skipped in 0..40 {
        each(&BFC, None, |rig| {
            let (stream, _) = rig.stream();
            rig.mock.fail_call(skipped, ErrorKind::Driver);
            let _may_fail = || -> stowage::Result<()> {
                let mut cache = rig.pool.growable(Request::new(GIB).stream(&stream))?;
                cache.resize(9 * MIB)?;
                let fork = cache.fork(&stream, 5 * MIB)?;
                cache.resize(5 * MIB)?;
                cache.trim()?;
                drop(cache);
                fork.read(&stream, 0, &mut [0; 8])
            }();
            until(|| rig.pool.trim().is_ok() && held(rig) == 0);
            // A driver that fails to free keeps the memory, which is not ours to lose.
            rig.mock.fail_call(u64::MAX, ErrorKind::Driver);
        });
    }
}

#[test]
fn devices_that_cannot_are_pointed_to_the_block_pool() {
    let names_blocks = |error: stowage::Error| {
        assert_eq!(error.kind(), ErrorKind::Unsupported);
        assert!(error.to_string().contains("block pool"), "{error}");
    };
    let unpaged = || Mock::new(0, GIB).with_info(|info| info.paging = None);
    each_on(unpaged, &BFC, None, |rig| {
        names_blocks(rig.pool.growable(MIB).unwrap_err())
    });
    each(&BFC, None, |rig| {
        for wrong in [0, u64::MAX] {
            let refusal = rig.pool.growable(wrong).unwrap_err();
            assert_eq!(refusal.kind(), ErrorKind::InvalidInput);
        }
    });
}

#[test]
fn a_fork_copies_where_memory_cannot_be_mapped_twice() {
    let unaliased =
        || Mock::new(0, GIB).with_info(|info| info.paging.as_mut().unwrap().aliasing = false);
    each_on(unaliased, &BFC, None, |rig| {
        let (mut source, (stream, _)) = (rig.pool.growable(GIB).unwrap(), rig.stream());
        source.resize(5 * MIB).unwrap();
        source.fill_range(&stream, 0, 5 * MIB, 3).unwrap();
        let fork = source.fork(&stream, 4 * MIB).unwrap();
        drop(source);
        assert!(contents(&fork, &stream) == vec![3; 4 * MIB as usize]);
    });
}

#[test]
fn a_fork_keeps_only_the_pages_that_it_can_reach() {
    each_on(
        || Mock::new(0, GIB).without_data(),
        &BFC,
        None,
        |rig| {
            let (mut cache, (stream, _)) = (rig.pool.growable(GIB).unwrap(), rig.stream());
            cache.resize(100 * MIB).unwrap();
            cache = cache.fork(&stream, 100 * MIB).unwrap();
            for _ in 0..2000 {
                cache = cache.fork(&stream, 2 * MIB).unwrap();
            }
            rig.pool.trim().unwrap();
            assert_eq!((held(rig), rig.mock.reservations()), (2 * MIB, 1));
        },
    );
}

#[test]
fn any_range_can_be_backed_and_a_page_stays_while_a_range_needs_it() {
    each(&BFC, Some(8 * MIB), |rig| {
        let (mut layer, (stream, _)) = (rig.pool.growable(GIB).unwrap(), rig.stream());
        let [first, second] = [100 * MIB..103 * MIB, 103 * MIB..106 * MIB];
        layer.back(first.clone()).unwrap();
        layer.back(second.clone()).unwrap();
        layer.write(&stream, 103 * MIB - 1, b"ab").unwrap();
        assert_eq!((layer.size(), held(rig)), (0, 6 * MIB));
        for outside in [0, 100 * MIB - 1, 106 * MIB - 1, u64::MAX] {
            assert!(layer.write(&stream, outside, b"ab").is_err());
            assert!(layer.read(&stream, outside, &mut [0; 2]).is_err());
        }
        assert_eq!(
            layer.back(0..4 * MIB).unwrap_err().kind(),
            ErrorKind::TooLarge
        );
        assert_eq!(
            layer.back(0..GIB + 1).unwrap_err().kind(),
            ErrorKind::TooLarge
        );

        layer.release(first).unwrap();
        layer.trim().unwrap();
        let mut byte = [0];
        layer.read(&stream, 103 * MIB, &mut byte).unwrap();
        assert_eq!((&byte, held(rig)), (b"b", 4 * MIB));
        assert!(layer.read(&stream, 103 * MIB - 1, &mut byte).is_err());
        layer.resize(1).unwrap();
        layer.release(0..second.end).unwrap();
        assert_eq!(rig.pool.stats().live_bytes, 2 * MIB);
    });
}

#[test]
fn a_zeroed_buffer_zeroes_what_it_gains_and_nothing_else() {
    each(&BFC, None, |rig| {
        let (stream, _) = rig.stream();
        let request = Request::new(GIB).stream(&stream).zeroed(true);
        let mut cache = rig.pool.growable(request).unwrap();
        cache.resize(8).unwrap();
        cache.write(&stream, 0, b"abcdefgh").unwrap();
        cache.back(4..6).unwrap();
        cache.resize(1).unwrap();
        cache.back(3..5).unwrap();
        cache.resize(8).unwrap();
        assert_eq!(contents(&cache, &stream), b"a\0\0\0ef\0\0");
    });
}

#[test]
fn spare_pages_are_idle_memory_of_their_pool() {
    each(&BFC, None, |rig| {
        let builder = || Pool::builder(&rig.device);
        let soon = std::time::Duration::from_millis(1);
        for (builder, needs_trim) in [
            (builder(), true),
            (builder().max_idle(0), false),
            (builder().idle_timeout(soon), false),
        ] {
            let pool = builder.build(Policy::BFC).unwrap();
            let [mut kept, mut dropped] = [(); 2].map(|()| pool.growable(GIB).unwrap());
            kept.resize(8 * MIB).unwrap();
            dropped.resize(8 * MIB).unwrap();
            let stats = pool.stats();
            assert_eq!((stats.live_bytes, stats.held_bytes), (16 * MIB, 16 * MIB));
            kept.resize(1).unwrap();
            drop(dropped);
            if needs_trim {
                assert_eq!(pool.stats().held_bytes, 8 * MIB);
                pool.trim().unwrap();
            }
            until(|| held(rig) == 2 * MIB);
            // A step of the idle timer may keep the pool for a moment after it is dropped.
            drop(kept);
            pool.trim().unwrap();
            until(|| held(rig) == 0);
        }
    });
}

#[test]
fn buffers_that_are_dropped_on_a_stalled_stream_are_not_polled() {
    each(&BFC, None, |rig| {
        let (stream, queue) = rig.stalled();
        let new = || {
            rig.pool
                .growable(Request::new(GIB).stream(&stream))
                .unwrap()
        };
        drop([(); 1000].map(|()| new()));
        let calls = rig.mock.calls();
        rig.pool.trim().unwrap();
        assert!(rig.mock.calls() - calls < 10);
        queue.resume();
        rig.pool.trim().unwrap();
        assert_eq!(rig.mock.reservations(), 0);
    });
}

#[test]
fn an_observer_sees_each_page_and_nothing_of_parts() {
    #[derive(Default)]
    struct Live(Mutex<Vec<u64>>);
    impl Observer for Live {
        fn observe(&self, event: Event<'_>) {
            let live = &mut *self.0.lock().unwrap();
            match event {
                Event::Alloc { id, .. } => live.push(id),
                Event::Free { id, .. } => {
                    _ = live.remove(live.iter().position(|&one| one == id).unwrap())
                }
                Event::Use { id, .. } => assert!(live.contains(&id)),
                _ => {}
            }
        }
    }
    each(&BFC, None, |rig| {
        let (live, (stream, _)) = (Arc::new(Live::default()), rig.stream());
        let builder = Pool::builder(&rig.device).observer(live.clone());
        let pool = builder.build(Policy::BFC).unwrap();
        let count = || live.0.lock().unwrap().len();
        let mut cache = pool.growable(GIB).unwrap();
        cache.resize(7 * MIB).unwrap();
        let fork = cache.fork(&stream, 3 * MIB).unwrap();
        assert_eq!(count(), 5);
        cache.resize(3 * MIB).unwrap();
        assert_eq!(count(), 3);
        drop((cache, fork));
        pool.allocate(2 * KIB)
            .unwrap()
            .split_off(KIB)
            .unwrap()
            .use_on(&stream)
            .unwrap();
        assert_eq!(count(), 0);
    });
}
