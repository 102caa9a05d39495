//! The owner of the memory that a part, a block or an admitted buffer is cut from.

use super::allocator::Block;
use crate::device::StreamId;
use std::sync::Arc;

/// It keeps the memory and the pool of its buffers alive, and hears of their frees in place of
/// the pool.
pub(super) trait Parent: Send + Sync {
    /// `streams` are all that may still have work on the block.
    fn take_back(self: Arc<Self>, block: Block, streams: Vec<StreamId>);

    /// Whether a block may come back in several parts.
    fn takes_parts(&self) -> bool {
        false
    }
}
