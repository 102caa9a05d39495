//! The warm path: a request served from one lane, with no driver call and no heap allocation.

use crate::pipeline::{Pipeline, WORTHWHILE_NODES};
use crate::ranges::{Lane, NodeId};
use crate::recent::Recent;
use crate::stock::Stock;
use stowage_core::warm::Cache;
use stowage_core::{Block, StreamId};

/// One stream's frees that have not reached its lane yet. Only the warm path sees any.
pub struct Unjoined {
    stream: StreamId,
    lane: Lane,
    recent: Recent,
    pipeline: Pipeline,
}

impl Unjoined {
    pub fn new(clean: Lane) -> Self {
        Self {
            stream: StreamId::NONE,
            lane: clean,
            recent: Recent::new(),
            pipeline: Pipeline::new(),
        }
    }
}

// SAFETY: blocks are disjoint nodes of regions that are kept while any node is used. A stream takes
// only its own unjoined frees and from its own lane, which has nothing else but memory that was clean.
unsafe impl Cache for Stock {
    #[inline(always)]
    fn take(&mut self, size: u64, stream: StreamId) -> Option<Block> {
        let rounded = self.rounded(size);
        let recent = if self.unjoined.stream == stream {
            self.unjoined.recent.pop(rounded)
        } else {
            None
        };
        let node = match recent {
            Some(node) => node,
            None => {
                let lane = self.lanes.of(stream)?;
                let free = self
                    .find(lane, rounded)
                    .or_else(|| self.find_after_joining(lane, rounded))?;
                self.ranges
                    .has_recycled_node()
                    .then(|| self.ranges.cut(lane, free, rounded))?
            }
        };
        Some(self.block(node, 0, size))
    }

    #[inline(always)]
    unsafe fn put(&mut self, token: u32, size: u64, stream: StreamId) -> bool {
        let Some(mut node) = self.ranges.node_of(token) else {
            return false;
        };
        if self.unjoined.stream != stream {
            return self.put_for_another_stream(node, stream);
        }
        if self
            .unjoined
            .recent
            .push(self.rounded(size), node)
            .is_some()
        {
            return true;
        }
        if self.ranges.node_count() >= WORTHWHILE_NODES {
            let Some(due) = self.unjoined.pipeline.push(&self.ranges, node) else {
                return true;
            };
            node = due;
        }
        self.ranges.free(self.unjoined.lane, node);
        true
    }
}

impl Stock {
    #[inline(always)]
    fn find(&self, lane: Lane, size: u64) -> Option<NodeId> {
        self.ranges.find(lane.holes(), size).or_else(|| {
            let spare = self.ranges.find(lane.spares(), size)?;
            (self.ranges.get(spare).size <= self.spare_guard.max(4 * size)).then_some(spare)
        })
    }

    #[cold]
    fn find_after_joining(&mut self, lane: Lane, size: u64) -> Option<NodeId> {
        self.join_all();
        self.find(lane, size)
    }

    #[inline(never)]
    fn put_for_another_stream(&mut self, node: NodeId, stream: StreamId) -> bool {
        let Some(lane) = self.lanes.of(stream) else {
            return false;
        };
        if self.unjoined.recent.is_empty() && self.unjoined.pipeline.is_empty() {
            (self.unjoined.stream, self.unjoined.lane) = (stream, lane);
        }
        self.ranges.free(lane, node);
        true
    }

    /// Joins the unjoined frees, and forgets their lane, which may be sealed next. Everything but
    /// the warm path starts with this.
    pub fn join_all(&mut self) {
        let Unjoined {
            stream,
            lane,
            recent,
            pipeline,
        } = &mut self.unjoined;
        let mut join = |node| _ = self.ranges.free(*lane, node);
        pipeline.drain().for_each(&mut join);
        recent.drain(join);
        (*stream, *lane) = (StreamId::NONE, self.lanes.clean);
    }
}
