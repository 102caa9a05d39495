//! The traits, devices, limits, streams, pages and buffers of Stowage.
//!
//! Programs depend on the `stowage` crate, which re-exports this one. A request goes from a pool to
//! its [`Allocator`] (reuse), to a [`Supply`] (limits), to an [`Executor`] (driver).
//!
//! Each module uses only those before it: `sync`, `driver`, `device`, `pages`, `allocator`, `buffer`.
#![allow(missing_debug_implementations, reason = "of the types in `internal`")]

mod allocator;
mod buffer;
mod device;
mod driver;
mod pages;
mod sync;

pub use allocator::{Allocator, Block, Idle, Need, Span, SpanState};
pub use buffer::{Buffer, RawBuffer, SharedBuffer};
pub use device::{
    Budget, CaptureGuard, Charge, Device, Evictor, Mark, Metrics, Pressure, Stream, StreamEvent,
    StreamId, Usage,
};
pub use driver::{
    Cause, DeviceInfo, Error, ErrorKind, Executor, Holder, ImageDesc, ImageLayout, ImageObject,
    Neighbour, OutOfMemory, Paging, Piece, Result, Size, Space, TexelFormat, Textures, Transfers,
    VirtualMemory,
};
pub use pages::{AddressSpace, Awake, Contents, Region, SleepableBudget, Supply};
pub use sync::{Lock, LockGuard};

/// What Stowage's other crates are built on. It checks nothing, and any release may change it.
#[doc(hidden)]
pub mod internal {
    pub use crate::buffer::{Notes, Owner, Parent};
    pub use crate::device::{
        Account, Activity, Appeal, Ask, Breakdown, Client, Coverage, DeviceCore, ForkCheck, Group,
        Ledger, Mutex, Offloaded, Requester, Shortage, StreamQueue, obtain, obtain_by, sum_by_name,
    };
    pub use crate::driver::{MAX_SIZE, Native, Refusal, Texels, Transfer};
    pub use crate::pages::RegionCore;
    pub use crate::sync::{Process, background, wait_until};
}
