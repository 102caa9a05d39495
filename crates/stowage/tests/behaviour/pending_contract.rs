//! What an allocator that orders streams owes teardown, bare or inside a wrapper.

use std::time::{Duration, Instant};
use stowage::allocator::{Allocator, Block, Need};
use stowage::{Policy, Pool, Request, Result, Supply};
use stowage_mock::{Counts, Mock};

const SIZE: u64 = 4 << 20;

/// Forwards none of `orders_streams`, `idle` and `trim`.
struct Unaware(Box<dyn Allocator>);

// SAFETY: the blocks are the inner allocator's, and come back only when their work has ended.
unsafe impl Allocator for Unaware {
    fn name(&self) -> &str {
        "unaware"
    }

    fn allocate(&self, need: &Need<'_>) -> Result<Block> {
        self.0.allocate(need)
    }

    unsafe fn deallocate(&self, block: Block) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.0.deallocate(block) }
    }
}

/// Frees a buffer under a stalled write, then trims and drops the pool.
fn outlasts_pending_work<A: Allocator>(make: impl FnOnce(Supply) -> Result<A>) {
    let mock = Mock::new(0, 1 << 30);
    let device = mock.device().unwrap();
    device.set_retry_timeout(Duration::ZERO);
    let pool = Pool::builder(&device).build_with(make).unwrap();
    let stream = device.create_stream().unwrap();
    let queue = mock.queue(&stream).unwrap();
    queue.stall();
    let mut buffer = pool.allocate(Request::new(SIZE).stream(&stream)).unwrap();
    buffer.fill(&stream, 1).unwrap();
    drop(buffer);
    pool.trim().unwrap();
    let pending = pool.stats().pending_bytes;
    let held_meanwhile = std::thread::scope(|scope| {
        scope.spawn(|| drop(pool));
        std::thread::sleep(Duration::from_millis(20));
        let held = mock.held_bytes();
        queue.resume();
        held
    });
    assert!(
        pending >= SIZE && held_meanwhile >= SIZE,
        "{pending}, {held_meanwhile}"
    );
    let start = Instant::now();
    while mock.held_bytes() > 0 && start.elapsed() < Duration::from_secs(30) {
        std::thread::sleep(Duration::from_millis(1));
    }
    assert_eq!((mock.violations(), mock.held_bytes()), (vec![], 0));
}

#[test]
fn a_freed_block_is_pending_until_its_stream_has_passed_whatever_wraps_the_policy() {
    for policy in [
        Policy::DIRECT,
        Policy::FREE_LIST,
        Policy::BFC,
        Policy::PAGED,
    ] {
        println!("on {policy:?}");
        outlasts_pending_work(|supply| policy.allocator(supply));
        outlasts_pending_work(|supply| policy.allocator(supply).map(Unaware));
        outlasts_pending_work(|supply| {
            Ok(Counts::default().wrap(&supply.clone(), policy.allocator(supply)?))
        });
    }
}
