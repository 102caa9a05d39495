//! Every interleaving of the lock, the limit, the wait for memory and teardown. Run by `cargo xtask loom`.
#![cfg(loom)]

use loom::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::Arc;
use std::time::Duration;
use stowage_core::{
    Allocator, Block, Device, DeviceInfo, Executor, Lock, Need, Region, Result, Space, Supply,
};
use stowage_pool::{Policy, Pool, PoolBuilder, Request};

const SIZE: u64 = 256;

/// Counts what is held, and checks it against a limit inside the driver call.
#[derive(Clone)]
struct Driver {
    held: Arc<AtomicU64>,
    limit: u64,
}

// SAFETY: nothing can reach the memory, and there is no work.
unsafe impl Executor for Driver {
    type Memory = u64;
    type Stream = ();
    type Fence = ();

    fn info(&self) -> DeviceInfo {
        let mut info = DeviceInfo::new("loom", 0, "loom", 1 << 20);
        info.synchronous = true;
        info
    }

    fn allocate(&self, size: u64, _: Space) -> Result<u64> {
        assert!(self.held.fetch_add(size, SeqCst) + size <= self.limit);
        Ok(size)
    }

    unsafe fn free(&self, size: u64) -> Result<()> {
        assert!(self.held.fetch_sub(size, SeqCst) >= size);
        Ok(())
    }

    fn create_stream(&self) -> Result<()> {
        Ok(())
    }

    fn record_fence(&self, _: &()) -> Result<()> {
        Ok(())
    }

    fn wait_fence(&self, _: &(), _: Duration) -> Result<bool> {
        Ok(true)
    }
}

/// Equal regions, and whether each is in use.
#[derive(Default)]
struct Slots(Vec<(Region, bool)>);

impl Drop for Slots {
    fn drop(&mut self) {
        assert!(
            self.0.iter().all(|slot| !slot.1),
            "torn down under a live buffer"
        );
    }
}

struct Caching(Supply, Lock<Slots>);

// SAFETY: a region serves one block at a time, and is kept to the end.
unsafe impl Allocator for Caching {
    fn name(&self) -> &str {
        "slots"
    }

    fn allocate(&self, need: &Need<'_>) -> Result<Block> {
        if let Some((token, slot)) = (0..).zip(&mut self.1.lock().0).find(|(_, slot)| !slot.1) {
            slot.1 = true;
            return Ok(Block::new(&slot.0, 0, need.size, token));
        }
        let region = self.0.acquire(SIZE)?;
        let slots = &mut self.1.lock().0;
        let block = Block::new(&region, 0, need.size, slots.len() as u32);
        slots.push((region, true));
        Ok(block)
    }

    unsafe fn deallocate(&self, block: Block) -> Result<()> {
        assert!(std::mem::take(
            &mut self.1.lock().0[block.token() as usize].1
        ));
        Ok(())
    }
}

fn spawn<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> loom::thread::JoinHandle<T> {
    loom::thread::Builder::new()
        .stack_size(1 << 17)
        .spawn(work)
        .unwrap()
}

/// Explores `test` on a pool under `limit`, and checks that everything goes back.
fn explore(limit: u64, test: fn(Pool)) {
    let caching = |supply| Ok(Caching(supply, Lock::default()));
    explore_on(limit, move |builder| builder.build_with(caching), test);
}

fn explore_on(
    limit: u64,
    build: impl Fn(PoolBuilder) -> Result<Pool> + Copy + Send + Sync + 'static,
    test: fn(Pool),
) {
    let mut model = loom::model::Builder::new();
    (model.preemption_bound, model.max_branches) = (Some(3), 100_000);
    model.check(move || {
        let run = move || {
            let driver = Driver {
                held: Arc::default(),
                limit,
            };
            let device = Device::new(driver.clone()).unwrap();
            device.set_limit(Space::Device, Some(limit)).unwrap();
            device.set_retry_timeout(Duration::MAX);
            test(build(Pool::builder(&device)).unwrap());
            assert_eq!(
                (
                    driver.held.load(SeqCst),
                    device.usage(Space::Device).held_bytes
                ),
                (0, 0)
            );
        };
        spawn(run).join().unwrap();
    });
}

#[test]
fn of_two_racing_requests_exactly_one_fits() {
    explore(SIZE, |pool| {
        let ask = |pool: &Pool| pool.allocate(Request::new(SIZE).retry(false));
        let clone = pool.clone();
        let other = spawn(move || ask(&clone));
        let results = [ask(&pool), other.join().unwrap()];
        assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 1);
    });
}

#[test]
fn lowering_the_limit_and_a_request_cannot_both_win() {
    explore(2 * SIZE, |pool| {
        let (_first, device) = (pool.allocate(SIZE).unwrap(), pool.device().clone());
        let lowered = spawn(move || device.set_limit(Space::Device, Some(SIZE)));
        let second = pool.allocate(Request::new(SIZE).retry(false));
        assert_ne!(lowered.join().unwrap().is_ok(), second.is_ok());
    });
}

#[test]
fn a_waiting_request_notices_a_free() {
    explore(SIZE, |pool| {
        let full = pool.allocate(SIZE).unwrap();
        let other = spawn(move || drop(full));
        pool.allocate(SIZE).unwrap();
        other.join().unwrap();
    });
}

#[test]
fn the_last_of_handle_and_buffers_tears_the_pool_down_once() {
    explore(2 * SIZE, |pool| {
        let [ours, theirs] = [(); 2].map(|()| pool.allocate(SIZE).unwrap());
        let other = spawn(move || drop(theirs));
        drop(pool);
        drop(ours);
        other.join().unwrap();
    });
    explore(SIZE, |pool| {
        let buffer = pool.allocate(SIZE).unwrap();
        let other = spawn(move || drop(buffer));
        drop(pool);
        other.join().unwrap();
    });
}

#[test]
fn the_last_free_on_the_fast_path_tears_the_pool_down() {
    let preallocated = |builder: PoolBuilder| builder.build(Policy::bfc_preallocating(2 * SIZE));
    explore_on(2 * SIZE, preallocated, |pool| {
        let [ours, theirs] = [(); 2].map(|()| pool.allocate(SIZE).unwrap());
        let other = spawn(move || drop(theirs));
        drop(pool);
        drop(ours);
        other.join().unwrap();
    });
}

#[test]
fn the_lock_excludes_through_its_spinning_and_its_sleeping() {
    loom::model(|| {
        let lock = Arc::new(Lock::new(loom::cell::UnsafeCell::new(0)));
        // SAFETY: loom itself checks that the lock keeps the accesses apart.
        let add = |lock: &Lock<loom::cell::UnsafeCell<u32>>| {
            lock.lock().with_mut(|count| unsafe {
                *count += 1;
                *count
            })
        };
        let clone = lock.clone();
        let other = spawn(move || add(&clone));
        assert_eq!(add(&lock) + other.join().unwrap(), 3);
    });
}
