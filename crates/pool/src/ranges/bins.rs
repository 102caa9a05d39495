//! Size classes: 32 to each power of two, with bitmaps to find the next one that is occupied.

/// The bins of one free list.
pub const BINS: u32 = 2048;
/// The bins of a lane: those of its holes, then those of its spares.
pub const LANE_BINS: u32 = 2 * BINS;

/// The bin, within a list, of a size from 2 to 2^53. A float's exponent and leading mantissa bits
/// are exactly that, and cheaper to get than by counting zeros.
#[inline(always)]
pub fn bin(size: u64) -> u32 {
    ((size as i64 as f64).to_bits() >> 47) as u32 % BINS
}

/// The bins of one lane. Its methods take a bin's number modulo [`LANE_BINS`], so no index is
/// ever out of bounds, and none is checked.
#[repr(C, align(64))]
pub struct Bins {
    /// A bit for each word that is not zero.
    summary: u64,
    /// A bit for each bin that is not empty.
    words: [u64; LANE_BINS as usize / 64],
    heads: [u32; LANE_BINS as usize],
}

impl Bins {
    pub const EMPTY: Self = Self {
        summary: 0,
        words: [0; LANE_BINS as usize / 64],
        heads: [0; LANE_BINS as usize],
    };

    /// Whether the list that starts at a bin is empty.
    #[inline(always)]
    pub fn is_empty(&self, first: u32) -> bool {
        (self.summary >> (first % LANE_BINS / 64)) as u32 == 0
    }

    #[inline(always)]
    pub fn head(&self, bin: u32) -> u32 {
        self.heads[(bin % LANE_BINS) as usize]
    }

    /// Makes `node` the head of a bin, and returns the former head.
    #[inline(always)]
    pub fn push(&mut self, bin: u32, node: u32) -> u32 {
        let bin = bin % LANE_BINS;
        self.words[bin as usize / 64] |= 1 << (bin % 64);
        self.summary |= 1 << (bin / 64);
        std::mem::replace(&mut self.heads[bin as usize], node)
    }

    /// Makes `next` the head of a bin. Zero leaves it empty.
    #[inline(always)]
    pub fn pop(&mut self, bin: u32, next: u32) {
        let bin = bin % LANE_BINS;
        self.heads[bin as usize] = next;
        if next == 0 {
            let word = &mut self.words[bin as usize / 64];
            *word &= !(1 << (bin % 64));
            self.summary ^= u64::from(*word == 0) << (bin / 64);
        }
    }

    /// The first occupied bin above `bin` in the same list, numbered within the lane.
    #[inline(always)]
    pub fn above(&self, bin: u32) -> Option<u32> {
        let bin = bin % LANE_BINS;
        let later = self.words[bin as usize / 64] & (!1 << (bin % 64));
        if later != 0 {
            return Some(bin / 64 * 64 + later.trailing_zeros());
        }
        let own_list = u64::from(u32::MAX) << (bin / BINS * 32);
        let later = std::num::NonZero::new(self.summary & own_list & (!1 << (bin / 64)))?;
        let word = later.trailing_zeros();
        Some(word * 64 + self.words[word as usize].trailing_zeros())
    }

    /// The last occupied bin at or below `bin` in the same list, numbered within the lane.
    pub fn at_or_below(&self, bin: u32) -> Option<u32> {
        let bin = bin % LANE_BINS;
        if let Some(bit) =
            (self.words[bin as usize / 64] & (u64::MAX >> (63 - bin % 64))).checked_ilog2()
        {
            return Some(bin / 64 * 64 + bit);
        }
        let word = (self.summary & ((1 << (bin / 64)) - 1)).checked_ilog2()?;
        let found = word * 64 + self.words[word as usize].checked_ilog2()?;
        (found / BINS == bin / BINS).then_some(found)
    }
}
