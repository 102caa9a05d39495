//! A user's own allocator, and the testing aids.

use crate::rig::*;
use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Barrier, Mutex};
use stowage::allocator::{Allocator, Block, Need, Region};
use stowage::executor::Executor;
use stowage::{ErrorKind, Platform, Policy, Pool, Request, Result, Space, Supply};
use stowage_mock::{Counts, Mock};

/// Knows nothing of streams, limits or statistics.
struct Naive {
    supply: Supply,
    next: AtomicU32,
    regions: Mutex<HashMap<u32, Region>>,
}

// SAFETY: each block has a region of its own, which is kept until the block comes back.
unsafe impl Allocator for Naive {
    fn name(&self) -> &str {
        "naive"
    }

    fn allocate(&self, need: &Need<'_>) -> Result<Block> {
        let (region, token) = (
            self.supply.acquire(need.size + need.alignment)?,
            self.next.fetch_add(1, Relaxed),
        );
        let block = Block::new(&region, region.padding(0, need.alignment), need.size, token);
        self.regions.lock().unwrap().insert(token, region);
        Ok(block)
    }

    unsafe fn deallocate(&self, block: Block) -> Result<()> {
        let region = self.regions.lock().unwrap().remove(&block.token());
        region.map_or(Ok(()), Region::release)
    }
}

#[test]
fn a_users_allocator_gets_the_limit_statistics_and_stream_safety() {
    each(&[Policy::BFC], Some(5 * MIB), |rig| {
        let pool = Pool::builder(&rig.device)
            .build_with(|supply| {
                Ok(Naive {
                    supply,
                    next: 0.into(),
                    regions: Mutex::default(),
                })
            })
            .unwrap();
        let (stream, stalled) = rig.stalled();
        pool.allocate(Request::new(4 * MIB).stream(&stream))
            .unwrap()
            .fill(&stream, 1)
            .unwrap();
        assert_eq!(
            pool.allocate(4 * MIB).unwrap_err().kind(),
            ErrorKind::OutOfMemory
        );
        stalled.resume();
        let _buffer = pool.allocate(4 * MIB).unwrap();
        let stats = pool.stats();
        assert_eq!(
            (
                pool.name(),
                stats.live_bytes,
                stats.allocations,
                stats.driver_calls
            ),
            ("naive", 4 * MIB, 2, 3)
        );
    });
}

/// Stops in each free, between the pool's hearing of it and the inner allocator's.
struct Hesitant(Box<dyn Allocator>, Arc<Barrier>);

// SAFETY: every call goes to the inner allocator.
unsafe impl Allocator for Hesitant {
    fn name(&self) -> &str {
        "hesitant"
    }

    fn allocate(&self, need: &Need<'_>) -> Result<Block> {
        self.0.allocate(need)
    }

    unsafe fn deallocate(&self, block: Block) -> Result<()> {
        (0..2).for_each(|_| _ = self.1.wait());
        // SAFETY: the caller's promise.
        unsafe { self.0.deallocate(block) }
    }

    fn trim(&self, target: u64, patience: std::time::Duration) -> Result<()> {
        self.0.trim(target, patience)
    }

    fn orders_streams(&self) -> bool {
        true
    }

    fn idle(&self) -> stowage::allocator::Idle {
        self.0.idle()
    }
}

#[test]
fn teardown_waits_for_a_free_that_is_under_way() {
    each(&[Policy::BFC], None, |rig| {
        let (barrier, (stream, stalled)) = (Arc::new(Barrier::new(2)), rig.stalled());
        let pool = Pool::builder(&rig.device)
            .build_with(|supply| Ok(Hesitant(Policy::BFC.allocator(supply)?, barrier.clone())))
            .unwrap();
        let mut buffer = pool
            .allocate(Request::new(2 * MIB).stream(&stream))
            .unwrap();
        buffer.fill(&stream, 1).unwrap();
        std::thread::scope(|scope| {
            let freeing = scope.spawn(|| drop(buffer));
            barrier.wait();
            drop(pool);
            barrier.wait();
            until(|| stalled.unfinished() > 1 || freeing.is_finished());
            stalled.resume();
        });
    });
}

#[test]
fn an_allocator_on_another_pools_supply_serves_nothing() {
    let mut stolen = None;
    let first = Pool::builder(&stowage::Backend::Host.open(0).unwrap())
        .build_with(|supply| Policy::BFC.allocator(stolen.insert(supply).clone()));
    let second = Pool::builder(&stowage::Backend::Dry.open(0).unwrap())
        .build_with(|_| Policy::bfc_preallocating(MIB).allocator(stolen.unwrap()));
    assert_eq!(
        second.unwrap().allocate(KIB).unwrap_err().kind(),
        ErrorKind::InvalidInput
    );
    assert_eq!(first.unwrap().held_bytes(), 0);
}

#[test]
fn the_counting_allocator_sees_every_call_of_each_device() {
    let counts = Counts::default();
    let builder = [0, 3]
        .into_iter()
        .fold(Platform::builder(), |builder, ordinal| {
            let counts = counts.clone();
            let counted = move |supply: Supply| {
                Ok(counts.wrap(&supply.clone(), Policy::BFC.allocator(supply)?))
            };
            builder
                .executor(Mock::new(ordinal, GIB))
                .allocator(ordinal, counted)
        });
    let platform = builder.build().unwrap();
    (0..10).for_each(|_| drop(platform.allocate(3, KIB).unwrap()));
    let _kept = (
        platform.allocate(0, KIB).unwrap(),
        platform.allocate(0, 0).unwrap(),
    );
    assert_eq!(
        [0, 3].map(|ordinal| (counts.of(ordinal).allocations, counts.of(ordinal).frees)),
        [(1, 0), (10, 10)]
    );
}

#[test]
fn the_mock_catches_double_and_foreign_frees() {
    let (mock, other) = (Mock::new(0, GIB), Mock::new(1, GIB));
    let memory = mock.allocate(KIB, Space::Device).unwrap();
    // SAFETY: the mock only notes a wrong free.
    let freed = unsafe {
        [
            other.free(memory.clone()),
            mock.free(memory.clone()),
            mock.free(memory),
        ]
    };
    assert_eq!(freed.map(|result| result.is_ok()), [false, true, false]);
    assert_eq!((mock.violations().len(), other.violations().len()), (1, 1));
}
