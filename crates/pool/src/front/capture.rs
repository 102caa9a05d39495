//! Memory for a captured graph or a recorded command buffer, which replays fixed addresses.

use super::builder::PoolBuilder;
use super::handle::Pool;
use super::request::Request;
use super::shared::Source;
use std::sync::Arc;
use stowage_core::{Buffer, CaptureGuard, Error, Result, Stream, Supply};

/// Allocates for a stream whose work is being captured into a graph.
///
/// A graph uses the same addresses each time it is launched. So these buffers come from a pool of
/// their own: they reuse each other's memory in stream order, and no other buffer gets that memory.
///
/// While one is open, no fence is recorded on its stream and nothing on the device goes back to
/// the driver. Open it before the driver's capture begins, and finish it after that ends.
#[derive(Debug)]
pub struct Capture {
    // Before the reservation, whose release waits for the stream.
    _guard: CaptureGuard,
    stream: Stream,
    reservation: Reservation,
}

/// Keeps a finished [`Capture`]'s memory for as long as its graph may run. Dropping it gives the
/// memory back, once the capture's buffers are freed and the work queued by then has finished.
#[derive(Debug)]
#[must_use = "the graph's memory is released when this is dropped"]
pub struct Reservation {
    kept: Vec<Buffer>,
    pool: Arc<Held>,
}

/// A pool that releases nothing while any of its graphs may run.
#[derive(Debug)]
struct Held(Pool);

impl Capture {
    pub(crate) fn on_new_pool(
        mut builder: PoolBuilder,
        stream: &Stream,
        make: impl FnOnce(Supply) -> Result<Source>,
    ) -> Result<Self> {
        stream.checked_order_on(&builder.device)?;
        stream.make_room_for_capture();
        builder.is_for_graphs = true;
        let pool = builder.debug(false).build_from(make)?;
        pool.shared.graph_hold.begin(pool.shared.account());
        Self::open(stream, Arc::new(Held(pool)))
    }

    fn open(stream: &Stream, pool: Arc<Held>) -> Result<Self> {
        Ok(Self {
            _guard: stream.guard_capture()?,
            stream: stream.clone(),
            reservation: Reservation {
                kept: Vec::new(),
                pool,
            },
        })
    }

    /// Allocates for the captured stream.
    pub fn allocate<'a>(&self, request: impl Into<Request<'a>>) -> Result<Buffer> {
        let request: Request<'_> = request.into();
        if request
            .stream
            .is_some_and(|stream| stream.id() != self.stream.id())
        {
            return Err(Error::invalid(
                "a capture allocates only for its own stream; declare the others with `use_on`",
            ));
        }
        self.reservation
            .pool
            .0
            .allocate(request.stream(&self.stream))
    }

    /// Keeps a buffer from outside the capture, which the graph uses, as long as the reservation.
    pub fn keep(&mut self, buffer: Buffer) {
        self.reservation.kept.push(buffer);
    }

    /// Ends the capture.
    pub fn finish(self) -> Reservation {
        self.reservation
    }
}

impl Reservation {
    /// The bytes reserved, besides the kept buffers.
    pub fn held_bytes(&self) -> u64 {
        self.pool.0.held_bytes()
    }

    /// Opens another capture on the same pool, which reuses the scratch memory of the earlier ones.
    /// The pool stays until the last of its reservations is dropped.
    ///
    /// Graphs that share a pool must never run at the same time. Whatever must survive another's
    /// run is allocated as [`long_lived`](Request::long_lived), which every built-in pool keeps apart
    /// from scratch memory, and is not dropped while its graph may run.
    pub fn reopen(&self, stream: &Stream) -> Result<Capture> {
        stream.checked_order_on(self.pool.0.device())?;
        stream.make_room_for_capture();
        Capture::open(stream, self.pool.clone())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // The graph may have been launched on any stream.
        for buffer in &self.kept {
            buffer.use_on_all();
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.0.shared.graph_hold.let_go(self.0.shared.account());
    }
}
