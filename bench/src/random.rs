use rand_mt::Mt;
use sha2::{Digest, Sha512};

/// Draws the same numbers as Python's `random.Random(text)`, so that a workload can be studied there too.
pub(crate) struct Random(Mt);

impl Random {
    pub(crate) fn new(text: &str) -> Self {
        let big_endian = [text.as_bytes(), &Sha512::digest(text)].concat();
        let word = |bytes: &[u8]| {
            bytes
                .iter()
                .fold(0, |word, &byte| word << 8 | u32::from(byte))
        };
        Self(Mt::new_with_key(
            big_endian.rchunks(4).map(word).collect::<Vec<_>>(),
        ))
    }

    pub(crate) fn uniform(&mut self, low: f64, high: f64) -> f64 {
        let bits = u64::from(self.0.next_u32() >> 5) << 26 | u64::from(self.0.next_u32() >> 6);
        low + (high - low) * (bits as f64 / (1u64 << 53) as f64)
    }

    pub(crate) fn log_uniform(&mut self, low: u64, high: u64) -> f64 {
        low as f64 * (high as f64 / low as f64).powf(self.uniform(0.0, 1.0))
    }

    pub(crate) fn below(&mut self, bound: usize) -> usize {
        loop {
            let drawn = (self.0.next_u32() >> (bound as u32).leading_zeros()) as usize;
            if drawn < bound {
                return drawn;
            }
        }
    }

    /// Both ends are included.
    pub(crate) fn between(&mut self, low: u64, high: u64) -> u64 {
        low + self.below((high - low + 1) as usize) as u64
    }

    pub(crate) fn choice(&mut self, items: &[u64]) -> u64 {
        items[self.below(items.len())]
    }

    pub(crate) fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            items.swap(last, self.below(last + 1));
        }
    }
}
