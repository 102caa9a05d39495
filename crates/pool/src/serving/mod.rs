//! What a model server builds on a pool. None of it is on the fast path.

mod admission;
mod blocks;
mod growable;
mod outside;

pub use admission::Admission;
pub use blocks::{BlockPool, SlabBlock};
pub use growable::Growable;
