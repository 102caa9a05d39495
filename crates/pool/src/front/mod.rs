//! The pool as callers hold it. It checks and counts requests, whatever its policy.

mod allocate;
mod array;
mod builder;
mod cache;
mod capture;
mod deferred;
mod free;
mod graph_hold;
mod guards;
mod handle;
mod idle_timer;
mod observer;
mod peaks;
mod request;
mod shared;
mod stats;
mod teardown;

pub use allocate::allocate_slow;
pub use array::Array;
pub use builder::PoolBuilder;
pub use cache::Cache;
pub use capture::{Capture, Reservation};
pub use handle::Pool;
pub use observer::{Event, Observer};
pub use request::Request;
pub use shared::Source;
pub use stats::Stats;
