//! Memory for a captured graph or a recorded command buffer, which replays fixed addresses.

use super::allocator::Allocator;
use super::buffer::Buffer;
use super::builder::PoolBuilder;
use super::handle::Pool;
use super::request::Request;
use crate::device::{Device, Stream, Supply};
use crate::driver::{Error, Result};
use std::sync::Arc;
use std::time::Duration;

/// How long opening a capture waits for other streams, whose idle memory it then releases too.
const WAIT_FOR_OTHER_STREAMS: Duration = Duration::from_millis(10);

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
    open: CaptureGuard,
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

/// Keeps Stowage from spoiling a capture whose memory comes from elsewhere. While it lives, no
/// fence is recorded on its stream and nothing on the device goes back to the driver.
#[derive(Debug)]
#[must_use = "the capture is guarded until this is dropped"]
pub struct CaptureGuard(Stream);

impl Stream {
    /// Call it before the driver's capture begins, and drop the result after that ends. It neither
    /// trims nor waits for the device.
    pub fn guard_capture(&self) -> Result<CaptureGuard> {
        let (device, guard) = (&self.device().0, CaptureGuard(self.clone()));
        device.gate.close();
        device.timelines.begin_capture(self.timeline())?;
        Ok(guard)
    }
}

impl PoolBuilder {
    /// Opens a capture of `stream`, on a pool made as by [`build`](Self::build). It first
    /// trims the device's pools, since their idle memory could not reach the capture later.
    pub fn capture<A: Allocator>(
        mut self,
        stream: &Stream,
        make: impl FnOnce(Supply) -> Result<A>,
    ) -> Result<Capture> {
        make_room(&self.device, stream)?;
        self.is_for_graphs = true;
        let pool = self.debug(false).build(make)?;
        pool.shared.graph_hold.begin(pool.shared.account());
        Capture::open(stream, Arc::new(Held(pool)))
    }
}

fn make_room(device: &Device, stream: &Stream) -> Result<()> {
    stream.checked_order_on(device)?;
    let (patience, timelines) = (device.retry_timeout(), &device.0.timelines);
    let briefly = patience.min(WAIT_FOR_OTHER_STREAMS);
    if device.info().free_may_wait && !timelines.all_pass(&timelines.mark_all(), briefly) {
        return Ok(());
    }
    if device.has_pending_frees() {
        // The stream cannot be asked once it is captured.
        timelines.all_pass(&[timelines.mark(stream.id())], patience);
    }
    (device.0.connection).log_failure(device.trim_within(briefly));
    Ok(())
}

impl Capture {
    fn open(stream: &Stream, pool: Arc<Held>) -> Result<Self> {
        Ok(Self {
            open: stream.guard_capture()?,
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
            .is_some_and(|stream| stream.id() != self.open.0.id())
        {
            return Err(Error::invalid(
                "a capture allocates only for its own stream; declare the others with `use_on`",
            ));
        }
        self.reservation
            .pool
            .0
            .allocate(request.stream(&self.open.0))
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
        make_room(self.pool.0.device(), stream)?;
        Capture::open(stream, self.pool.clone())
    }
}

impl Drop for CaptureGuard {
    fn drop(&mut self) {
        self.0.device().0.timelines.end_capture(self.0.timeline());
        self.0.device().0.gate.open();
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
