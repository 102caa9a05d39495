//! A model of PyTorch's allocator with `expandable_segments:True`.

use std::collections::{BTreeMap, BTreeSet};

use stowage_trace::{Event, Trace};

use crate::policy::{Footprint, Policy};
use crate::pytorch::{LARGE_SEGMENT, LARGEST_SMALL, ROUNDING, SMALL_SEGMENT};
use crate::ranges::Block;

/// What expandable segments map at a time for large requests.
pub const EXPANDABLE_PAGE_BYTES: u64 = LARGE_SEGMENT;
const ADDRESS_RANGE: u64 = 1 << 62;
/// More than any device has, and little enough that no sum of pages overflows.
const MAX_LIVE_BYTES: u64 = 1 << 46;

/// One stream's addresses for small or for large requests. Pages are mapped as they are touched, and
/// unmapped only when the device is full.
struct Segment {
    page: u64,
    /// The size and start of each range that is mapped and free.
    by_size: BTreeSet<(u64, u64)>,
    free: BTreeMap<u64, u64>,
    unmapped: BTreeMap<u64, u64>,
}

impl Segment {
    fn new(page: u64) -> Self {
        Self {
            page,
            by_size: BTreeSet::new(),
            free: BTreeMap::new(),
            unmapped: BTreeMap::from([(0, ADDRESS_RANGE)]),
        }
    }

    /// Where `size` bytes would start, and how many bytes would have to be mapped for them.
    fn place(&self, size: u64) -> Option<(u64, u64)> {
        // A free range counts as large as it could grow, for as long as the next one is better.
        let reach = |(size, start)| size + self.unmapped.get(&(start + size)).unwrap_or(&0);
        let mut fitting = self.by_size.range((size, 0)..).copied().peekable();
        if let Some(mut best) = fitting.next() {
            while let Some(next) = fitting.next_if(|&next| reach(next) < reach(best)) {
                best = next;
            }
            return Some((best.1, 0));
        }
        self.unmapped.keys().find_map(|&gap| {
            let start = ending_at(&self.free, gap).unwrap_or(gap);
            let (mut at, mut missing) = (start, 0);
            while at < start + size {
                at += match self.unmapped.get(&at) {
                    Some(&length) => {
                        missing += length.min((start + size - at).next_multiple_of(self.page));
                        length
                    }
                    None => *self.free.get(&at)?,
                };
            }
            Some((start, missing))
        })
    }

    /// Takes a block where `place` said.
    fn take(&mut self, start: u64, size: u64) -> Block {
        let end = start + size;
        while let Some((&gap, &length)) = self.unmapped.range(start..end).next() {
            let mapped = length.min((end - gap).next_multiple_of(self.page));
            self.unmapped.remove(&gap);
            self.unmapped
                .extend((length > mapped).then_some((gap + mapped, length - mapped)));
            self.put(gap, mapped);
        }
        let length = self.remove(start);
        self.insert(end, length - size);
        Block { start, size }
    }

    fn put(&mut self, start: u64, size: u64) {
        let first = ending_at(&self.free, start).unwrap_or(start);
        let size = self.remove(first) + size + self.remove(start + size);
        self.insert(first, size);
    }

    /// Unmaps every page that no block touches, and returns their bytes.
    fn release(&mut self) -> u64 {
        let mut released = 0;
        for (size, start) in Vec::from_iter(self.by_size.range((self.page, 0)..).copied()) {
            let end = start + size;
            let (first, last) = (start.next_multiple_of(self.page), end - end % self.page);
            if first < last {
                self.remove(start);
                self.insert(start, first - start);
                self.insert(last, end - last);
                let from = ending_at(&self.unmapped, first).unwrap_or(first);
                let to = last + self.unmapped.remove(&last).unwrap_or(0);
                self.unmapped.insert(from, to - from);
                released += last - first;
            }
        }
        released
    }

    fn insert(&mut self, start: u64, size: u64) {
        if size > 0 {
            self.free.insert(start, size);
            self.by_size.insert((size, start));
        }
    }

    /// Removes the free range at `start` and returns its size, or 0 if there is none.
    fn remove(&mut self, start: u64) -> u64 {
        let size = self.free.remove(&start).unwrap_or(0);
        self.by_size.remove(&(size, start));
        size
    }
}

/// The start of the range that ends at `end`.
fn ending_at(ranges: &BTreeMap<u64, u64>, end: u64) -> Option<u64> {
    let (&start, &size) = ranges.range(..end).next_back()?;
    (start + size == end).then_some(start)
}

/// The segments, by stream and by whether they are for small requests.
#[derive(Default)]
pub(crate) struct Expandable(BTreeMap<(u16, bool), Segment>);

impl Expandable {
    fn segment(&mut self, stream: u16, size: u64) -> &mut Segment {
        let small = size <= LARGEST_SMALL;
        let page = if small {
            SMALL_SEGMENT
        } else {
            EXPANDABLE_PAGE_BYTES
        };
        self.0
            .entry((stream, small))
            .or_insert_with(|| Segment::new(page))
    }
}

impl Policy for Expandable {
    type Block = Block;

    fn alloc(&mut self, size: u64, driver: &mut Footprint) -> Block {
        let size = size.next_multiple_of(ROUNDING);
        let segment = self.segment(0, size);
        let (start, missing) = segment
            .place(size)
            .expect("no trace fills the address range");
        (0..missing / segment.page).for_each(|_| driver.take(segment.page));
        segment.take(start, size)
    }

    fn free(&mut self, block: Block) {
        self.segment(0, block.size).put(block.start, block.size);
    }
}

/// The most that expandable segments would hold over `trace`, with segments for each of its streams.
/// `None` if they would run out of memory under `limit`, or the trace is larger than any device.
pub fn expandable_peak_held(trace: &Trace, limit: Option<u64>) -> Option<u64> {
    if trace.peak_live_bytes() > MAX_LIVE_BYTES {
        return None;
    }
    let limit = limit.unwrap_or(u64::MAX).min(ADDRESS_RANGE / 2);
    let (mut all, mut blocks) = (Expandable::default(), vec![None; trace.slot_count()]);
    let (mut held, mut peak) = (0, 0);
    for &event in trace.events() {
        match event {
            Event::Alloc {
                slot,
                stream,
                size: size @ 1..,
            } => {
                let size = size.next_multiple_of(ROUNDING);
                let (mut start, mut missing) = all.segment(stream, size).place(size)?;
                if held + missing > limit {
                    held -= all.0.values_mut().map(Segment::release).sum::<u64>();
                    (start, missing) = all.segment(stream, size).place(size)?;
                }
                held = Some(held + missing).filter(|&held| held <= limit)?;
                peak = peak.max(held);
                blocks[slot as usize] = Some((stream, all.segment(stream, size).take(start, size)));
            }
            Event::Free { slot, .. } => {
                if let Some((stream, block)) = blocks[slot as usize].take() {
                    all.segment(stream, block.size).put(block.start, block.size);
                }
            }
            _ => {}
        }
    }
    Some(peak)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::MIB;
    use stowage_trace::TraceBuilder;

    #[test]
    fn a_full_device_needs_only_the_pages_under_live_buffers() {
        let mut trace = TraceBuilder::new();
        trace.alloc(0, 110 * MIB).unwrap();
        trace.alloc(1, 5 * MIB).unwrap();
        trace.free(0).unwrap();
        trace.alloc(2, 200 * MIB).unwrap();
        let trace = trace.finish();
        // The last buffer lies from 115 to 315 MiB, and the five pages below 100 MiB are idle.
        let held = [None, Some(220 * MIB), Some(219 * MIB)]
            .map(|limit| expandable_peak_held(&trace, limit));
        assert_eq!(held, [Some(320 * MIB), Some(220 * MIB), None]);
    }

    #[test]
    fn streams_share_no_page() {
        let mut trace = TraceBuilder::new();
        trace.alloc_on(0, 2 * MIB, 0, None).unwrap();
        trace.alloc_on(1, 2 * MIB, 1, None).unwrap();
        assert_eq!(expandable_peak_held(&trace.finish(), None), Some(40 * MIB));
    }
}
