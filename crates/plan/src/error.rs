//! Why there is no plan.

use crate::Violation;

/// Why [`Planner::plan`](crate::Planner::plan) gave no plan.
///
/// A `buffer` field holds the buffer's name in quotes, or `#index` if it has none.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A lifetime ends before it starts.
    #[error("buffer {buffer} ends at {end}, before it starts at {start}")]
    #[non_exhaustive]
    BackwardLifetime {
        /// The buffer at fault.
        buffer: String,
        /// Its start.
        start: u64,
        /// Its end.
        end: u64,
    },
    /// An alignment is not a power of two.
    #[error("buffer {buffer} has an alignment of {alignment}, which is not a power of two")]
    #[non_exhaustive]
    BadAlignment {
        /// The buffer at fault.
        buffer: String,
        /// Its alignment.
        alignment: u64,
    },
    /// One buffer is larger than an arena may be.
    #[error("buffer {buffer} needs {size} bytes, but an arena holds at most {max_arena_bytes}")]
    #[non_exhaustive]
    BufferTooLarge {
        /// The buffer at fault.
        buffer: String,
        /// Its size.
        size: u64,
        /// The limit it passes.
        max_arena_bytes: u64,
    },
    /// The plan's size cannot be counted in 64 bits.
    #[error("the buffers need more bytes than 64-bit offsets can address")]
    Overflow,
    /// It is proven that no plan fits the capacity.
    #[error(
        "fitting in {capacity} bytes is impossible: every plan needs at least {needed_bytes} \
         ({lower_bound_bytes} are live at the peak)"
    )]
    #[non_exhaustive]
    Impossible {
        /// The capacity asked for.
        capacity: u64,
        /// No plan is smaller than this.
        needed_bytes: u64,
        /// Peak live bytes.
        lower_bound_bytes: u64,
    },
    /// The time or steps ran out before a plan fitted the capacity. One may exist.
    #[error(
        "time ran out before a plan fitted in {capacity} bytes: the best takes {best_bytes} and \
         the lower bound is {lower_bound_bytes}; allow more time or more capacity"
    )]
    #[non_exhaustive]
    OutOfTime {
        /// The capacity asked for.
        capacity: u64,
        /// The size of the smallest plan found.
        best_bytes: u64,
        /// Peak live bytes.
        lower_bound_bytes: u64,
    },
    /// A plan that may be split did not fit the capacity, and more time would not help. The search
    /// fills arenas in turn, so this does not prove that no plan exists.
    #[error(
        "no split into arenas was found that fits in {capacity} bytes: the best takes \
         {best_bytes}; allow larger arenas or more capacity"
    )]
    #[non_exhaustive]
    NoSplitFound {
        /// The capacity asked for.
        capacity: u64,
        /// The size of the smallest plan found.
        best_bytes: u64,
        /// Peak live bytes.
        lower_bound_bytes: u64,
    },
    /// The checker refused the planner's answer, which is a bug in the planner.
    #[error("the planner made an invalid plan, which is a bug in Stowage: {0}")]
    Invalid(Violation),
}
