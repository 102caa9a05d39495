//! Weights that do not all fit on their device. Programs depend on the `stowage` crate, which
//! re-exports this one.
//!
//! A *unit* is what an engine uses at once. With virtual memory it has addresses of its own, its
//! *home*, and is cut into *chunks*; without, it is one chunk. The k-th chunks of all units are a
//! *stripe*. A *frame* is device memory for one chunk: either that chunk's own, or a *slot* that
//! several chunks of one stripe pass through.
//!
//! Each module uses only those before it: `plan` and `order` (integers only), `source`, `upload`,
//! `graph`, `frames`, `residency`, `model`, `weights`, `builder`.

mod builder;
mod frames;
mod graph;
mod model;
mod order;
mod plan;
mod residency;
mod source;
mod upload;
mod weights;

pub use builder::WeightsBuilder;
pub use source::{Source, WeightFile};
pub use weights::{Unit, Weights, WeightsStats};
