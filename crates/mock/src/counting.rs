//! A wrapping allocator that counts.

use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use stowage_core::{Allocator, Block, Idle, Need, Result, Span, Supply};

/// Allocations and frees by device ordinal. Clones share the counts.
#[derive(Debug, Clone, Default)]
pub struct Counts(Arc<Mutex<BTreeMap<u32, DeviceCount>>>);

/// What the allocators of one device have seen.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceCount {
    /// The blocks handed out.
    pub allocations: u64,
    /// The blocks taken back. One that another stream used comes back when that has passed.
    pub frees: u64,
}

/// An allocator that passes every call on, and counts it in its [`Counts`].
#[derive(Debug)]
pub struct Counting<A> {
    inner: A,
    ordinal: u32,
    counts: Counts,
}

impl Counts {
    /// Wraps the allocator that was made on `supply`.
    pub fn wrap<A: Allocator>(&self, supply: &Supply, inner: A) -> Counting<A> {
        Counting {
            inner,
            ordinal: supply.device().info().ordinal,
            counts: self.clone(),
        }
    }

    /// One device's counts.
    pub fn of(&self, ordinal: u32) -> DeviceCount {
        self.0.lock().get(&ordinal).copied().unwrap_or_default()
    }
}

// SAFETY: every call goes to the inner allocator unchanged.
unsafe impl<A: Allocator> Allocator for Counting<A> {
    fn name(&self) -> &str {
        self.inner.name()
    }

    fn allocate(&self, need: &Need<'_>) -> Result<Block> {
        let block = self.inner.allocate(need)?;
        self.counts
            .0
            .lock()
            .entry(self.ordinal)
            .or_default()
            .allocations += 1;
        Ok(block)
    }

    unsafe fn deallocate(&self, block: Block) -> Result<()> {
        self.counts.0.lock().entry(self.ordinal).or_default().frees += 1;
        // SAFETY: the caller's promise.
        unsafe { self.inner.deallocate(block) }
    }

    fn trim(&self, target: u64, patience: Duration) -> Result<()> {
        self.inner.trim(target, patience)
    }

    fn orders_streams(&self) -> bool {
        self.inner.orders_streams()
    }

    fn idle(&self) -> Idle {
        self.inner.idle()
    }

    fn spans(&self) -> Vec<Span> {
        self.inner.spans()
    }
}
