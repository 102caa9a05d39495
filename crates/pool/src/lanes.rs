//! Which stream may reuse which free ranges.
//!
//! A freed range goes to its stream's *open* lane, which only that stream takes from. To pass the
//! memory on, the lane is *sealed* with a mark and the stream gets a new one. When the mark has
//! passed, the sealed ranges join the *clean* lane, which serves any stream and the driver.

use crate::ranges::{Lane, Ranges};
use stowage_core::{Mark, StreamId};

pub struct Lanes {
    /// The lane last used, or the clean one under [`StreamId::NONE`].
    recent: (StreamId, Lane),
    pub clean: Lane,
    open: Vec<(StreamId, Lane)>,
    /// At most one for each stream, so a stalled stream costs one fence.
    sealed: Vec<(StreamId, Lane, Mark)>,
    unused: Vec<Lane>,
    first_user: Option<StreamId>,
    shared: bool,
}

impl Lanes {
    pub fn new(ranges: &mut Ranges) -> Self {
        let clean = ranges.add_lane();
        Self {
            recent: (StreamId::NONE, clean),
            clean,
            open: Vec::new(),
            sealed: Vec::new(),
            unused: Vec::new(),
            first_user: None,
            shared: false,
        }
    }

    /// The lane that a stream's frees go to, if it has one.
    #[inline(always)]
    pub fn of(&mut self, stream: StreamId) -> Option<Lane> {
        if self.recent.0 != stream {
            self.recent = match stream {
                StreamId::NONE => (stream, self.clean),
                _ => *self.open.iter().find(|open| open.0 == stream)?,
            };
        }
        Some(self.recent.1)
    }

    pub fn open(&mut self, ranges: &mut Ranges, stream: StreamId) -> Lane {
        self.of(stream).unwrap_or_else(|| {
            self.shared |= *self.first_user.get_or_insert(stream) != stream;
            let lane = self.unused.pop().unwrap_or_else(|| ranges.add_lane());
            self.open.push((stream, lane));
            lane
        })
    }

    /// Whether more than one stream has ever used the pool.
    pub fn is_shared(&self) -> bool {
        self.shared
    }

    /// The lanes that are not clean, with their streams.
    pub fn dirty(&self) -> impl Iterator<Item = (StreamId, Lane)> {
        self.open
            .iter()
            .copied()
            .chain(self.sealed.iter().map(|&(stream, lane, _)| (stream, lane)))
    }

    /// The lanes that a stream may take from, its own first. The clean one fills the rest.
    pub fn usable_by(&self, stream: StreamId) -> [Lane; 3] {
        let mut own = self.dirty().filter(|dirty| dirty.0 == stream);
        [(); 3].map(|()| own.next().map_or(self.clean, |dirty| dirty.1))
    }

    /// Seals what can be, and returns the marks of all sealed lanes.
    pub fn seal(&mut self, ranges: &Ranges, mark: impl Fn(StreamId) -> Mark) -> Vec<Mark> {
        self.recent = (StreamId::NONE, self.clean);
        self.open.retain(|&(stream, lane)| {
            if ranges.is_empty(lane) {
                self.unused.push(lane);
            } else if self.sealed.iter().any(|sealed| sealed.0 == stream) {
                return true;
            } else {
                self.sealed.push((stream, lane, mark(stream)));
            }
            false
        });
        self.sealed.iter().map(|sealed| sealed.2).collect()
    }

    /// Cleans the lane that was sealed with a mark that has passed, unless another thread has.
    pub fn pass(&mut self, ranges: &mut Ranges, mark: Mark) {
        if let Some(at) = self.sealed.iter().position(|sealed| sealed.2 == mark) {
            let (_, lane, _) = self.sealed.swap_remove(at);
            ranges.move_lane(lane, self.clean);
            self.unused.push(lane);
        }
    }
}
