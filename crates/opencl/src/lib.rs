//! Stowage's OpenCL backend. The driver is loaded at run time, so building needs no SDK.
//!
//! ```
//! # mod stowage { pub use {stowage_core::*, stowage_opencl as opencl, stowage_pool::*}; }
//! use stowage::Device;
//! use stowage::opencl::{OpenCl, OpenClBufferExt};
//!
//! let Ok(executor) = OpenCl::new(0) else { return Ok(()) };
//! let device = Device::new(executor)?;
//! let pool = stowage::Policy::BFC.pool(&device)?;
//! let mut buffer = pool.allocate(1024)?;
//! buffer.fill(&device.default_stream()?, 7)?;
//! assert!(!buffer.sub_buffer()?.raw().is_null());
//! # Ok::<(), stowage_core::Error>(())
//! ```

mod error;
mod executor;
mod handle;
mod interop;
mod memory;
mod platform;
mod stall;
mod stream;
mod textures;
mod transfers;

pub use executor::OpenCl;
pub use interop::{OpenClBufferExt, OpenClStreamExt, SubBuffer};
pub use memory::OpenClMemory;
pub use stall::Stall;
pub use stream::{OpenClFence, OpenClStream};
