//! Stowage's CUDA backend. It loads the driver at run time, and builds without a toolkit.
//!
//! ```
//! # mod stowage { pub use {stowage_core::*, stowage_cuda as cuda, stowage_pool::*}; }
//! use stowage::{Device, ErrorKind, Policy};
//! use stowage::cuda::{Cuda, CudaBufferExt};
//!
//! match Cuda::new(0) {
//!     Ok(cuda) => {
//!         let buffer = Policy::BFC.pool(&Device::new(cuda)?)?.allocate(1 << 20)?;
//!         assert!(buffer.cuda_pointer()? != 0);
//!     }
//!     Err(error) => assert_eq!(error.kind(), ErrorKind::Unavailable),
//! }
//! # Ok::<(), stowage_core::Error>(())
//! ```

mod access;
mod context;
pub mod cudarc_0_19;
mod driver;
mod error;
mod executor;
mod interop;
#[cfg(target_os = "linux")]
mod ipc;
mod leftovers;
mod limits;
mod memory;
mod observer;
mod pages;
mod stall;
mod stream;
mod structures;
mod textures;
mod transfers;

pub use executor::Cuda;
pub use interop::{CudaBufferExt, CudaStreamExt};
#[cfg(target_os = "linux")]
pub use ipc::ImportedBuffer;
pub use memory::CudaMemory;
pub use observer::MemoryChange;
pub use stall::Stall;
pub use stream::{CudaFence, CudaStream};
