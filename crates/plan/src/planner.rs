//! The entry point: from buffers and settings to a checked plan.

use std::collections::BinaryHeap;
use std::time::Duration;

use fastrand::Rng;

use crate::budget::Budget;
use crate::improve::Improver;
use crate::space::{Space, cover};
use crate::{Buffer, Error, Placement, Plan, check, part};

const DEFAULT_TIME_LIMIT: Duration = Duration::from_secs(1);

/// Settings for planning. With neither a time limit nor steps, it improves for up to a second.
///
/// ```
/// # mod stowage { pub use stowage_plan as plan; }
/// use stowage::plan::{Buffer, Error, Planner};
///
/// let buffers = [Buffer::new(0..2, 600), Buffer::new(1..3, 500)];
/// let plan = Planner::new().max_arena_bytes(1000).steps(10_000).plan(&buffers)?;
/// assert_eq!(plan.arena_sizes(), [600, 500]);
///
/// let refused = Planner::new().capacity(1000).plan(&buffers);
/// assert!(matches!(refused, Err(Error::Impossible { needed_bytes: 1100, .. })));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Planner {
    capacity: Option<u64>,
    max_arena_bytes: Option<u64>,
    time_limit: Option<Duration>,
    steps: Option<u64>,
    seed: u64,
}

/// How the improving ended.
struct Ending {
    /// No plan is smaller.
    needed_bytes: u64,
    out_of_budget: bool,
}

impl Planner {
    /// A planner that looks for the smallest single arena.
    pub fn new() -> Self {
        Self::default()
    }

    /// Stops at the first plan whose arenas together fit in `bytes`, and fails if none is found.
    pub fn capacity(mut self, bytes: u64) -> Self {
        self.capacity = Some(bytes);
        self
    }

    /// Splits the plan over as many arenas as it takes to keep each within `bytes`.
    pub fn max_arena_bytes(mut self, bytes: u64) -> Self {
        self.max_arena_bytes = Some(bytes);
        self
    }

    /// Stops improving after this long. The first plan is always finished.
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.time_limit = Some(limit);
        self
    }

    /// Stops improving after this many steps; 0 gives the first plan. A step places one buffer or
    /// makes one move of the search.
    ///
    /// Unless a time limit cuts it short, one version of this crate gives the same plan for the
    /// same buffers, settings and seed.
    pub fn steps(mut self, steps: u64) -> Self {
        self.steps = Some(steps);
        self
    }

    /// Seeds the random choices. The default is 0.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// Places `buffers`, on the calling thread.
    ///
    /// # Errors
    /// If a buffer is malformed or too large, or no plan fits the capacity: see [`Error`].
    pub fn plan(&self, buffers: &[Buffer]) -> Result<Plan, Error> {
        let default_limit = self.steps.is_none().then_some(DEFAULT_TIME_LIMIT);
        let mut budget = Budget::new(self.steps, self.time_limit.or(default_limit));
        self.validate(buffers)?;
        let space = Space::new(buffers, self.max_arena_bytes);
        let mut parts: Vec<_> = part::split(buffers, space)?
            .into_iter()
            .map(Improver::new)
            .collect();
        let ending = self.improve(&mut parts, space, &mut budget);

        let lower_bound_bytes = parts.iter().map(|each| each.part.peak).max().unwrap_or(0);
        let best_bytes = parts
            .iter()
            .map(|each| each.bytes)
            .fold(space.idle_bytes, u64::max);
        if best_bytes == u64::MAX {
            return Err(Error::Overflow);
        }
        if let Some(capacity) = self.capacity.filter(|&capacity| capacity < best_bytes) {
            let needed_bytes = ending.needed_bytes;
            return Err(if needed_bytes > capacity {
                Error::Impossible {
                    capacity,
                    needed_bytes,
                    lower_bound_bytes,
                }
            } else if ending.out_of_budget {
                Error::OutOfTime {
                    capacity,
                    best_bytes,
                    lower_bound_bytes,
                }
            } else {
                Error::NoSplitFound {
                    capacity,
                    best_bytes,
                    lower_bound_bytes,
                }
            });
        }

        let mut placements = vec![Placement::new(0, 0); buffers.len()];
        let mut arena_sizes = vec![space.idle_bytes];
        for (item, &address) in parts
            .iter()
            .flat_map(|each| each.part.items.iter().zip(&each.addresses))
        {
            placements[item.buffer] = space.placement(address);
            cover(&mut arena_sizes, placements[item.buffer], item.size);
        }
        check(buffers, &placements, &arena_sizes).map_err(Error::Invalid)?;
        Ok(Plan {
            buffers: buffers.to_vec(),
            placements,
            arena_sizes,
            lower_bound_bytes,
            optimal: best_bytes <= ending.needed_bytes,
            steps: budget.spent(),
        })
    }

    fn validate(&self, buffers: &[Buffer]) -> Result<(), Error> {
        for (index, each) in buffers.iter().enumerate() {
            let (start, end) = (each.lifetime().start, each.lifetime().end);
            let (size, alignment) = (each.size(), each.alignment());
            if end < start {
                return Err(Error::BackwardLifetime {
                    buffer: each.label(index),
                    start,
                    end,
                });
            }
            if !alignment.is_power_of_two() {
                return Err(Error::BadAlignment {
                    buffer: each.label(index),
                    alignment,
                });
            }
            if let Some(max_arena_bytes) = self.max_arena_bytes.filter(|&max| size > max) {
                return Err(Error::BufferTooLarge {
                    buffer: each.label(index),
                    size,
                    max_arena_bytes,
                });
            }
        }
        Ok(())
    }

    /// Always works on the largest part, since it alone sets the plan's size.
    fn improve(&self, parts: &mut [Improver], space: Space, budget: &mut Budget) -> Ending {
        let mut rng = Rng::with_seed(self.seed);
        let mut needed_bytes = parts
            .iter()
            .map(Improver::needed_bytes)
            .fold(space.idle_bytes, u64::max);
        let mut largest: BinaryHeap<_> = parts.iter().map(|each| each.bytes).zip(0..).collect();
        let mut out_of_budget = false;
        while !out_of_budget && let Some((bytes, index)) = largest.pop() {
            let part: &mut Improver = &mut parts[index];
            let goal = self.capacity.unwrap_or(needed_bytes);
            if bytes <= goal || needed_bytes > goal || part.is_exhausted() {
                break;
            }
            // A split plan's size is not its height, so any lower layout may be the one that fits.
            let firm = self.capacity.is_some() && !space.is_split();
            out_of_budget = part.improve(goal, firm, &mut rng, budget).is_err();
            needed_bytes = needed_bytes.max(part.needed_bytes());
            largest.push((part.bytes, index));
        }
        Ending {
            needed_bytes,
            out_of_budget,
        }
    }
}
