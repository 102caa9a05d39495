//! What a policy adds to an arena.

use super::free_lists::Heap;
use super::locked::Arena;
use crate::ranges::Node;
use std::sync::Arc;
use std::time::Duration;
use stowage_core::{Block, Need, Result};

/// The offsets and sizes of what has memory behind it in a range.
pub type BackedParts<'a> = &'a dyn Fn(&Node) -> Vec<(u64, u64)>;

/// Asks the pool's other arenas for their idle memory, before this one takes so many bytes more.
pub type MakeRoom<'a> = &'a dyn Fn(u64) -> Result<()>;

/// A policy's answer to an arena in which nothing fits, and to one that holds too much.
///
/// # Safety
/// It puts in the heap only memory of the heap's supply, and marks as backed or clean only what is.
/// It gives back only what is clean, and what the heap no longer counts as backed.
pub unsafe trait Refill: Send + Sync {
    fn arena(&self) -> &Arc<Arena>;
    /// Serves a checked request from what the arena holds, if that can be done.
    fn reuse(&self, need: &Need<'_>) -> Result<Option<Block>>;
    /// Serves one that [`reuse`](Self::reuse) has not.
    fn refill(&self, need: &Need<'_>, make_room: MakeRoom<'_>) -> Result<Block>;
    /// As [`Allocator::trim`](stowage_core::Allocator::trim).
    fn trim(&self, target: u64, patience: Duration) -> Result<()>;

    /// Shows the heap, under its lock.
    fn look(&self, look: &mut dyn FnMut(&Heap, BackedParts<'_>)) {
        let heap = &self.arena().contents.lock().heap;
        look(heap, &|free| vec![(free.offset, free.size)]);
    }
}
