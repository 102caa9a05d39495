//! Models of PyTorch's CUDA caching allocator, which pools small and large requests apart.

use super::ranges::{Block, Ranges};
use super::{Footprint, Policy};
use crate::MIB;

const ROUNDING: u64 = 512;
const LARGEST_SMALL: u64 = MIB;
const SMALL_SEGMENT: u64 = 2 * MIB;
const LARGE_SEGMENT: u64 = 20 * MIB;

#[derive(Default)]
pub(super) struct Caching {
    pools: [Ranges; 2],
}

impl Policy for Caching {
    type Block = (bool, Block);

    fn alloc(&mut self, size: u64, driver: &mut Footprint) -> Self::Block {
        let size = size.next_multiple_of(ROUNDING);
        let small = size <= LARGEST_SMALL;
        let pool = &mut self.pools[usize::from(small)];
        loop {
            if let Some(block) = pool.cut(size, |found| small || found - size > LARGEST_SMALL) {
                return (small, block);
            }
            let segment = match size {
                _ if small => SMALL_SEGMENT,
                _ if size < LARGE_SEGMENT / 2 => LARGE_SEGMENT,
                _ => size.next_multiple_of(2 * MIB),
            };
            driver.take(segment);
            pool.grow(segment);
        }
    }

    fn free(&mut self, (small, block): Self::Block) {
        self.pools[usize::from(small)].put(block);
    }
}

/// Two address ranges that are mapped as they are touched, and without a limit never unmapped.
#[derive(Default)]
pub(super) struct Expandable {
    pools: [Ranges; 2],
    mapped: [u64; 2],
}

impl Policy for Expandable {
    type Block = (bool, Block);

    fn alloc(&mut self, size: u64, driver: &mut Footprint) -> Self::Block {
        let size = size.next_multiple_of(ROUNDING);
        let small = size <= LARGEST_SMALL;
        let (pool, mapped) = (
            &mut self.pools[usize::from(small)],
            &mut self.mapped[usize::from(small)],
        );
        if *mapped == 0 {
            pool.grow(1 << 62);
        }
        let block = pool
            .cut(size, |_| true)
            .expect("no trace fills the address range");
        let page = if small { SMALL_SEGMENT } else { LARGE_SEGMENT };
        while *mapped < block.start + block.size {
            driver.take(page);
            *mapped += page;
        }
        (small, block)
    }

    fn free(&mut self, (small, block): Self::Block) {
        self.pools[usize::from(small)].put(block);
    }
}
