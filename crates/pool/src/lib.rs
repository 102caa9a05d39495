//! Stowage's pooling policies. They know a device only through its [`stowage_core::Supply`].

mod bfc;
mod by_lifetime;
mod lanes;
mod paged;
mod pipeline;
mod policy;
mod ranges;
mod recent;
mod stock;
mod store;
mod warm;
mod whole;

pub use policy::Policy;
