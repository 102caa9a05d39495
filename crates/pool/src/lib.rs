//! Stowage's pools: the policies that reuse memory, the front that callers hold, and the types for
//! serving. Programs depend on the `stowage` crate, which re-exports this one.
//!
//! Each module uses only those before it: `ranges`, `arena`, the policies (`bfc`, `paged`, `direct`,
//! `free_list`), `arenas`, `growable_memory`, `front`, `serving`, `policy`.

mod arena;
mod arenas;
mod bfc;
mod direct;
mod free_list;
mod front;
mod growable_memory;
mod paged;
mod policy;
mod ranges;
mod serving;

pub use front::{
    Array, Cache, Capture, Event, Observer, Pool, PoolBuilder, Request, Reservation, Stats,
};
pub use policy::Policy;
pub use serving::{Admission, BlockPool, Growable, SlabBlock};
