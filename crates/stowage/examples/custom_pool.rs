//! A pool written outside Stowage.

use std::collections::HashMap;
use std::sync::Mutex;
use stowage::allocator::{Allocator, Block, Need, Region, Supply};
use stowage::{Backend, Platform, Request, Result, Span, SpanState};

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

fn main() -> Result<()> {
    let make = |supply| {
        let live = Mutex::default();
        Ok(Regions { supply, live })
    };
    let builder = Platform::builder().backend(Backend::Host);
    let platform = builder.allocator(0, make).build()?;
    let buffer = platform.allocate(0, Request::new(100).alignment(8192))?;
    assert_eq!(buffer.device_address().map(|at| at % 8192), Some(0));
    let pool = platform.pool(0)?;
    println!("{} holds {:?}", pool.name(), pool.spans());
    buffer.free()?;
    assert_eq!(pool.held_bytes(), 0);
    Ok(())
}

#[test]
fn the_example_runs() -> Result<()> {
    main()
}
