//! The Vulkan layer.

mod device;
mod entry;
mod growing;
mod heaps;
mod instance;
mod loader;
mod memory;
mod sparse;

pub use growing::make_sparse;
pub use sparse::SparseBuffer;
