//! `--verify`: no two live buffers overlap, and each keeps what was written to it.

use crate::player::Watcher;
use anyhow::{Result, bail, ensure};
use std::collections::BTreeMap;
use stowage::{Buffer, Size, Stream};

/// A buffer up to this size is written whole, and a larger one in patches of a quarter of it.
const WHOLE: u64 = 4096;
/// A buffer from this size has patches between its ends too.
const SAMPLED: u64 = 1 << 20;
const SAMPLES: u64 = 4;

#[derive(Default)]
pub struct Verifier {
    /// The size and the allocating event of each live buffer, by id.
    live: BTreeMap<u64, (u64, usize)>,
}

/// The offsets and contents of the patches of the buffer allocated at `event`.
fn patches(event: usize, buffer: &Buffer) -> Vec<(u64, Vec<u8>)> {
    if !buffer.device().is_some_and(|device| device.has_transfers()) {
        return Vec::new();
    }
    let (size, mut random) = (buffer.size(), fastrand::Rng::with_seed(event as u64));
    let len = if size <= WHOLE { size } else { WHOLE / 4 };
    let mut offsets = vec![0, size - len];
    offsets.dedup();
    if size >= SAMPLED {
        let stride = (size - 2 * len) / SAMPLES;
        offsets
            .extend((0..SAMPLES).map(|sample| len + sample * stride + random.u64(..stride - len)));
    }
    let patch = |offset| {
        let mut bytes = vec![0; len as usize];
        random.fill(&mut bytes);
        (offset, bytes)
    };
    offsets.into_iter().map(patch).collect()
}

impl Watcher for Verifier {
    fn allocated(
        &mut self,
        index: usize,
        _: u32,
        buffer: &mut Buffer,
        stream: &Stream,
    ) -> Result<()> {
        if buffer.is_empty() {
            return Ok(());
        }
        let (start, size) = (buffer.id(), buffer.size());
        if let Some((other, &(other_size, _))) = self.live.range(..start + size).next_back() {
            ensure!(
                other + other_size <= start,
                "a buffer of {} overlaps a live one of {}",
                Size(size),
                Size(other_size)
            );
        }
        self.live.insert(start, (size, index));
        Ok(patches(index, buffer)
            .iter()
            .try_for_each(|(offset, bytes)| buffer.write(stream, *offset, bytes))?)
    }

    fn freeing(&mut self, _: usize, _: u32, buffer: &Buffer, stream: &Stream) -> Result<()> {
        let Some((size, event)) = self.live.remove(&buffer.id()) else {
            return Ok(());
        };
        for (offset, written) in patches(event, buffer) {
            let mut found = vec![0; written.len()];
            buffer.read(stream, offset, &mut found)?;
            if found != written {
                bail!(
                    "a buffer of {} was overwritten near offset {offset}",
                    Size(size)
                );
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use stowage::{Backend, Policy};

    #[test]
    fn a_changed_byte_and_an_overlap_are_both_caught() -> Result<()> {
        let device = Backend::Host.open(0)?;
        let (pool, stream) = (Policy::BFC.pool(&device)?, device.default_stream()?);
        for size in [1, WHOLE + 1, SAMPLED] {
            let (mut verifier, mut buffer) = (Verifier::default(), pool.allocate(size)?);
            verifier.allocated(0, 0, &mut buffer, &stream)?;
            verifier.freeing(1, 0, &buffer, &stream)?;
            verifier.allocated(2, 0, &mut buffer, &stream)?;
            assert!(
                verifier
                    .allocated(3, 1, &mut buffer, &stream)
                    .unwrap_err()
                    .to_string()
                    .contains("overlaps")
            );
            buffer.as_mut_slice()?[size as usize - 1] ^= 1;
            assert!(
                verifier
                    .freeing(4, 0, &buffer, &stream)
                    .unwrap_err()
                    .to_string()
                    .contains("overwritten")
            );
        }
        Ok(())
    }
}
