//! Memory that is held from the driver: whole regions, and pieces mapped into reserved addresses.

mod address_space;
mod mappings;
mod region;
mod sleep;
mod supply;

pub use address_space::AddressSpace;
pub use region::{Region, RegionCore};
pub use sleep::{Awake, Contents, SleepableBudget};
pub use supply::Supply;
