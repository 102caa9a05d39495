use crate::interner::Interner;
use crate::{Origin, PyTorchRun};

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
    pub(crate) origin: Origin,
}

impl Trace {
    /// What the file tells besides the events, such as a request that ran out of memory.
    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    /// The trace as it would be if its failed request had been served, and freed at once.
    ///
    /// Without a failure, or where that is an event already, this changes nothing.
    #[must_use]
    pub fn with_failed_request(mut self) -> Self {
        let Some(failure) = self
            .origin
            .failure
            .as_mut()
            .filter(|failure| !failure.is_event)
        else {
            return self;
        };
        let live = self.events[..failure.event]
            .iter()
            .fold(0, |live, event| match *event {
                Event::Alloc { size, .. } => live + size,
                Event::Free { size, .. } => live - size,
                _ => live,
            });
        // The sum of live bytes always fits 64 bits.
        let size = failure.bytes.min(u64::MAX - live);
        let (at, slot, stream) = (failure.event, self.slot_count as u32, failure.stream);
        let added = [
            Event::Alloc { slot, stream, size },
            Event::Free { slot, stream, size },
        ];
        self.events.splice(at..at, added);
        let later = self
            .labels
            .partition_point(|label| (label.event as usize) < at);
        for label in &mut self.labels[later..] {
            label.event += added.len() as u32;
        }
        let label = Label {
            event: at as u32,
            name: self.texts.intern(&match &failure.name {
                Some(name) => format!("{name} (the failed request)"),
                None => "The failed request".into(),
            }),
            id: TEXT_ID | u64::from(self.texts.intern("failed")),
        };
        self.labels.insert(later, label);
        failure.is_event = true;
        let shift = |event: usize| event + if event < at { 0 } else { added.len() };
        let buffers = std::mem::take(&mut self.origin.private_buffers).into_iter();
        self.origin.private_buffers = buffers.map(|(event, pool)| (shift(event), pool)).collect();
        for segment in &mut self.origin.private_segments {
            segment.taken = shift(segment.taken);
            segment.given_back = segment.given_back.map(shift);
        }
        self.slot_count += 1;
        self.event_count += added.len() as u64;
        self.peak_live_bytes = self.peak_live_bytes.max(live + size);
        self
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
