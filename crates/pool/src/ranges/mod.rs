//! Best fit with splitting and coalescing, over integers alone.
//!
//! ```text
//! region 0   [ used ][ hole, lane 1 ][ hole, lane 0 ][ used ]     linked by `before` and `after`
//! region 1   [              spare, lane 1               ]
//! lane 1     holes: bin -> node -> node     spares: bin -> node   linked by `previous` and `next`
//! ```
//!
//! A free node is in one lane, and coalesces only with neighbours of the same lane and region. The
//! ones that are best left whole are *spares*, listed apart from the other holes.

mod bins;
mod index;
mod lane;
mod node;
#[cfg(test)]
mod tests;

pub use index::{MAX_NODES, Ranges, Spares};
pub use node::{Lane, List, Node, NodeId, Readiness};
