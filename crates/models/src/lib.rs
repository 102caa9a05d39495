//! Models of other allocators' pooling policies, from their published rules.
//!
//! They count bytes, and are not the programs themselves. This crate serves the `stowage` program
//! and the benchmarks, and any release may change it.
//!
//! ```
//! let mut trace = stowage_trace::TraceBuilder::new();
//! trace.alloc(0, 3 << 20)?;
//! let held = stowage_models::Model::PyTorch.replay(&trace.finish()).peak_held_bytes;
//! assert_eq!(held, 20 << 20);
//! # Ok::<(), stowage_trace::Error>(())
//! ```

mod expandable;
mod policy;
mod pytorch;
mod ranges;
mod tvm;
mod xla;

use policy::replay;
use stowage_trace::Trace;

pub use expandable::{EXPANDABLE_PAGE_BYTES, expandable_peak_held};
pub use policy::Footprint;
pub use pytorch::pytorch_segment_size;

/// A modelled policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Model {
    /// PyTorch's caching allocator with its default settings.
    PyTorch,
    /// The same with `expandable_segments:True`.
    PyTorchExpandable,
    /// XLA's BFC allocator, growing on demand.
    XlaBfc,
    /// TVM's workspace pool.
    TvmWorkspace,
    /// TVM's pooled allocator.
    TvmPooled,
}

impl Model {
    /// Every model.
    pub const ALL: [Self; 5] = [
        Self::PyTorch,
        Self::PyTorchExpandable,
        Self::XlaBfc,
        Self::TvmWorkspace,
        Self::TvmPooled,
    ];

    /// A heading for tables, which says that this is a model.
    pub fn label(self) -> &'static str {
        match self {
            Self::PyTorch => "PyTorch (model)",
            Self::PyTorchExpandable => "PyTorch expandable (model)",
            Self::XlaBfc => "XLA BFC (model)",
            Self::TvmWorkspace => "TVM workspace (model)",
            Self::TvmPooled => "TVM pooled (model)",
        }
    }

    /// What the policy would take from the driver over `trace`, on one stream and with no limit.
    pub fn replay(self, trace: &Trace) -> Footprint {
        match self {
            Self::PyTorch => replay::<pytorch::Caching>(trace),
            Self::PyTorchExpandable => replay::<expandable::Expandable>(trace),
            Self::XlaBfc => replay::<xla::Bfc>(trace),
            Self::TvmWorkspace => replay::<tvm::Workspace>(trace),
            Self::TvmPooled => replay::<tvm::Pooled>(trace),
        }
    }
}
