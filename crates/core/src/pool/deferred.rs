//! Frees that the allocator hears of only once other streams have finished with the memory.

use super::Shared;
use crate::sync::{AtomicU64, Mutex};
use crate::{Block, Mark, Result};
use std::collections::HashSet;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

#[derive(Default)]
pub(super) struct Deferred {
    frees: Mutex<Vec<(Block, Vec<Mark>)>>,
    /// Includes those that a collecting thread has taken out and not yet deallocated.
    bytes: AtomicU64,
}

impl Deferred {
    pub fn push(&self, block: Block, marks: Vec<Mark>) {
        self.bytes.fetch_add(block.size(), SeqCst);
        self.frees.lock().push((block, marks));
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(SeqCst)
    }

    pub fn ids(&self) -> HashSet<u64> {
        // SAFETY: the allocator still counts these blocks as live.
        self.frees
            .lock()
            .iter()
            .map(|(block, _)| unsafe { block.id() })
            .collect()
    }
}

impl Shared {
    /// Deallocates the deferred blocks whose streams have passed, waiting up to `patience` in all.
    pub(super) fn collect(&self, patience: Duration) -> Result<()> {
        if self.deferred.bytes() == 0 {
            return Ok(());
        }
        let deadline = Instant::now() + patience;
        let mut marks: Vec<Mark> = self
            .deferred
            .frees
            .lock()
            .iter()
            .flat_map(|(_, marks)| marks)
            .copied()
            .collect();
        marks.sort_by_key(|mark| (mark.stream, mark.tick));
        marks.dedup();
        let mut passed = Vec::new();
        for of_stream in marks.chunk_by(|a, b| a.stream == b.stream) {
            let has_passed = |mark: &&Mark| {
                self.supply
                    .has_passed(**mark, deadline.saturating_duration_since(Instant::now()))
            };
            passed.extend(of_stream.iter().take_while(has_passed).last());
        }
        let is_done = |mark: &Mark| {
            passed
                .iter()
                .any(|last: &Mark| last.stream == mark.stream && mark.tick <= last.tick)
        };
        let done: Vec<_> = self
            .deferred
            .frees
            .lock()
            .extract_if(.., |(_, marks)| marks.iter().all(is_done))
            .collect();
        let mut result = Ok(());
        for (block, _) in done {
            // SAFETY: it was freed, and every stream that the allocator does not track has passed.
            result = result.and(unsafe { self.allocator.deallocate(block) });
            self.deferred.bytes.fetch_sub(block.size(), SeqCst);
            self.supply.device.0.progress.note();
        }
        result
    }
}
