use std::io::Read;
use std::path::Path;

use crate::interner::Interner;
use crate::table::Table;
use crate::{Error, PyTorchRun, input, pytorch, rows};

/// One row of a trace, in 16 bytes.
///
/// A `slot` is below [`Trace::slot_count`], and stands for one buffer from its `Alloc` to its
/// `Free`; then it is used again. A `stream` is below [`Trace::stream_count`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Event {
    /// A buffer is allocated.
    Alloc {
        /// An empty slot, which the buffer takes.
        slot: u32,
        /// The stream it is allocated on.
        stream: u16,
        /// The bytes asked for; may be 0.
        size: u64,
    },
    /// A buffer is freed.
    Free {
        /// The buffer's slot.
        slot: u32,
        /// The stream it is freed on: the one it was allocated on, unless the row names another.
        stream: u16,
        /// The size it was allocated with.
        size: u64,
    },
    /// A live buffer is also used on `stream`.
    Use {
        /// The buffer's slot.
        slot: u32,
        /// The stream that uses it.
        stream: u16,
    },
    /// A model step ends.
    Step,
}

const _: () = assert!(size_of::<Event>() == 16);

/// Set in an id that is an index into `Trace::texts` rather than a number from the file.
pub(crate) const TEXT_ID: u64 = 1 << 63;
pub(crate) const NO_NAME: u32 = u32::MAX;

/// What a replay loop does not need to know of an allocation.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Label {
    pub(crate) event: u32,
    pub(crate) name: u32,
    pub(crate) id: u64,
}

/// A checked sequence of allocations: every free and use is of a live buffer.
#[derive(Clone, Debug, Default)]
pub struct Trace {
    pub(crate) events: Vec<Event>,
    /// One for each `Alloc`, in order.
    pub(crate) labels: Vec<Label>,
    /// (event, line) wherever an event is not on the line after the one before it.
    pub(crate) line_jumps: Vec<(u32, u64)>,
    pub(crate) texts: Interner,
    pub(crate) streams: Interner,
    pub(crate) slot_count: usize,
    pub(crate) event_count: u64,
    pub(crate) peak_live_bytes: u64,
    pub(crate) pytorch: Option<PyTorchRun>,
}

impl Trace {
    /// Reads a CSV trace or a PyTorch memory snapshot, plain or gzipped. The content tells which.
    ///
    /// A snapshot of several devices is an error that lists them; see [`Trace::read_device`].
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        input::with_file(path.as_ref(), Self::from_reader)
    }

    /// Reads what [`Trace::read`] does from any source, which needs no buffering.
    pub fn from_reader(reader: impl Read) -> Result<Self, Error> {
        Self::read_any(reader, None)
    }

    /// Like [`Trace::read`], but takes `device` from a PyTorch snapshot. A CSV trace is of one
    /// device, and is read whole.
    pub fn read_device(path: impl AsRef<Path>, device: u32) -> Result<Self, Error> {
        input::with_file(path.as_ref(), |file| Self::read_any(file, Some(device)))
    }

    fn read_any(reader: impl Read, device: Option<u32>) -> Result<Self, Error> {
        let mut input = input::open(reader)?;
        if pytorch::is_pickle(&mut input)? {
            return pytorch::read(input, device);
        }
        rows::read(Table::open(input, &[&rows::LAYOUT])?)
    }

    /// What PyTorch did, if the trace was read from one of its snapshots.
    pub fn pytorch(&self) -> Option<&PyTorchRun> {
        self.pytorch.as_ref()
    }

    /// Every event in order, steps and uses too. Other methods take indices into this.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// The number of allocations and frees: the `events` figure of reports.
    pub fn event_count(&self) -> u64 {
        self.event_count
    }

    /// The most buffers live at once, which is the number of slots.
    pub fn slot_count(&self) -> usize {
        self.slot_count
    }

    /// The number of streams, at least 1. They are numbered in order of first appearance.
    pub fn stream_count(&self) -> usize {
        self.streams.len().max(1)
    }

    /// The largest sum of the sizes of buffers live at once.
    pub fn peak_live_bytes(&self) -> u64 {
        self.peak_live_bytes
    }

    /// The line that event `index` starts on, if the trace was read from CSV.
    pub fn line(&self, index: usize) -> Option<u64> {
        self.events.get(index)?;
        let after = self
            .line_jumps
            .partition_point(|&(event, _)| event as usize <= index);
        let (event, line) = self.line_jumps[after.checked_sub(1)?];
        Some(line + (index as u64 - u64::from(event)))
    }

    /// The name of the buffer, if event `index` allocates one that has a name.
    pub fn name(&self, index: usize) -> Option<&str> {
        let name = self.label(index)?.name;
        (name != NO_NAME).then(|| self.texts.get(name))
    }

    /// The id that the file gave the buffer, if event `index` allocates one.
    pub fn id(&self, index: usize) -> Option<String> {
        Some(self.id_text(self.label(index)?.id))
    }

    pub(crate) fn id_text(&self, id: u64) -> String {
        if id & TEXT_ID == 0 {
            id.to_string()
        } else {
            self.texts.get(id as u32).to_owned()
        }
    }

    fn label(&self, index: usize) -> Option<&Label> {
        let found = self
            .labels
            .binary_search_by_key(&index, |label| label.event as usize);
        Some(&self.labels[found.ok()?])
    }
}
