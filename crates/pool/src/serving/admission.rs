//! Memory set aside for one request.

use crate::front::{Pool, Request};
use rangemap::RangeSet;
use std::collections::BTreeSet;
use std::fmt;
use std::ops::Range;
use std::sync::Arc;
use stowage_core::internal::{DeviceCore, Parent};
use stowage_core::{Block, Buffer, Error, ErrorKind, Lock, Mark, Result, Size, Stream, StreamId};

/// Memory that has been taken from a pool for one request, and that only its allocations draw on.
///
/// They cannot fail for lack of room while their sizes, each rounded up to the device's alignment,
/// add up to no more than was admitted. What they free is used again. The pool counts one buffer,
/// which is freed with the last of the admission and its buffers.
pub struct Admission {
    store: Arc<Store>,
    stream: Stream,
    free: RangeSet<u64>,
    /// The size and offset of each free range, for the best fit.
    by_size: BTreeSet<(u64, u64)>,
}

struct Store {
    whole: Buffer,
    freed: Lock<Freed>,
}

#[derive(Default)]
struct Freed {
    ready: Vec<Range<u64>>,
    /// What other streams than the admission's may be working on, and that work.
    busy: Vec<Range<u64>>,
    marks: Vec<Mark>,
}

impl Parent for Store {
    fn take_back(self: Arc<Self>, block: &Block, streams: Vec<StreamId>) {
        let (start, marks) = (
            block.offset() - self.whole.offset(),
            self.whole.absorb_and_mark(streams),
        );
        let (range, freed) = (start..start + block.size(), &mut *self.freed.lock());
        match marks.is_empty() {
            true => freed.ready.push(range),
            false => freed.busy.push(range),
        }
        freed.marks.extend(marks);
    }
}

impl Pool {
    /// Sets the request's bytes aside, for buffers of its stream. It waits and fails as
    /// [`allocate`](Self::allocate) does.
    pub fn admit<'a>(&self, request: impl Into<Request<'a>>) -> Result<Admission> {
        let request: Request<'_> = request.into();
        let size = request.size.checked_next_multiple_of(self.shared.alignment);
        let stream = request
            .stream
            .cloned()
            .map_or_else(|| self.device().default_stream(), Ok)?;
        let whole = self.allocate(request.size(size.unwrap_or(u64::MAX)))?;
        let ready = Vec::from_iter((!whole.is_empty()).then(|| 0..whole.size()));
        let freed = Lock::new(Freed {
            ready,
            ..Freed::default()
        });
        Ok(Admission {
            store: Arc::new(Store { whole, freed }),
            stream,
            free: RangeSet::new(),
            by_size: BTreeSet::new(),
        })
    }
}

impl Admission {
    /// Allocates for the admission's stream. It takes no memory from the driver and never waits
    /// for any.
    pub fn allocate(&mut self, size: u64) -> Result<Buffer> {
        if size == 0 {
            return Ok(Buffer::empty());
        }
        DeviceCore::of(self.stream.device())
            .connection
            .check_alive()?;
        let ready = std::mem::take(&mut self.store.freed.lock().ready);
        ready.into_iter().for_each(|range| self.add_free(range));
        if self.best_fit(size).is_none() {
            self.collect_busy()?;
        }
        let Some((room, offset)) = self.best_fit(size) else {
            let largest = Size(self.by_size.last().map_or(0, |&(room, _)| room));
            let (size, admitted) = (Size(size), Size(self.size()));
            let message = format!(
                "{size} does not fit in an admission of {admitted}, whose largest free range is {largest}; admit more"
            );
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        };
        let taken = self.rounded(size);
        self.free.remove(offset..offset + taken);
        self.by_size.remove(&(room, offset));
        (self.by_size).extend((room > taken).then_some((room - taken, offset + taken)));
        // SAFETY: the range was free and has been taken, and the store owns the whole.
        Ok(unsafe {
            self.store
                .whole
                .suballocate(offset, size, self.store.clone())
        })
    }

    /// The bytes that were set aside.
    pub fn size(&self) -> u64 {
        self.store.whole.size()
    }

    fn rounded(&self, size: u64) -> u64 {
        size.next_multiple_of(self.stream.device().info().alignment)
    }

    fn best_fit(&self, size: u64) -> Option<(u64, u64)> {
        self.by_size.range((size, 0)..).next().copied()
    }

    fn add_free(&mut self, range: Range<u64>) {
        let mut joined = range.start..self.rounded(range.end);
        let touching = joined.start.saturating_sub(1)..joined.end + 1;
        for neighbour in self.free.overlapping(&touching) {
            (self.by_size).remove(&(neighbour.end - neighbour.start, neighbour.start));
            joined = joined.start.min(neighbour.start)..joined.end.max(neighbour.end);
        }
        self.by_size
            .insert((joined.end - joined.start, joined.start));
        self.free.insert(joined);
    }

    /// Makes the busy ranges free, after ordering the stream behind other streams' work on them.
    fn collect_busy(&mut self) -> Result<()> {
        let Freed { ready, busy, marks } = std::mem::take(&mut *self.store.freed.lock());
        ready.into_iter().for_each(|range| self.add_free(range));
        if let Err(error) = self.stream.order_after_marks(&marks) {
            let freed = &mut *self.store.freed.lock();
            freed.busy.extend(busy);
            freed.marks.extend(marks);
            return Err(error);
        }
        busy.into_iter().for_each(|range| self.add_free(range));
        Ok(())
    }
}

impl fmt::Debug for Admission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Admission({})", Size(self.size()))
    }
}
