//! The greedy that most engines use: largest first, each in the lowest gap that fits.

use std::cmp::Reverse;
use std::ops::Range;

use anyhow::{Context, Result};
use stowage_plan::{Buffer, Placement};

/// The placements and the arena's size.
pub fn largest_first(buffers: &[Buffer]) -> Result<(Vec<Placement>, u64)> {
    let mut order: Vec<_> = (0..buffers.len()).collect();
    order.sort_by_key(|&index| Reverse(buffers[index].size()));
    let mut placements = vec![Placement::new(0, 0); buffers.len()];
    // Bytes and lifetimes, in order of offset.
    let mut placed: Vec<(Range<u64>, Range<u64>)> = Vec::new();
    for index in order {
        let buffer = &buffers[index];
        let life = buffer.lifetime();
        let mut bytes = 0..buffer.size();
        for (taken, during) in &placed {
            if taken.start >= bytes.end {
                break;
            }
            if during.start.max(life.start) < during.end.min(life.end) && taken.end > bytes.start {
                bytes = above(taken.end, buffer).context("the greedy's offsets overflow")?;
            }
        }
        placements[index] = Placement::new(0, bytes.start);
        let position = placed.partition_point(|(taken, _)| taken.start <= bytes.start);
        placed.insert(position, (bytes, life));
    }
    let arena_bytes = placed.iter().map(|(taken, _)| taken.end).max().unwrap_or(0);
    Ok((placements, arena_bytes))
}

fn above(floor: u64, buffer: &Buffer) -> Option<Range<u64>> {
    let offset = floor.checked_next_multiple_of(buffer.alignment())?;
    Some(offset..offset.checked_add(buffer.size())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_largest_goes_first_and_gaps_are_reused() {
        let buffers = [
            Buffer::new(2..3, 2),
            Buffer::new(1..3, 5),
            Buffer::new(0..2, 8),
        ];
        let expected = [0, 8, 0].map(|offset| Placement::new(0, offset));
        assert_eq!(largest_first(&buffers).unwrap(), (expected.to_vec(), 13));
    }
}
