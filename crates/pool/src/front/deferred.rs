//! Frees that the allocator hears of only once other streams have finished with the memory.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;
use stowage_core::internal::{DeviceCore, StreamQueue};
use stowage_core::{Block, Device, Mark};

#[derive(Default)]
pub(super) struct Deferred {
    blocks: StreamQueue<Block>,
    /// Includes those that a collecting thread has taken out and not yet deallocated.
    bytes: AtomicU64,
}

impl Deferred {
    /// Keeps a block until the marks have passed.
    pub fn push(&self, block: Block, marks: Vec<Mark>) {
        self.bytes.fetch_add(block.size(), SeqCst);
        self.blocks.push(block, marks);
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.bytes.load(Relaxed) == 0
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(SeqCst)
    }

    pub fn ids(&self) -> Vec<u64> {
        // SAFETY: the allocator still counts these blocks as live.
        self.blocks
            .map(|block| unsafe { block.region() }.id + block.offset())
    }

    /// Gives `deallocate` the blocks whose streams have passed, waiting up to `patience` in all.
    pub fn collect(&self, device: &Device, patience: Duration, mut deallocate: impl FnMut(Block)) {
        if self.bytes() != 0 {
            self.blocks
                .collect(&DeviceCore::of(device).timelines, patience, |block| {
                    deallocate(block);
                    self.bytes.fetch_sub(block.size(), SeqCst);
                });
        }
    }
}
