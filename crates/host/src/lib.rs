//! Stowage's backends that need no driver: [`Host`] memory, and [`Dry`], which only counts.

mod dry;
mod executor;
mod memory;
#[cfg(target_os = "linux")]
mod pages;
mod textures;
mod transfers;

pub use dry::Dry;
pub use executor::Host;
pub use memory::HostMemory;
