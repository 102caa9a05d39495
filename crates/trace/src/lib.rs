//! Allocation traces and lifetime tables: reading, writing and building them.
//!
//! `docs/formats.md` defines the files.
//!
//! ```
//! # mod stowage { pub use stowage_trace as trace; }
//! use stowage::trace::{Event, Trace};
//!
//! let trace = Trace::from_reader("op,id,bytes\nalloc,7,4096\nfree,7,\n".as_bytes())?;
//! let mut buffers = vec![None; trace.slot_count()];
//! for &event in trace.events() {
//!     match event {
//!         Event::Alloc { slot, size, .. } => buffers[slot as usize] = Some(vec![0u8; size as usize]),
//!         Event::Free { slot, .. } => buffers[slot as usize] = None,
//!         _ => {}
//!     }
//! }
//! assert_eq!(trace.peak_live_bytes(), 4096);
//! # Ok::<(), stowage_trace::Error>(())
//! ```
#![deny(unsafe_code)]

mod builder;
mod call_site;
mod cell;
mod error;
mod formats;
mod input;
mod interner;
mod kind;
pub mod lifetimes;
#[cfg(feature = "logs")]
pub mod logs;
mod origin;
mod profile;
mod pytorch;
mod recorder;
pub mod report;
mod rmm;
mod rows;
mod snapshot;
mod table;
mod timeline;
mod trace;
mod writer;

pub use builder::TraceBuilder;
pub use error::Error;
pub use origin::{Failure, Format, Origin, PrivatePool, PrivateSegment, PyTorchRun};
pub use recorder::Recorder;
pub use snapshot::{Snapshot, SnapshotBlock, SnapshotRegion};
pub use trace::{Event, Trace};
pub use writer::TraceWriter;

/// The version of the trace format that this crate writes, and the newest it reads.
pub const FORMAT_VERSION: u64 = 1;
