//! Owned device memory.

mod handle;
mod owner;
mod parts;
mod shared;
mod slices;
mod streams;
mod transfer;

pub use handle::{Buffer, RawBuffer};
pub use owner::{Notes, Owner, Parent};
pub use shared::SharedBuffer;
