//! Best fit with coalescing, in regions sized to the workload.
//!
//! A region cannot go back while any block lies in it, so a small block in a large region is what
//! costs memory. An empty region, a *spare*, therefore serves only requests of about its size, and
//! is otherwise traded for a new one.

mod policy;
mod rules;

pub use policy::Bfc;
pub use rules::largest_small;
