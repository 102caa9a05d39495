//! The mock's streams: work that waits until it is let run, and the races between pieces of it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

/// For each stream, how much of its work is known to come first.
pub type Clock = BTreeMap<u64, u64>;

pub enum Work {
    Fill {
        to: Range<u64>,
        value: u8,
    },
    Upload {
        to: Range<u64>,
        data: Vec<u8>,
    },
    /// The host reads when this has run.
    Download {
        from: Range<u64>,
    },
    Copy {
        to: Range<u64>,
        from: Range<u64>,
    },
    Fence,
    Wait {
        stream: u64,
        position: u64,
    },
}

impl Work {
    /// The addresses touched, and whether each range is written.
    pub fn accesses(&self) -> impl Iterator<Item = (&Range<u64>, bool)> {
        let (written, read) = match self {
            Self::Fill { to, .. } | Self::Upload { to, .. } => (Some(to), None),
            Self::Download { from } => (None, Some(from)),
            Self::Copy { to, from } => (Some(to), Some(from)),
            Self::Fence | Self::Wait { .. } => (None, None),
        };
        written
            .map(|range| (range, true))
            .into_iter()
            .chain(read.map(|range| (range, false)))
    }
}

#[derive(Default)]
pub struct Stream {
    pub work: VecDeque<Work>,
    pub finished: u64,
    /// How much more may run, or `None` if the stream is not stalled.
    pub permits: Option<u64>,
    pub after: Clock,
    pub capturing: bool,
    pub unsubmitted: bool,
    pub destroyed: bool,
}

#[derive(Default)]
pub struct Queues {
    pub streams: BTreeMap<u64, Stream>,
}

impl Queues {
    pub fn has_reached(&self, stream: u64, position: u64) -> bool {
        self.streams
            .get(&stream)
            .is_none_or(|stream| stream.finished >= position)
    }

    /// A stream with unfinished work on `range` that is not known to come before `clock`.
    pub fn racer(
        &self,
        range: &Range<u64>,
        writes: bool,
        clock: impl Fn(u64) -> u64,
    ) -> Option<u64> {
        let clashes = |work: &Work| {
            work.accesses().any(|(other, written)| {
                (writes || written) && other.start < range.end && range.start < other.end
            })
        };
        let races = |id: u64, stream: &Stream| {
            stream
                .work
                .iter()
                .skip(clock(id).saturating_sub(stream.finished) as usize)
                .any(clashes)
        };
        self.streams
            .iter()
            .find(|(id, stream)| races(**id, stream))
            .map(|(id, _)| *id)
    }

    /// Takes the next work that may run.
    pub fn next(&mut self) -> Option<Work> {
        let ready = |stream: &Stream| match stream.work.front() {
            _ if stream.permits == Some(0) => false,
            Some(&Work::Wait { stream, position }) => self.has_reached(stream, position),
            front => front.is_some(),
        };
        let Some(id) = self
            .streams
            .iter()
            .find(|(_, stream)| ready(stream))
            .map(|(id, _)| *id)
        else {
            self.streams
                .retain(|_, stream| !(stream.destroyed && stream.work.is_empty()));
            return None;
        };
        let stream = self.streams.get_mut(&id)?;
        stream.finished += 1;
        stream.permits = stream.permits.map(|permits| permits - 1);
        stream.work.pop_front()
    }
}
