//! The traits, devices, limits, streams and buffers of Stowage.
//!
//! Programs depend on the `stowage` crate, which re-exports this one. A request goes from a
//! [`Pool`] to its [`Allocator`] (reuse), to a [`Supply`] (limits), to an [`Executor`] (driver).

mod allocator;
mod buffer;
mod device;
mod error;
mod executor;
mod info;
mod lock;
mod pool;
mod request;
mod size;
mod stats;
mod sync;
mod texture;
#[doc(hidden)]
pub mod warm;

pub use allocator::{Allocator, Block, Idle, Need, Span, SpanState};
pub use buffer::{Array, Buffer, RawBuffer};
pub use device::{
    AddressSpace, Budget, Charge, Device, Mark, Pressure, Region, Stream, StreamId, Supply,
};
pub use error::{Error, ErrorKind, Result};
pub use executor::{Executor, Transfers, VirtualMemory};
pub use info::{DeviceInfo, Paging, Space};
pub use pool::{
    Capture, Cause, Event, Holder, Observer, OutOfMemory, Pool, PoolBuilder, Reservation,
};
pub use request::Request;
pub use size::Size;
pub use stats::{Stats, Usage};
#[doc(hidden)]
pub use texture::IdleImage;
pub use texture::{Image, ImageDesc, ImageLayout, ImageObject, TexelFormat, Textures};
