//! The traits, devices, limits, streams and buffers of Stowage.
//!
//! Programs depend on the `stowage` crate, which re-exports this one. A request goes from a
//! [`Pool`] to its [`Allocator`] (reuse), to a [`Supply`] (limits), to an [`Executor`] (driver).
//!
//! The modules are floors, each using only those before it: `sync`, `driver`, `device`, `pool`.

mod device;
mod driver;
mod pool;
mod sync;

pub use device::{
    AddressSpace, Awake, Budget, Charge, Contents, Device, Evictor, Mark, Metrics, Pressure,
    Region, SleepableBudget, Stream, StreamEvent, StreamId, Supply, Usage,
};
pub use driver::{
    Cause, DeviceInfo, Error, ErrorKind, Executor, Holder, ImageDesc, ImageLayout, ImageObject,
    OutOfMemory, Paging, Piece, Result, Size, Space, TexelFormat, Textures, Transfers,
    VirtualMemory,
};
pub use pool::{
    Admission, Allocator, Array, Block, BlockPool, BlockRef, Buffer, Cache, Capture, CaptureGuard,
    Event, Growable, Idle, IdleImage, Image, Need, Observer, Pool, PoolBuilder, RawBuffer, Request,
    Reservation, SharedBuffer, Span, SpanState, Stats,
};
pub use sync::{Lock, LockGuard};

/// What Stowage's other crates need to survive a fork. Any release may change it.
#[doc(hidden)]
pub mod fork {
    pub use crate::device::{ForkCheck, Mutex};
    pub use crate::sync::Process;
}
