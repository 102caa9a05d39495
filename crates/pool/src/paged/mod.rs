//! Best fit in reserved addresses, backed piece by piece.
//!
//! The heap places buffers as if every address had memory behind it. Where the place that it picks
//! has none, idle *pieces* are moved there from other free ranges, or new ones are made. So the pool
//! holds little more than the pieces that its live buffers touch.
//!
//! An arena's pieces all have one size, so any of them fits any place, and another process can map a
//! buffer's pieces side by side without being told each one's size.
//!
//! A move is planned and its places are claimed under the lock, the driver is called outside it,
//! and the result is entered under the lock again.

mod addresses;
mod claim;
mod idle;
mod marks;
mod plan;
mod policy;
mod rules;
mod table;

pub use policy::Paged;
pub use rules::{Slack, classes};
