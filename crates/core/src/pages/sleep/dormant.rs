//! One reservation of a sleeping budget, and the backup of its contents.

use crate::device::{Ask, Promise, Stream, obtain_by};
use crate::driver::{Result, Transfer};
use crate::pages::mappings::{ChargedPiece, Mappings};
use crate::pages::region::{Region, RegionCore};
use crate::pages::supply::Supply;
use rangemap::{RangeMap, RangeSet};
use std::ops::Range;
use std::sync::{Arc, Weak};

/// How much is mapped before its copies are queued.
const BATCH: u64 = 64 << 20;

/// Every method that takes a region takes this one's, from [`region`](Self::region).
pub(super) struct Dormant {
    region: Weak<RegionCore>,
    /// The ranges that are backed up, each with how much lower its offsets are in the backup.
    kept: RangeMap<u64, u64>,
    backup: Option<Region>,
}

/// The range of each piece, and whether it has memory now.
fn pieces_of(region: &RegionCore) -> Vec<(Range<u64>, bool)> {
    region.mappings().map(Mappings::ranges).unwrap_or_default()
}

pub(super) fn missing_bytes(region: &RegionCore) -> u64 {
    let missing = pieces_of(region).into_iter().filter(|&(_, backed)| !backed);
    missing.map(|(range, _)| range.end - range.start).sum()
}

/// Gives a reservation's pieces back to the driver.
///
/// # Safety
/// Nothing else touches them until they are restored, and no capture is open.
pub(super) unsafe fn release(region: &RegionCore) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe { (region.mappings()?).vacate(region.native(), &region.account.ledger) }
}

impl Dormant {
    pub fn new(region: &Arc<RegionCore>) -> Self {
        Self {
            region: Arc::downgrade(region),
            kept: RangeMap::new(),
            backup: None,
        }
    }

    /// `None` once its pool has let go of it.
    pub fn region(&self) -> Option<Arc<RegionCore>> {
        self.region.upgrade()
    }

    pub fn backup(&self) -> Option<Region> {
        self.backup.clone()
    }

    /// Queues copies of all but the `idle` bytes, which are numbered as by the region's id.
    ///
    /// # Safety
    /// The pieces are mapped and nothing else touches them. The region and `self` are kept until
    /// the stream has finished, even after an error.
    pub unsafe fn back_up(
        &mut self,
        region: &RegionCore,
        idle: &RangeSet<u64>,
        pinned: &Supply,
        stream: &Stream,
    ) -> Result<()> {
        let mut size = 0;
        for (Range { start, end }, _) in pieces_of(region) {
            for used in idle.gaps(&(region.id + start..region.id + end)) {
                let (start, end) = (used.start - region.id, used.end - region.id);
                // Ranges that meet are joined, and one long copy is the fastest.
                self.kept.insert(start..end, start - size);
                size += end - start;
            }
        }
        if size == 0 {
            return Ok(());
        }
        let ask = Ask {
            size,
            name: Some("the backup of a sleeping budget"),
            retry: false,
            timeout: None,
            waits_for_threads: true,
        };
        let backup = (self.backup).insert(obtain_by(&pinned.0, ask, || pinned.acquire(size))?);
        for (&Range { start, end }, shift) in self.kept.iter() {
            let (to, from) = ((backup.0.native(), start - shift), (region.native(), start));
            let len = end - start;
            // SAFETY: the caller's promise, and the backup has room for every range.
            unsafe { queue(stream, Transfer::Copy { to, from, len }) }?;
        }
        Ok(())
    }

    /// Maps the missing pieces. Each batch's copies run while the next is being mapped.
    ///
    /// # Safety
    /// Nothing else touches the pieces. The region and `self` are kept until the stream has
    /// finished, even after an error.
    pub unsafe fn restore(
        &self,
        region: &RegionCore,
        promise: &mut Promise<'_>,
        stream: &Stream,
    ) -> Result<()> {
        let cannot_overlap = stream.device().info().synchronous;
        let is_same_batch = |(a, _): &(Range<u64>, bool), (b, _): &(Range<u64>, bool)| {
            a.end == b.start && (cannot_overlap || a.start / BATCH == b.start / BATCH)
        };
        for batch in pieces_of(region).chunk_by(is_same_batch) {
            for (range, _) in batch.iter().filter(|&&(_, backed)| !backed) {
                let new = ChargedPiece::create(&region.account, range.end - range.start, promise)?;
                // SAFETY: the range had a piece of this size, and nothing is mapped there now.
                unsafe { (region.mappings()?).map(vec![new], (region.native(), range.start)) }?;
            }
            let Some(backup) = &self.backup else { continue };
            let whole = batch[0].0.start..batch[batch.len() - 1].0.end;
            for (kept, shift) in self.kept.overlapping(&whole) {
                let (start, end) = (kept.start.max(whole.start), kept.end.min(whole.end));
                let (to, from) = ((region.native(), start), (backup.0.native(), start - shift));
                let len = end - start;
                // SAFETY: the caller's promise, and the range lies in mapped pieces.
                unsafe { queue(stream, Transfer::Copy { to, from, len }) }?;
            }
        }
        Ok(())
    }
}

/// # Safety
/// As for [`Transfers::copy`](crate::Transfers::copy).
unsafe fn queue(stream: &Stream, copy: Transfer<'_>) -> Result<()> {
    // SAFETY: the caller's promise.
    stream.enqueue(|native| unsafe { stream.device().0.connection.calls.transfer(native, copy) })
}
