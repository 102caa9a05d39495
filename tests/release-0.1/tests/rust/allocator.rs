//! A pool and an observer written outside Stowage.

use crate::Outcome;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use stowage::*;

/// Gives each block a region of its own.
struct Regions {
    supply: Supply,
    live: Mutex<HashMap<u32, Region>>,
}

// SAFETY: a block is aligned within a region of its own, which is kept until it is deallocated.
unsafe impl Allocator for Regions {
    fn name(&self) -> &str {
        "regions"
    }

    fn allocate(&self, need: &Need<'_>) -> Result<Block> {
        let region = self.supply.acquire(need.size + need.alignment)?;
        let mut live = self.live.lock().unwrap();
        let token = (0..).find(|token| !live.contains_key(token)).unwrap();
        let block = Block::new(&region, region.padding(0, need.alignment), need.size, token);
        live.insert(token, region);
        Ok(block)
    }

    unsafe fn deallocate(&self, block: Block) -> Result<()> {
        let region = self.live.lock().unwrap().remove(&block.token());
        region.map_or(Ok(()), Region::release)
    }

    fn spans(&self) -> Vec<Span> {
        let whole = |region: &Region| Span::new(region, 0, region.size(), SpanState::Live);
        self.live.lock().unwrap().values().map(whole).collect()
    }
}

#[test]
fn a_pool_from_outside_serves_a_platform() -> Outcome {
    let make = |supply| {
        Ok(Regions {
            supply,
            live: Mutex::default(),
        })
    };
    let platform = Platform::builder()
        .ignore_environment()
        .executor(Host::new(0))
        .allocator(0, make)
        .build()?;
    let buffer = platform.allocate(0, Request::new(100).alignment(8192))?;
    assert_eq!(buffer.device_address().unwrap() % 8192, 0);
    let pool = platform.pool(0)?;
    assert_eq!((pool.name(), pool.spans().len()), ("regions", 1));
    buffer.free()?;
    assert_eq!(pool.held_bytes(), 0);
    Ok(())
}

#[derive(Default)]
struct Log(Mutex<Vec<String>>);

impl Observer for Log {
    fn observe(&self, event: Event<'_>) {
        self.0.lock().unwrap().push(match event {
            Event::Alloc {
                id: _,
                size,
                stream: _,
                name,
                ..
            } => format!("{size} {name:?}"),
            Event::Use {
                id: _, stream: _, ..
            } => "use".into(),
            Event::Free {
                id: _, stream: _, ..
            } => "free".into(),
            Event::OutOfMemory {
                size: _,
                stream: _,
                name: _,
                ..
            } => "full".into(),
            _ => return,
        });
    }
}

#[test]
fn an_observer_sees_allocations_and_frees() -> Outcome {
    let log = Arc::new(Log::default());
    let builder: PoolBuilder = Pool::builder(&Backend::Host.open(0)?);
    let builder = builder
        .space(Space::Device)
        .max_idle(0)
        .debug(false)
        .observer(log.clone());
    builder
        .build(|supply| Policy::BFC.allocator(supply))?
        .allocate(Request::new(8).name("a"))?
        .free()?;
    assert_eq!(*log.0.lock().unwrap(), ["8 Some(\"a\")", "free"]);
    Ok(())
}

/// What else a pool may use. It only has to compile.
fn _signatures(need: Need<'_>, mut idle: Idle, span: Span) {
    let _: (StreamId, Option<&str>, Duration) = (need.stream, need.name, need.patience);
    let _: (bool, bool, u64, u64) = (
        need.long_lived,
        need.exact,
        need.peak_live_bytes,
        need.allocations,
    );
    (idle.largest_range, idle.pending_bytes) = (Idle::default().largest_range, span.size);
    let _: (Idle, u64, u64, Option<String>) = (idle, span.region, span.offset, span.name);
    let _ = [
        span.state,
        SpanState::Live,
        SpanState::Pending,
        SpanState::Free,
    ];
    let _: u64 = StreamId::NONE.into();
    let _: fn(&Regions, u64, Duration) -> Result<()> = Allocator::trim;
    let _: fn(&Regions) -> bool = Allocator::orders_streams;
    let _: fn(&Regions) -> Idle = Allocator::idle;
    let _: fn(Block, u64, u64) -> Block = Block::with_range;
    let _: fn(Block, u32) -> Block = Block::with_token;
    let _: [fn(&Block) -> u64; 2] = [Block::offset, Block::size];
    let _: fn(&Block) -> StreamId = Block::stream;
    let _: fn(&Region) -> u64 = Region::id;
    let _: fn(&Supply) -> &Device = Supply::device;
    let _: fn(&Supply) -> Space = Supply::space;
    let _: fn(&Supply, u64) -> Result<AddressSpace> = Supply::reserve;
    let _: fn(&Supply, u64) -> u64 = Supply::round_size;
    let _: [fn(&Supply) -> u64; 4] = [
        Supply::largest_region,
        Supply::held_bytes,
        Supply::peak_held_bytes,
        Supply::room,
    ];
    let _: fn(&Supply) -> Option<u64> = Supply::limit;
    let _: fn(&Supply, u64) -> Result<()> = Supply::check_room;
    let _: fn(&Supply) -> bool = Supply::may_release;
    let _: fn(&Supply, StreamId) -> Mark = Supply::mark;
    let _: fn(&Supply, Mark, Duration) -> bool = Supply::has_passed;
    let _: fn(&AddressSpace) -> &Region = AddressSpace::region;
    type Map = unsafe fn(&AddressSpace, &[(u64, u64)], fn(usize)) -> Result<()>;
    let _: Map = AddressSpace::map;
    let _: unsafe fn(&AddressSpace, u64, u64) -> Result<()> = AddressSpace::unmap;
    let _: unsafe fn(&AddressSpace, u64, u64, u64) -> Result<()> = AddressSpace::remap;
}
