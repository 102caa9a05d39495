//! The checker. It shares no code with the solvers, so that it cannot share their mistakes.

use std::collections::BTreeMap;

use crate::{Buffer, Placement};

/// What is wrong with a plan. Buffers are given by index.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Violation {
    /// There is not exactly one placement for each buffer.
    #[error("there are {0} buffers but {1} placements")]
    WrongCount(usize, usize),
    /// The buffer's lifetime ends before it starts.
    #[error("buffer #{0} ends before it starts")]
    BackwardLifetime(usize),
    /// The buffer's offset is not a multiple of its alignment.
    #[error("the offset of buffer #{0} is not a multiple of its alignment")]
    Misaligned(usize),
    /// The buffer passes the end of its arena, or its arena does not exist.
    #[error("buffer #{0} does not lie within an arena")]
    OutsideArena(usize),
    /// Two buffers share a byte while both are live.
    #[error("buffers #{0} and #{1} share memory while both are live")]
    Overlap(usize, usize),
}

/// Checks placements from any source, in O(n log n) time.
///
/// # Errors
/// The first [`Violation`] found.
///
/// ```
/// # mod stowage { pub use stowage_plan as plan; }
/// use stowage::plan::{Buffer, Placement, Violation, check};
///
/// let buffers = [Buffer::new(0..2, 8), Buffer::new(1..3, 8)];
/// let at = |offset| [Placement::new(0, 0), Placement::new(0, offset)];
/// assert_eq!(check(&buffers, &at(8), &[16]), Ok(()));
/// assert_eq!(check(&buffers, &at(7), &[16]), Err(Violation::Overlap(0, 1)));
/// ```
pub fn check(
    buffers: &[Buffer],
    placements: &[Placement],
    arena_sizes: &[u64],
) -> Result<(), Violation> {
    if buffers.len() != placements.len() {
        return Err(Violation::WrongCount(buffers.len(), placements.len()));
    }
    let mut events = Vec::with_capacity(2 * buffers.len());
    for (index, (buffer, place)) in buffers.iter().zip(placements).enumerate() {
        let lifetime = buffer.lifetime();
        if lifetime.end < lifetime.start {
            return Err(Violation::BackwardLifetime(index));
        }
        if place.offset().checked_rem(buffer.alignment()) != Some(0) {
            return Err(Violation::Misaligned(index));
        }
        let end = place.offset().checked_add(buffer.size());
        if end
            .zip(arena_sizes.get(place.arena()))
            .is_none_or(|(end, &size)| end > size)
        {
            return Err(Violation::OutsideArena(index));
        }
        if buffer.size() > 0 && !lifetime.is_empty() {
            events.extend([(lifetime.start, true, index), (lifetime.end, false, index)]);
        }
    }
    // At one instant, ends sort before starts.
    events.sort_unstable();

    let mut live = BTreeMap::<(usize, u64), usize>::new();
    for (_, starts, index) in events {
        let (arena, offset) = (placements[index].arena(), placements[index].offset());
        if !starts {
            live.remove(&(arena, offset));
            continue;
        }
        // Live buffers are disjoint, so only the last to begin below our end can reach us.
        let end = offset + buffers[index].size();
        if let Some((&(_, below), &other)) = live.range((arena, 0)..(arena, end)).next_back()
            && below + buffers[other].size() > offset
        {
            return Err(Violation::Overlap(other.min(index), other.max(index)));
        }
        live.insert((arena, offset), index);
    }
    Ok(())
}
