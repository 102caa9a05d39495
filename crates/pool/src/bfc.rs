//! Best fit with coalescing, in regions sized to the workload.

use crate::store::Store;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use stowage_core::warm::WarmPath;
use stowage_core::{Allocator, Block, Idle, Need, Result, Span, Supply};

const MIB: u64 = 1 << 20;
/// The least that is taken from the driver, unless the limit is tiny: the usual page of a GPU.
const PAGE: u64 = 2 * MIB;
/// Regions that hold one block are rounded to this, so that nearly equal requests share them.
const ROUNDING: u64 = MIB / 4;
/// How many times spares are traded for a new region before that starts to buy slack.
const FREE_TRADES: u64 = 60;
/// The bounds of a region that many blocks share, once the workload is large.
const SHARED_REGION: [u64; 2] = [32 * MIB, 192 * MIB];

pub struct Bfc {
    store: Store,
    preallocated: bool,
    /// How often spares were released to make way for a region, since the last trim or since
    /// the peak of live bytes rose to `peak_live`.
    trades: AtomicU64,
    peak_live: AtomicU64,
}

impl Bfc {
    pub fn new(supply: Supply, preallocate: u64) -> Result<Self> {
        let store = Store::new(supply);
        let supply = &store.supply;
        // Rounded down, so that preallocating the whole limit is allowed.
        let unit = supply.round_size(1);
        let mut left = preallocate / unit * unit;
        while left > 0 {
            let region = supply.acquire(left.min(supply.largest_region()))?;
            left = left.saturating_sub(region.size());
            store.with(|stock| {
                let node = stock.add_region(region, true);
                stock.ranges.free(stock.lanes.clean, node);
            });
        }
        Ok(Self {
            store,
            preallocated: preallocate > 0,
            trades: AtomicU64::new(0),
            peak_live: AtomicU64::new(0),
        })
    }

    /// The size of a new region for `size` bytes: a whole number of them if several fit the unit,
    /// since requests of one size come together.
    fn region_size(&self, size: u64, peak_live: u64) -> u64 {
        let supply = &self.store.supply;
        // A small program, or a small limit, gets small regions.
        let scale = (peak_live / 16)
            .max(PAGE)
            .min(supply.limit().map_or(u64::MAX, |limit| limit / 8));
        let unit = (peak_live / 32)
            .clamp(SHARED_REGION[0], SHARED_REGION[1])
            .min(scale);
        let size = match unit / size {
            0 | 1 if scale < PAGE => size,
            0 | 1 => size.next_multiple_of(ROUNDING),
            count => count * size,
        };
        size.min(supply.largest_region())
    }

    /// What the pool may hold beyond the peak of live bytes. A workload that keeps trading regions
    /// earns more, until it stops calling the driver, but only where the limit is far away.
    fn slack(&self, peak_live: u64) -> u64 {
        if peak_live - peak_live / 64 > self.peak_live.load(Relaxed) {
            self.peak_live.store(peak_live, Relaxed);
            self.trades.store(0, Relaxed);
        }
        let earned = peak_live / 500
            * self
                .trades
                .load(Relaxed)
                .saturating_sub(FREE_TRADES)
                .min(250);
        let limit = self.store.supply.limit().unwrap_or(u64::MAX);
        if limit / 2 < peak_live { 0 } else { earned }
    }

    fn reuse(&self, need: &Need<'_>, spare_guard: u64) -> Option<Block> {
        self.store.with(|stock| stock.reuse(need, spare_guard))
    }

    fn find(&self, need: &Need<'_>) -> Result<Block> {
        let (store, supply) = (&self.store, &self.store.supply);
        let slack = self.slack(need.peak_live_bytes);
        let spare_guard = (need.peak_live_bytes / 4 + 5 * slack).max(SHARED_REGION[0]);
        let (found, worth_settling) = store.with(|stock| {
            stock.spare_guard = spare_guard;
            (stock.reuse(need, spare_guard), stock.is_worth_settling())
        });
        if let Some(block) = found {
            return Ok(block);
        }
        let exact = store.region_size_for(need)?;
        let size = if need.exact {
            exact
        } else {
            self.region_size(exact, need.peak_live_bytes)
        };
        // Spares go back only to keep the peak from rising, so a steady workload keeps them all.
        let ceiling = supply.peak_held_bytes().max(need.peak_live_bytes + slack);
        let too_much = |held| held + size > ceiling || supply.round_size(size) > supply.room();
        if worth_settling {
            store.settle_for(need);
            if let Some(block) = self.reuse(need, spare_guard) {
                return Ok(block);
            }
        }
        let held = supply.held_bytes();
        store.release_spares(too_much)?;
        self.trades
            .fetch_add(u64::from(supply.held_bytes() < held), Relaxed);
        match store.acquire(size, exact) {
            Ok(region) => Ok(store.with(|stock| {
                let node = stock.add_region(region, false);
                let node = stock.ranges.free(stock.lanes.clean, node);
                stock.cut(node, need)
            })),
            // A spare that could not be released is better broken up than not used.
            Err(error) => self.reuse(need, u64::MAX).ok_or(error),
        }
    }

    fn release_preallocated(&self, target: u64) -> Result<()> {
        while self.preallocated && self.store.supply.held_bytes() > target {
            let empty = self.store.with(|stock| {
                let ranges = &stock.ranges;
                let node = ranges
                    .at_least(stock.lanes.clean.holes(), 0)
                    .find(|&node| ranges.is_whole_region(node))?;
                stock.remove_region(node)
            });
            let Some(empty) = empty else { break };
            empty.release()?;
        }
        Ok(())
    }
}

// SAFETY: `Stock` hands out disjoint ranges in stream order, and only clean regions are released.
unsafe impl Allocator for Bfc {
    fn name(&self) -> &str {
        "bfc"
    }

    fn allocate(&self, need: &Need<'_>) -> Result<Block> {
        self.store.prepare()?;
        let block = self.find(need)?;
        // One stream is not given all of a preallocated region, in case a second comes.
        if !self.preallocated {
            self.store
                .with(|stock| stock.favour_only_stream(need.stream));
        }
        Ok(block)
    }

    unsafe fn deallocate(&self, block: Block) -> Result<()> {
        self.store
            .with(|stock| stock.give_back(block.token(), block.stream()));
        Ok(())
    }

    fn trim(&self, target: u64, patience: Duration) -> Result<()> {
        self.trades.store(0, Relaxed);
        self.store.release_spares(|held| held > target)?;
        if self.store.supply.held_bytes() > target
            && (target == 0
                || self.preallocated
                || self.store.with(|stock| stock.is_worth_settling()))
        {
            self.store.settle(patience);
        }
        self.store
            .release_spares(|held| held > target)
            .and(self.release_preallocated(target))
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

    fn warm_path(&self) -> Option<WarmPath> {
        Some(self.store.warm_path())
    }
}
