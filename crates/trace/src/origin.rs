//! What a file tells of a job besides its allocations.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

/// The kind of file that a trace was read from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// A CSV trace, or one built in memory.
    #[default]
    Trace,
    /// A memory snapshot of PyTorch.
    PyTorchSnapshot,
    /// A Chrome trace of PyTorch's profiler.
    Profile,
    /// A [`Snapshot`](crate::Snapshot) of one of Stowage's pools.
    PoolSnapshot,
    /// What `export_memory_timeline` of PyTorch's profiler writes.
    Timeline,
    /// The CSV log of RMM's logging resource.
    RmmLog,
}

/// What a file tells of one device besides its events. A figure is `None` where the file lacks it,
/// or gives one that cannot be true.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Origin {
    /// The kind of file.
    pub format: Format,
    /// The device, as `cuda:1` or `cpu`.
    pub device: Option<String>,
    /// The other devices of the file, if this one was chosen from several.
    pub other_devices: Vec<String>,
    /// Whether the file has only the buffers of one moment.
    pub lacks_history: bool,
    /// How many buffers were live when recording began. They are the trace's first events.
    pub live_before: usize,
    /// The most bytes that the job's allocator held from the driver.
    pub peak_held_bytes: Option<u64>,
    /// The bytes that the job's allocator held when recording began.
    pub held_before_bytes: Option<u64>,
    /// The device's memory, or the limit of a pool.
    pub capacity_bytes: Option<u64>,
    /// A limit below the device's memory that PyTorch's allocator, or Stowage in its place, kept to.
    pub limit_bytes: Option<u64>,
    /// The pool that served PyTorch, `paged` or `bfc`, if the file shows that Stowage did.
    pub stowage_pool: Option<&'static str>,
    /// The segments of PyTorch's private pools, in order of their first event.
    pub private_segments: Vec<PrivateSegment>,
    /// The pool of each buffer that lies in one of those, by the index of its event.
    pub private_buffers: BTreeMap<usize, PrivatePool>,
    /// Whether the file says that PyTorch ran with expandable segments.
    pub expandable_segments: bool,
    /// The last request that ran out of memory.
    pub failure: Option<Failure>,
    /// The names that allocated inside a module's call, the backward pass or an optimizer. When
    /// one of them repeats, that may be the next layer and not the next step.
    pub sites_in_model: BTreeSet<String>,
    /// The names that build or load a model. They repeat for each layer, and never mark a step.
    pub sites_in_setup: BTreeSet<String>,
    /// Sentences for the reader on what the file hides or gets wrong.
    pub notes: Vec<String>,
}

/// A request that ran out of memory, and the allocator's state at that moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// How many of the trace's events came before it.
    pub event: usize,
    /// Whether the trace has it as an `Alloc`, at that index.
    pub is_event: bool,
    /// The bytes asked for.
    pub bytes: u64,
    /// The line or operator that asked.
    pub name: Option<String>,
    /// How many requests had failed before it.
    pub earlier_failures: u64,
    /// The bytes that the allocator held.
    pub held_bytes: Option<u64>,
    /// The most that the allocator had held until then.
    pub earlier_peak_held_bytes: Option<u64>,
    /// The bytes that the driver had free.
    pub device_free_bytes: Option<u64>,
    /// Bytes that were freed but that a stream still used. The trace has them as live.
    pub pending_bytes: u64,
    /// The private pool that was asked, if one was.
    pub private_pool: Option<PrivatePool>,
    /// The largest idle range outside the private pools that the request's stream could use.
    pub largest_free_range: Option<u64>,
    /// The largest idle range that was kept for another stream.
    pub largest_range_of_other_streams: Option<u64>,
    /// All the idle bytes that were kept for other streams.
    pub idle_bytes_of_other_streams: Option<u64>,
    /// The bytes of segments outside the private pools in which nothing was live.
    pub empty_segment_bytes: Option<u64>,
    pub(crate) stream: u16,
}

/// Memory that PyTorch keeps for a CUDA graph or a `MemPool` alone, by its `segment_pool_id`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PrivatePool(pub u32, pub u32);

impl PrivatePool {
    /// Whether a graph made it for itself. The others are `MemPool`s, or are shared by graphs.
    pub fn is_of_one_graph(self) -> bool {
        self.0 != 0
    }
}

impl fmt::Display for PrivatePool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "({}, {})", self.0, self.1)
    }
}

/// Memory that a private pool took from the driver.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PrivateSegment {
    /// Its pool.
    pub pool: PrivatePool,
    /// Its size.
    pub bytes: u64,
    /// How many of the trace's events came before it was taken.
    pub taken: usize,
    /// How many came before it was given back, if it was.
    pub given_back: Option<usize>,
}

/// What a PyTorch snapshot tells besides its events.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PyTorchRun {
    /// The CUDA device that the trace is of.
    pub device: u32,
    /// The most bytes that the snapshot says PyTorch held from the driver.
    /// [`Origin::peak_held_bytes`] has the same figure only where it can be true.
    pub peak_held_bytes: u64,
    /// How many buffers were live when recording began. They are the trace's first events.
    pub live_before: usize,
}

impl Origin {
    /// The `1` of `cuda:1`.
    pub(crate) fn ordinal(&self) -> Option<u32> {
        self.device.as_ref()?.rsplit_once(':')?.1.parse().ok()
    }

    /// Records what PyTorch held, unless that is less than what was live in it.
    pub(crate) fn set_peak_held(&mut self, held_bytes: u64, peak_live_bytes: u64) {
        if held_bytes >= peak_live_bytes {
            self.peak_held_bytes = Some(held_bytes);
            return;
        }
        self.notes.push(
            "What PyTorch held cannot be told from this file: it says that less was held than was live."
                .into(),
        );
        if let Some(failure) = &mut self.failure {
            failure.forget_held();
        }
    }
}

impl Failure {
    pub(crate) fn forget_held(&mut self) {
        (self.held_bytes, self.earlier_peak_held_bytes) = (None, None);
        (self.empty_segment_bytes, self.idle_bytes_of_other_streams) = (None, None);
        (self.largest_free_range, self.largest_range_of_other_streams) = (None, None);
    }
}
