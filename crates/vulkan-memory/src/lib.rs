//! Memory for a Vulkan engine's own buffers and images, under Stowage's limits, groups and reports.
//!
//! It takes the place of VMA or gpu-allocator, with their one rule: free memory only when the device
//! has finished with it. It never touches a queue, so the engine submits as it did before.
//!
//! Handles and flags are raw, so that any version of any binding will do.
//!
//! ```
//! use ash::vk::{self, Handle};
//! use stowage_vulkan_memory::{Allocation, Allocator, Request};
//!
//! /// The allocator must be of this device.
//! unsafe fn upload(allocator: &Allocator, device: &ash::Device, data: &[u8]) -> Result<(vk::Buffer, Allocation), Box<dyn std::error::Error>> {
//!     let info = vk::BufferCreateInfo::default().size(data.len() as u64).usage(vk::BufferUsageFlags::TRANSFER_SRC);
//!     unsafe {
//!         let buffer = device.create_buffer(&info, None)?;
//!         let memory = allocator.bind_buffer(buffer.as_raw(), Request::upload().name("staging"))?;
//!         memory.map()?.as_ptr().copy_from_nonoverlapping(data.as_ptr(), data.len());
//!         Ok((buffer, memory))
//!     }
//! }
//! ```

mod allocation;
mod allocator;
mod driver;
mod executor;
mod request;

pub use allocation::Allocation;
pub use allocator::Allocator;
pub use driver::Handles;
pub use request::{Request, Requirements};
