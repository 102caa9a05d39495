//! A range, and the names of the lists that a free one is on.

use super::bins::{BINS, LANE_BINS};

/// No node. Writes to its links are harmless, which saves branches.
pub(super) const NONE: u32 = 0;
/// The node before the first of a region that never becomes a spare.
pub(super) const KEEPER: u32 = 1;
/// The `bin` of a used node. Both this and [`RECYCLED`] are below those of every lane.
pub(super) const USED: u32 = 0;
pub(super) const RECYCLED: u32 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct NodeId(pub u32);

/// A class of free ranges. It is the number of its first bin.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Lane(pub(super) u32);

/// The holes or the spares of a lane.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct List(pub(super) u32);

/// Two offsets that a free range carries, each on the safe side of the truth. They stay so when
/// ranges are cut or coalesced.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct Readiness {
    /// Up to here there is memory behind it.
    pub backed_to: u64,
    /// From here on no stream has work on it.
    pub clean_from: u64,
}

#[derive(Debug, Clone, Copy, Default)]
#[repr(align(64))]
pub struct Node {
    pub offset: u64,
    pub size: u64,
    pub readiness: Readiness,
    pub region: u32,
    /// A number of the caller's for a used node. It sets that to zero again before the free.
    pub label: u32,
    pub(super) bin: u32,
    pub(super) before: u32,
    pub(super) after: u32,
    pub(super) previous: u32,
    pub(super) next: u32,
}

impl Lane {
    #[inline(always)]
    pub fn holes(self) -> List {
        List(self.0)
    }

    #[inline(always)]
    pub fn spares(self) -> List {
        List(self.0 + BINS)
    }
}

impl Readiness {
    pub const CLEAN: Self = Self::dirty_to(0);

    /// Backed throughout.
    #[inline(always)]
    pub const fn dirty_to(clean_from: u64) -> Self {
        Self {
            backed_to: u64::MAX,
            clean_from,
        }
    }

    #[inline(always)]
    pub(super) fn joined(self, other: Self) -> Self {
        Self {
            backed_to: self.backed_to.min(other.backed_to),
            clean_from: self.clean_from.max(other.clean_from),
        }
    }

    /// What holds of the part that ends at `end`.
    pub(super) fn up_to(self, end: u64) -> Self {
        Self {
            backed_to: if self.backed_to < end {
                self.backed_to
            } else {
                u64::MAX
            },
            clean_from: self.clean_from.min(end),
        }
    }
}

impl Node {
    #[inline(always)]
    pub fn end(&self) -> u64 {
        self.offset + self.size
    }

    /// The node's lane, if it is free.
    #[inline(always)]
    pub fn lane(&self) -> Option<Lane> {
        (self.bin >= LANE_BINS).then_some(Lane(self.bin / LANE_BINS * LANE_BINS))
    }

    pub fn is_whole_region(&self) -> bool {
        self.offset == 0 && self.after == NONE
    }
}
