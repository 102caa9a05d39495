//! Size classes: 32 to each power of two, with bitmaps to find the next one that is occupied.

use super::table::Table;

/// The lists of one index. Index `i` owns the list numbers from `i * LISTS`.
pub const LISTS: u32 = 2048;

/// The list, within an index, of a size from 2 to 2^53. A float's exponent and leading mantissa
/// bits are exactly that, and cheaper to get than by counting zeros.
#[inline(always)]
pub fn bin(size: u64) -> u32 {
    ((size as i64 as f64).to_bits() >> 47) as u32 % LISTS
}

/// Written by most calls, and so kept off any cache line that another pool's thread may use.
#[derive(Clone, Default)]
#[repr(align(64))]
struct OwnLine(u32);

/// The heads of all lists of all indexes. Its methods take lists of indexes that it has added.
#[derive(Default)]
pub struct Bins {
    pub heads: Table<u32>,
    /// A bit for each list that is not empty.
    words: Table<u64>,
    /// For each index, a bit for each of its words that is not zero.
    summaries: Table<OwnLine>,
}

impl Bins {
    /// Adds an index, and returns its first list.
    pub fn add_index(&mut self) -> u32 {
        let first = self.heads.len();
        self.heads.extend(0, LISTS);
        self.words.extend(0, LISTS / 64);
        self.summaries.extend(OwnLine(0), 1);
        first
    }

    #[inline(always)]
    pub fn occupy(&mut self, list: u32) {
        self.words[list / 64] |= 1 << (list % 64);
        self.summaries[list / LISTS].0 |= 1 << (list / 64 % 32);
    }

    #[inline(always)]
    pub fn vacate(&mut self, list: u32) {
        let word = self.words[list / 64] & !(1 << (list % 64));
        self.words[list / 64] = word;
        self.summaries[list / LISTS].0 ^= u32::from(word == 0) << (list / 64 % 32);
    }

    /// The first occupied list above `list` in the same index.
    #[inline(always)]
    pub fn above(&self, list: u32) -> Option<u32> {
        let later = self.words[list / 64] & (!1 << (list % 64));
        if later != 0 {
            return Some(list / 64 * 64 + later.trailing_zeros());
        }
        let later = self.summaries[list / LISTS].0 & (!1 << (list / 64 % 32));
        if later == 0 {
            return None;
        }
        let word = list / LISTS * 32 + later.trailing_zeros();
        Some(word * 64 + self.words[word].trailing_zeros() % 64)
    }

    /// The last occupied list of the index that `list` is in.
    pub fn highest(&self, list: u32) -> Option<u32> {
        let word = list / LISTS * 32 + self.summaries[list / LISTS].0.checked_ilog2()?;
        Some(word * 64 + self.words[word].checked_ilog2()?)
    }
}
