//! The address ranges that PyTorch held, to find the idle ones at a failure.

use std::collections::BTreeMap;
use std::ops::Range;

/// PyTorch rounds every block up to this.
const ROUNDING: u64 = 512;

/// Ranges, each with an owner: its stream, or its private pool.
pub(super) struct Segments<Owner> {
    /// The end and the owner of each range, by its start. Ranges do not overlap.
    ranges: BTreeMap<u64, (u64, Owner)>,
}

impl<Owner> Default for Segments<Owner> {
    fn default() -> Self {
        let ranges = BTreeMap::new();
        Self { ranges }
    }
}

impl<Owner: Copy + PartialEq> Segments<Owner> {
    pub(super) fn owner_at(&self, address: u64) -> Option<Owner> {
        let (_, &(end, owner)) = self.ranges.range(..=address).next_back()?;
        (address < end).then_some(owner)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Range<u64>, Owner)> {
        (self.ranges.iter()).map(|(&start, &(end, owner))| (start..end, owner))
    }

    /// Pages of an expandable segment `join` their neighbours; whole segments never do.
    pub(super) fn insert(
        &mut self,
        Range { mut start, mut end }: Range<u64>,
        owner: Owner,
        join: bool,
    ) {
        self.remove(start..end);
        if join {
            if let Some((&before, &range)) = self.ranges.range(..start).next_back()
                && range == (start, owner)
            {
                start = before;
            }
            if let Some(&(after, _)) = self.ranges.get(&end).filter(|range| range.1 == owner) {
                self.ranges.remove(&end);
                end = after;
            }
        }
        if start < end {
            self.ranges.insert(start, (end, owner));
        }
    }

    pub(super) fn remove(&mut self, gone: Range<u64>) {
        while let Some((&start, &(end, owner))) = self.ranges.range(..gone.end).next_back()
            && end > gone.start
            && !gone.is_empty()
        {
            self.ranges.remove(&start);
            if start < gone.start {
                self.ranges.insert(start, (gone.start, owner));
            }
            if end > gone.end {
                self.ranges.insert(gone.end, (end, owner));
            }
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Idle {
    pub(super) largest_of_stream: u64,
    pub(super) largest_of_others: u64,
    pub(super) of_others: u64,
    pub(super) in_empty_segments: u64,
}

impl Segments<u64> {
    /// What lies outside `blocks`, which are (address, size), as a request on `stream` sees it.
    /// `None` if some block lies in no segment, so that the map cannot be right.
    pub(super) fn idle(
        mut self,
        blocks: impl Iterator<Item = (u64, u64)>,
        stream: u64,
    ) -> Option<Idle> {
        let whole = self.ranges.clone();
        for (address, size) in blocks {
            self.owner_at(address)?;
            self.remove(address..address.checked_add(size.checked_next_multiple_of(ROUNDING)?)?);
        }
        let sizes = |own: bool| {
            let ranges = (self.ranges.iter()).filter(move |(_, range)| (range.1 == stream) == own);
            ranges.map(|(start, (end, _))| end - start)
        };
        let empty = (self.ranges.iter()).filter(|&(start, range)| whole.get(start) == Some(range));
        Some(Idle {
            largest_of_stream: sizes(true).max().unwrap_or(0),
            largest_of_others: sizes(false).max().unwrap_or(0),
            of_others: sizes(false).sum(),
            in_empty_segments: empty.map(|(start, (end, _))| end - start).sum(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_pages_of_one_stream_join() {
        let largest = |stream, join| {
            let mut segments = Segments::default();
            segments.insert(0..4096, 0, false);
            segments.insert(8192..12288, 0, false);
            segments.insert(4096..8192, stream, join);
            let idle = segments.idle([(0, 1000)].into_iter(), 0);
            idle.map(|idle| (idle.largest_of_stream, idle.largest_of_others))
        };
        assert_eq!(largest(0, true), Some((11264, 0)));
        assert_eq!(largest(0, false), Some((4096, 0)));
        assert_eq!(largest(7, true), Some((4096, 4096)));
    }
}
