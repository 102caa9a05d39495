//! Tensors in buffers or textures, from any Stowage pool, and views that share their memory.
//!
//! ```
//! # mod stowage { pub use {stowage_core::*, stowage_tensor as tensor, stowage_host::*, stowage_pool::*}; }
//! use stowage::Device;
//! use stowage::tensor::{DType, Scope, TensorAllocator, TensorDesc};
//!
//! let device = Device::new(stowage::Host::new(0))?;
//! let tensors = TensorAllocator::new(&stowage::Policy::BFC.pool(&device)?);
//! let stream = device.default_stream()?;
//!
//! let desc = TensorDesc::new(&[2, 8, 4], DType::F32, "global.texture".parse()?)?;
//! let mut texture = tensors.allocate(&desc)?;
//! texture.write(&stream, &[1.5f32; 64])?;
//!
//! let flat = texture.view(&TensorDesc::new(&[64], DType::F32, Scope::Global)?)?;
//! let mut values = [0f32; 64];
//! flat.read(&stream, &mut values)?;
//! assert_eq!(values, [1.5; 64]);
//! # Ok::<(), stowage_core::Error>(())
//! ```

mod allocator;
#[cfg(feature = "plan")]
mod bound_plan;
mod desc;
mod dlpack;
mod dtype;
mod idle_images;
mod image;
mod scope;
mod slices;
mod storage;
mod tensor;
mod view;

pub use crate::image::Image;
pub use allocator::TensorAllocator;
#[cfg(feature = "plan")]
pub use bound_plan::BoundPlan;
pub use desc::TensorDesc;
pub use dlpack::DlPack;
pub use dtype::DType;
pub use scope::Scope;
pub use storage::BufferRef;
pub use stowage_core::{ImageDesc, ImageLayout, TexelFormat};
pub use tensor::Tensor;
pub use view::View;

use stowage_core::{Error, ErrorKind};

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

fn unsupported(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Unsupported, message)
}

fn too_large(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::TooLarge, message)
}
