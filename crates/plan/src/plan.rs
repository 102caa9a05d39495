//! The planner's answer.

use crate::Buffer;

/// Where one buffer lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Placement {
    arena: usize,
    offset: u64,
}

impl Placement {
    /// A placement made elsewhere, to hand to [`check`](crate::check).
    pub fn new(arena: usize, offset: u64) -> Self {
        Self { arena, offset }
    }

    /// An index into [`Plan::arena_sizes`].
    pub fn arena(self) -> usize {
        self.arena
    }

    /// Bytes from the start of the arena.
    pub fn offset(self) -> u64 {
        self.offset
    }
}

/// A checked place for every buffer: no two that are live together share a byte.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan {
    pub(crate) buffers: Vec<Buffer>,
    pub(crate) placements: Vec<Placement>,
    pub(crate) arena_sizes: Vec<u64>,
    pub(crate) lower_bound_bytes: u64,
    pub(crate) optimal: bool,
    pub(crate) steps: u64,
}

impl Plan {
    /// The buffers, in the order they were given.
    pub fn buffers(&self) -> &[Buffer] {
        &self.buffers
    }

    /// One placement for each of [`buffers`](Self::buffers), in the same order.
    pub fn placements(&self) -> &[Placement] {
        &self.placements
    }

    /// The size of each arena. There is exactly one unless
    /// [`Planner::max_arena_bytes`](crate::Planner::max_arena_bytes) split the plan.
    pub fn arena_sizes(&self) -> &[u64] {
        &self.arena_sizes
    }

    /// The size of all arenas together.
    pub fn arena_bytes(&self) -> u64 {
        self.arena_sizes.iter().sum()
    }

    /// The largest alignment of any buffer. Each arena must start at a multiple of it.
    pub fn alignment(&self) -> u64 {
        self.buffers
            .iter()
            .map(Buffer::alignment)
            .max()
            .unwrap_or(1)
    }

    /// Peak live bytes, which no plan can be smaller than.
    pub fn lower_bound_bytes(&self) -> u64 {
        self.lower_bound_bytes
    }

    /// Whether it is proven that no smaller plan exists.
    pub fn is_optimal(&self) -> bool {
        self.optimal
    }

    /// The steps spent. Giving them to [`Planner::steps`](crate::Planner::steps) repeats a plan
    /// that was made under a time limit.
    pub fn steps(&self) -> u64 {
        self.steps
    }
}
