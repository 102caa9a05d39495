//! The block pool.

use crate::rig::*;
use stowage::{ErrorKind, Policy, Request, SlabBlock};

fn ids(blocks: &[SlabBlock]) -> Vec<u32> {
    blocks.iter().map(SlabBlock::id).collect()
}

#[test]
fn ids_stay_small_and_slabs_follow_the_load() {
    each(&ALL, None, |rig| {
        let pool = rig.pool.blocks(KIB, 4).unwrap();
        let mut blocks = pool.take(10).unwrap();
        assert_eq!(ids(&blocks), Vec::from_iter(0..10));
        assert_eq!(blocks[7].offset() - blocks[4].offset(), 3 * KIB);
        assert_eq!(rig.pool.stats().live_bytes, 12 * KIB);
        let shared = blocks[2].clone();
        blocks.retain(|block| block.id() == 9);
        assert_eq!(rig.pool.stats().live_bytes, 8 * KIB);
        assert_eq!(ids(&pool.take(7).unwrap()), [0, 1, 3, 8, 10, 11, 4]);
        drop((pool, blocks, shared));
        assert_eq!(rig.pool.stats().live_bytes, 0);
    });
}

#[test]
fn taking_is_all_or_nothing() {
    each(&ALL, Some(4 * MIB), |rig| {
        let pool = rig.pool.blocks(Request::new(MIB).name("cache"), 2).unwrap();
        let _first = pool.take(1).unwrap();
        let error = pool.take(4).unwrap_err();
        assert!(error.to_string().contains("cache"), "{error}");
        assert_eq!(rig.pool.stats().live_bytes, 2 * MIB);
        assert_eq!(
            pool.take(usize::MAX).unwrap_err().kind(),
            ErrorKind::TooLarge
        );
        assert_eq!(ids(&pool.take(3).unwrap()), [1, 2, 3]);
        for (size, per_slab) in [(0, 1), (100, 1), (KIB, 0), (MIB, u32::MAX)] {
            assert!(rig.pool.blocks(size, per_slab).is_err());
        }
    });
}

#[test]
fn a_shared_block_is_copied_before_it_is_written() {
    each(&[Policy::BFC], None, |rig| {
        let (stream, _) = rig.stream();
        let pool = rig
            .pool
            .blocks(Request::new(KIB).stream(&stream), 4)
            .unwrap();
        let mut first = pool.take(1).unwrap().remove(0);
        pool.make_mut(&mut first).unwrap().fill(&stream, 1).unwrap();
        let mut second = first.clone();
        assert!(second.get_mut().is_none());
        pool.make_mut(&mut second)
            .unwrap()
            .write(&stream, 0, &[2])
            .unwrap();
        assert_eq!((first.id(), second.id()), (0, 1));
        assert_eq!(contents(&first, &stream)[..2], [1, 1]);
        assert_eq!(contents(&second, &stream)[..2], [2, 1]);
    });
}

#[test]
fn a_block_that_another_stream_uses_is_reused_behind_that_stream() {
    each(&ALL, None, |rig| {
        let ((own, _), (other, queue)) = (rig.stream(), rig.stalled());
        let pool = rig.pool.blocks(Request::new(KIB).stream(&own), 2).unwrap();
        let mut blocks = pool.take(2).unwrap();
        blocks.remove(0).get_mut().unwrap().fill(&other, 1).unwrap();
        let mut again = pool.take(1).unwrap().remove(0);
        again.get_mut().unwrap().fill(&own, 2).unwrap();
        queue.resume();
        assert_eq!((again.id(), contents(&again, &own)[0]), (0, 2));
    });
}

#[test]
fn threads_never_get_the_same_block() {
    each(&[Policy::BFC], None, |rig| {
        let (stream, _) = rig.stream();
        let pool = rig
            .pool
            .blocks(Request::new(256).stream(&stream), 3)
            .unwrap();
        let churn = |value: u8| {
            for turn in 0..300 {
                let mut blocks = pool.take(turn % 5).unwrap();
                (blocks.iter_mut())
                    .for_each(|block| block.get_mut().unwrap().fill(&stream, value).unwrap());
                assert!(
                    blocks
                        .iter()
                        .all(|block| contents(block, &stream) == [value; 256])
                );
            }
        };
        std::thread::scope(|scope| (1..=4).for_each(|value| _ = scope.spawn(move || churn(value))));
    });
}
