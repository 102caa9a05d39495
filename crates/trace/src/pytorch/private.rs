//! Follows the segments of private pools through a history, and notes which buffers lie in them.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::{PrivatePool, PrivateSegment};

#[derive(Default)]
pub(super) struct PrivatePools {
    pub(super) segments: Vec<PrivateSegment>,
    pub(super) buffers: BTreeMap<usize, PrivatePool>,
    /// The index of each segment that is held, by its address.
    held: BTreeMap<u64, usize>,
}

impl PrivatePools {
    pub(super) fn take(&mut self, event: usize, range: Range<u64>, pool: PrivatePool) {
        self.give_back(event, range.clone());
        self.held.insert(range.start, self.segments.len());
        self.segments.push(PrivateSegment {
            pool,
            bytes: range.end - range.start,
            taken: event,
            given_back: None,
        });
    }

    pub(super) fn give_back(&mut self, event: usize, range: Range<u64>) {
        while let Some((&address, &index)) = self.held.range(range.clone()).next() {
            self.held.remove(&address);
            self.segments[index].given_back = Some(event);
        }
    }

    pub(super) fn alloc(&mut self, event: usize, address: u64) {
        if let Some((start, &index)) = self.held.range(..=address).next_back()
            && address - start < self.segments[index].bytes
        {
            self.buffers.insert(event, self.segments[index].pool);
        }
    }
}
