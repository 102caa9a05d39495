//! A device memory allocator for inference engines, with one API for CUDA, Vulkan, OpenCL and the host.
//!
//! ```
//! use stowage::{Backend, Platform, Request};
//!
//! let platform = Platform::builder().backend(Backend::best()).settings("limit=1GiB").build()?;
//! let stream = platform.stream(0)?;
//! let mut buffer = platform.allocate(0, Request::new(4096).stream(&stream))?;
//! buffer.write(&stream, 0, b"hello")?;
//! assert_eq!(platform.pool(0)?.stats().live_bytes, 4096);
//! # stowage::Result::<()>::Ok(())
//! ```
//!
//! A [`Platform`] has the [`Device`]s of one backend, and a [`Pool`] for each. A pool hands out
//! [`Buffer`]s, and its [`Policy`] decides how it reuses memory.
//! What it takes to add a backend is in [`executor`], and to add a policy in [`allocator`].
//!
//! An engine with a context of its own wraps it with its backend's `adopt`, and gives the result to
//! [`PlatformBuilder::executor`]. [`Policy::pool`] makes a pool with no platform, and so no settings.
//!
//! | Feature | Adds the module of that name, with |
//! |---|---|
//! | `cuda`, `opencl`, `vulkan` | A backend, and its handles for kernels |
//! | `trace` (default) | Recording, traces and snapshots |
//! | `tensor` | Tensors, textures and views |
//! | `plan` | Offsets for a known graph; `tensor` binds them to memory |
//! | `testing` | The conformance suite, a mock device and a counting allocator |
//!
//! # What does not compile
//!
//! A freed buffer cannot be used,
//!
//! ```compile_fail,E0382
//! fn after_free(mut buffer: stowage::Buffer, stream: &stowage::Stream) {
//!     drop(buffer);
//!     let _ = buffer.fill(stream, 0);
//! }
//! ```
//!
//! a slice cannot outlive its buffer,
//!
//! ```compile_fail,E0505
//! fn dangling(mut buffer: stowage::Buffer) {
//!     let bytes = buffer.as_mut_slice().unwrap();
//!     drop(buffer);
//!     bytes[0] = 1;
//! }
//! ```
//!
//! and no work can be queued while one is held.
//!
//! ```compile_fail,E0499
//! fn racing(mut buffer: stowage::Buffer, stream: &stowage::Stream) {
//!     let bytes = buffer.as_mut_slice().unwrap();
//!     let _ = buffer.fill(stream, 0);
//!     bytes[0] = 1;
//! }
//! ```

mod address_table;
mod backend;
mod builder;
mod platform;
mod settings;

pub use address_table::AddressTable;
#[doc(no_inline)]
pub use allocator::Supply;
pub use backend::Backend;
pub use builder::PlatformBuilder;
pub use platform::Platform;
pub use stowage_core::{
    Awake, Budget, Buffer, CaptureGuard, Cause, Charge, Contents, Device, DeviceInfo, Error,
    ErrorKind, Evictor, Holder, Metrics, Neighbour, OutOfMemory, Pressure, RawBuffer, Result,
    SharedBuffer, Size, SleepableBudget, Space, Span, SpanState, Stream, StreamEvent, StreamId,
    Usage,
};
#[cfg(feature = "cuda")]
#[doc(inline)]
pub use stowage_cuda as cuda;
pub use stowage_host::{Dry, Host, Lagging};
pub use stowage_offload::{Source, Unit, WeightFile, Weights, WeightsBuilder, WeightsStats};
#[cfg(feature = "opencl")]
#[doc(inline)]
pub use stowage_opencl as opencl;
#[cfg(feature = "plan")]
#[doc(inline)]
pub use stowage_plan as plan;
pub use stowage_pool::{
    Admission, Array, BlockPool, Capture, Growable, Policy, Pool, PoolBuilder, Request,
    Reservation, SlabBlock, Stats,
};
#[cfg(feature = "tensor")]
#[doc(inline)]
pub use stowage_tensor as tensor;
#[cfg(feature = "trace")]
#[doc(inline)]
pub use stowage_trace as trace;
#[cfg(feature = "vulkan")]
#[doc(inline)]
pub use stowage_vulkan as vulkan;

/// For those who write a pooling policy, wrap one, or observe a pool.
pub mod allocator {
    pub use stowage_core::{
        AddressSpace, Allocator, Block, Idle, Lock, LockGuard, Mark, Need, Region, Supply,
    };
    pub use stowage_pool::{Cache, Event, Observer};
}

/// For those who write a backend.
pub mod executor {
    pub use stowage_core::{
        Executor, ImageDesc, ImageLayout, ImageObject, Paging, Piece, TexelFormat, Textures,
        Transfers, VirtualMemory,
    };
    pub use stowage_host::HostMemory;
}

/// The conformance suite for backends, a strict mock device, and a counting allocator.
#[cfg(feature = "testing")]
pub mod testing {
    pub use stowage_conformance::{Outcome, Report, Suite, Verdict};
    pub use stowage_mock::{
        Counting, Counts, DeviceCount, Mock, MockFence, MockMemory, MockStream, Queue,
    };
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

/// The error for an ordinal that a platform does not have.
fn unknown_ordinal(
    platform: &str,
    ordinal: impl std::fmt::Display,
    valid: impl IntoIterator<Item = u32>,
) -> Error {
    invalid(format!(
        "{platform} has no device {ordinal}; the valid ordinals are {}",
        list(valid)
    ))
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(", ")
}
