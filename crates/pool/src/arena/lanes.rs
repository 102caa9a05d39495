//! Which stream may reuse which free ranges.
//!
//! A freed range goes to its stream's *open* lane, which only that stream takes from. To pass the
//! memory on, the lane is *sealed* with a mark and the stream gets a new one. When the mark has
//! passed, the sealed ranges join the *clean* lane, which serves any stream and the driver.
//!
//! A stream that has the pool to itself is given the clean ranges too, so that they coalesce with
//! its frees. Each range remembers where its clean end starts, and sealing splits that off again.

use crate::ranges::{Lane, NodeId, Ranges, Readiness};
use foldhash::HashMap;
use stowage_core::{Mark, StreamId};

/// A stream that has freed nothing through this many misses of others no longer shares the pool.
const MISSES_UNTIL_ABSENT: u32 = 64;

pub struct Lanes {
    /// The first is of [`StreamId::NONE`], and its open lane is the clean one.
    streams: Vec<StreamLanes>,
    positions: HashMap<StreamId, usize>,
    /// The stream last looked up, and its position.
    recent: (StreamId, usize),
    unused: Vec<Lane>,
    /// Whether a stream may find ranges outside its open lane.
    pub is_divided: bool,
}

pub struct StreamLanes {
    pub id: StreamId,
    pub open: Lane,
    /// The bytes freed into the open lane, less those that were taken from it again.
    pub pending: u64,
    /// There is at most one, so a stalled stream costs one fence.
    pub sealed: Option<Sealed>,
    /// Whether clean ranges were put in the open lane.
    has_clean_ends: bool,
    misses_since_seen: u32,
}

#[derive(Clone, Copy)]
pub struct Sealed {
    pub lane: Lane,
    pub pending: u64,
    mark: Mark,
}

impl StreamLanes {
    fn new(id: StreamId, open: Lane) -> Self {
        Self {
            id,
            open,
            pending: 0,
            sealed: None,
            has_clean_ends: false,
            misses_since_seen: 0,
        }
    }

    fn is_empty(&self, ranges: &Ranges) -> bool {
        self.sealed.is_none() && is_empty(ranges, self.open)
    }

    /// Counts freed bytes as in use again.
    pub fn reuse(&mut self, bytes: u64) {
        let from_sealed = bytes.saturating_sub(self.pending);
        self.pending = self.pending.saturating_sub(bytes);
        if let Some(sealed) = &mut self.sealed {
            sealed.pending = sealed.pending.saturating_sub(from_sealed);
        }
    }
}

fn is_empty(ranges: &Ranges, lane: Lane) -> bool {
    ranges.is_empty(lane.holes()) && ranges.is_empty(lane.spares())
}

impl Lanes {
    pub fn new(ranges: &mut Ranges) -> Self {
        Self {
            streams: vec![StreamLanes::new(StreamId::NONE, ranges.add_lane())],
            positions: [(StreamId::NONE, 0)].into_iter().collect(),
            recent: (StreamId::NONE, 0),
            unused: Vec::new(),
            is_divided: false,
        }
    }

    #[inline(always)]
    pub fn clean(&self) -> Lane {
        self.streams[0].open
    }

    #[inline(always)]
    pub fn of(&mut self, stream: StreamId) -> Option<&mut StreamLanes> {
        if self.recent.0 != stream {
            self.recent = (stream, self.position(stream)?);
        }
        self.streams.get_mut(self.recent.1)
    }

    #[inline(never)]
    fn position(&self, stream: StreamId) -> Option<usize> {
        self.positions.get(&stream).copied()
    }

    #[inline(always)]
    pub fn open(&mut self, ranges: &mut Ranges, stream: StreamId) -> &mut StreamLanes {
        if self.recent.0 != stream {
            self.look_up_or_add(ranges, stream);
        }
        &mut self.streams[self.recent.1]
    }

    #[inline(never)]
    fn look_up_or_add(&mut self, ranges: &mut Ranges, stream: StreamId) {
        let position = *self.positions.entry(stream).or_insert_with(|| {
            let lane = self.unused.pop().unwrap_or_else(|| ranges.add_lane());
            self.streams.push(StreamLanes::new(stream, lane));
            self.is_divided = true;
            self.streams.len() - 1
        });
        self.recent = (stream, position);
    }

    pub fn streams(&self) -> &[StreamLanes] {
        &self.streams[1..]
    }

    pub fn has_several_streams(&self) -> bool {
        self.streams().len() > 1
    }

    /// The lanes that a stream may take from. The clean one stands in for those that it lacks.
    pub fn usable_by(&self, stream: StreamId) -> [Lane; 3] {
        let (own, clean) = (
            self.position(stream).map(|at| &self.streams[at]),
            self.clean(),
        );
        let sealed = own.and_then(|own| own.sealed).map(|sealed| sealed.lane);
        [
            own.map_or(clean, |own| own.open),
            sealed.unwrap_or(clean),
            clean,
        ]
    }

    /// Whether any stream but this has free ranges.
    pub fn others_have_ranges(&self, ranges: &Ranges, stream: StreamId) -> bool {
        (self.streams().iter()).any(|other| other.id != stream && !other.is_empty(ranges))
    }

    /// It is not zero while a lane is sealed, since teardown waits for that.
    pub fn pending_bytes(&self) -> u64 {
        let sealed = |own: &StreamLanes| own.sealed.map_or(0, |sealed| sealed.pending);
        let bytes: u64 = self
            .streams()
            .iter()
            .map(|own| own.pending + sealed(own))
            .sum();
        bytes.max(self.streams().iter().any(|own| own.sealed.is_some()).into())
    }

    /// Notes a miss of `stream`, and gives it every clean range if it has the pool to itself.
    pub fn note_miss(&mut self, ranges: &mut Ranges, stream: StreamId) {
        self.open(ranges, stream);
        for own in &mut self.streams[1..] {
            let is_seen = own.id == stream || !own.is_empty(ranges);
            own.misses_since_seen = if is_seen {
                0
            } else {
                own.misses_since_seen + 1
            };
        }
        self.forget(ranges, |own| own.misses_since_seen > MISSES_UNTIL_ABSENT);
        self.gather_if_alone(ranges, stream);
    }

    pub fn gather_if_alone(&mut self, ranges: &mut Ranges, stream: StreamId) {
        if self.is_divided && self.streams().iter().map(|own| own.id).eq([stream]) {
            self.gather(ranges, stream);
        }
    }

    /// Moves all that a stream may take from into its open lane.
    pub fn gather(&mut self, ranges: &mut Ranges, stream: StreamId) {
        let (clean, own) = (self.clean(), self.open(ranges, stream));
        if own.open == clean {
            return;
        }
        let (open, sealed) = (own.open, own.sealed.take());
        own.pending += sealed.map_or(0, |sealed| sealed.pending);
        own.has_clean_ends = true;
        move_lane(ranges, clean, open, true);
        if let Some(sealed) = sealed {
            move_lane(ranges, sealed.lane, open, false);
            self.unused.push(sealed.lane);
        }
        self.is_divided = self.streams().len() != 1;
    }

    /// As [`gather`](Self::gather), with the clean ranges that other streams have gathered.
    pub fn gather_from_all(&mut self, ranges: &mut Ranges, stream: StreamId) {
        let clean = self.clean();
        for other in self.streams[1..].iter_mut().filter(|own| own.id != stream) {
            if std::mem::take(&mut other.has_clean_ends) {
                split_off_clean_ends(ranges, other.open, clean);
                self.is_divided = true;
            }
        }
        self.gather(ranges, stream);
    }

    /// Forgets the streams that have no ranges and are `gone`.
    pub fn forget(&mut self, ranges: &Ranges, gone: impl Fn(&StreamLanes) -> bool) {
        for at in (1..self.streams.len()).rev() {
            if gone(&self.streams[at]) && self.streams[at].is_empty(ranges) {
                let own = self.streams.swap_remove(at);
                self.unused.push(own.open);
                self.positions.remove(&own.id);
                self.positions
                    .extend(self.streams.get(at).map(|moved| (moved.id, at)));
                self.recent = (StreamId::NONE, 0);
            }
        }
    }

    /// Seals the open lanes of the `chosen` streams, and returns the marks of their sealed ones.
    pub fn seal(
        &mut self,
        ranges: &mut Ranges,
        chosen: impl Fn(StreamId) -> bool,
        mark: impl Fn(StreamId) -> Mark,
    ) -> Vec<(StreamId, Mark)> {
        let (clean, mut marks) = (self.clean(), Vec::new());
        for own in self.streams[1..].iter_mut().filter(|own| chosen(own.id)) {
            if !is_empty(ranges, own.open) {
                self.is_divided = true;
                if std::mem::take(&mut own.has_clean_ends) {
                    split_off_clean_ends(ranges, own.open, clean);
                }
            }
            if is_empty(ranges, own.open) {
                own.pending = 0;
            } else if own.sealed.is_none() {
                let next = self.unused.pop().unwrap_or_else(|| ranges.add_lane());
                own.sealed = Some(Sealed {
                    lane: std::mem::replace(&mut own.open, next),
                    pending: std::mem::take(&mut own.pending),
                    mark: mark(own.id),
                });
            }
            marks.extend(own.sealed.map(|sealed| (own.id, sealed.mark)));
        }
        marks
    }

    /// Cleans the lane that was sealed with a mark that has passed, unless another thread has.
    pub fn pass(&mut self, ranges: &mut Ranges, stream: StreamId, mark: Mark) {
        let sealed = self
            .of(stream)
            .and_then(|own| own.sealed.take_if(|sealed| sealed.mark == mark));
        if let Some(sealed) = sealed {
            move_lane(ranges, sealed.lane, self.clean(), true);
            self.unused.push(sealed.lane);
        }
    }
}

fn move_lane(ranges: &mut Ranges, from: Lane, to: Lane, is_clean: bool) {
    let first = |ranges: &Ranges| ranges.in_lane(from).next();
    while let Some(node) = first(ranges) {
        let mut readiness = ranges.get(node).readiness;
        readiness.clean_from *= u64::from(!is_clean);
        ranges.take(node);
        ranges.free(to, node, readiness);
    }
}

fn split_off_clean_ends(ranges: &mut Ranges, lane: Lane, clean: Lane) {
    let has_clean_end =
        |&node: &NodeId| ranges.get(node).readiness.clean_from < ranges.get(node).end();
    let nodes: Vec<_> = ranges.in_lane(lane).filter(has_clean_end).collect();
    for node in nodes {
        let free = *ranges.get(node);
        let start = free.readiness.clean_from.max(free.offset);
        let end = ranges.carve(node, start, free.end() - start);
        let readiness = Readiness {
            clean_from: 0,
            ..free.readiness
        };
        ranges.free(clean, end, readiness);
    }
}
