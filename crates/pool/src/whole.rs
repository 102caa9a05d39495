//! The pools that never split a region: `free-list` caches whole ones, and `direct` caches none.

use crate::store::Store;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use stowage_core::{Allocator, Block, Idle, Need, Result, Span, Supply};

/// Cached buffers are rounded to this, so that nearly equal requests share them.
const CACHED_UNIT: u64 = 4096;
/// A cached buffer larger than this serves only requests of a quarter of its size or more.
const GUARD: u64 = 32 << 20;

pub struct Whole {
    store: Store,
    /// The bound on cached bytes, or `None` for `direct`.
    max_cached: Option<u64>,
    /// The bytes of the regions that are handed out.
    used_bytes: AtomicU64,
}

impl Whole {
    pub fn direct(supply: Supply) -> Self {
        Self {
            store: Store::new(supply),
            max_cached: None,
            used_bytes: AtomicU64::new(0),
        }
    }

    pub fn free_list(supply: Supply, max_cached: u64) -> Self {
        Self {
            max_cached: Some(max_cached),
            ..Self::direct(supply)
        }
    }

    /// Takes the smallest cached region that fits, if that has at most `most` bytes.
    fn reuse(&self, need: &Need<'_>, most: u64) -> Option<Block> {
        self.store.with(|stock| {
            stock.lanes.open(&mut stock.ranges, need.stream);
            let shelves = stock
                .lanes
                .usable_by(need.stream)
                .into_iter()
                .map(|lane| lane.spares());
            let node = stock
                .smallest(shelves, need)
                .filter(|&node| stock.ranges.get(node).size <= most)?;
            stock.ranges.take(node);
            self.used_bytes
                .fetch_add(stock.ranges.get(node).size, Relaxed);
            Some(stock.block(node, stock.padding(node, need.alignment), need.size))
        })
    }

    fn keep_bound(&self) -> Result<()> {
        let bound = self
            .used_bytes
            .load(Relaxed)
            .saturating_add(self.max_cached.unwrap_or(0));
        self.trim(bound, Duration::ZERO)
    }
}

// SAFETY: each block has a region to itself. That is reused only from the stream's own lanes or the
// clean one, and released only from the clean one.
unsafe impl Allocator for Whole {
    fn name(&self) -> &str {
        if self.max_cached.is_some() {
            "free-list"
        } else {
            "direct"
        }
    }

    fn allocate(&self, need: &Need<'_>) -> Result<Block> {
        let (store, supply) = (&self.store, &self.store.supply);
        store.prepare()?;
        let exact = store.region_size_for(need)?;
        let mut size = exact;
        if self.max_cached.is_some() {
            size = exact
                .next_multiple_of(CACHED_UNIT)
                .min(supply.largest_region());
            let most = if need.long_lived {
                supply.round_size(size)
            } else {
                GUARD.max(4 * size)
            };
            let mut found = self.reuse(need, most);
            if found.is_none() && store.with(|stock| stock.is_worth_settling()) {
                store.settle_for(need);
                found = self.reuse(need, most);
            }
            if let Some(block) = found {
                return Ok(block);
            }
            // The new buffer replaces one of those that did not serve.
            let mut first = true;
            store.release_spares(|_| {
                std::mem::take(&mut first) || supply.round_size(size) > supply.room()
            })?;
        }
        self.keep_bound()?;
        match store.acquire(if need.exact { exact } else { size }, exact) {
            Ok(region) => Ok(store.with(|stock| {
                let node = stock.add_region(region, false);
                self.used_bytes
                    .fetch_add(stock.ranges.get(node).size, Relaxed);
                stock.block(node, stock.padding(node, need.alignment), need.size)
            })),
            // What the stream itself has freed needs no fence.
            Err(error) => self.reuse(need, u64::MAX).ok_or(error),
        }
    }

    unsafe fn deallocate(&self, block: Block) -> Result<()> {
        self.store.with(|stock| {
            let size = stock
                .ranges
                .node_of(block.token())
                .map_or(0, |node| stock.ranges.get(node).size);
            self.used_bytes.fetch_sub(size, Relaxed);
            stock.give_back(block.token(), block.stream());
        });
        self.keep_bound()
    }

    fn trim(&self, target: u64, patience: Duration) -> Result<()> {
        let release = || self.store.release_spares(|held| held > target);
        self.store.trim(target, patience, release)
    }

    fn orders_streams(&self) -> bool {
        true
    }

    fn idle(&self) -> Idle {
        self.store.with(|stock| stock.idle())
    }

    fn spans(&self) -> Vec<Span> {
        self.store.with(|stock| stock.spans())
    }
}
