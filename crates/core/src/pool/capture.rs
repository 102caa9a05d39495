//! Memory for a captured graph or a recorded command buffer, which replays fixed addresses.

use super::{Pool, PoolBuilder, Shared};
use crate::{Allocator, Buffer, Error, Mark, Request, Result, Stream, Supply};
use std::time::Duration;

/// The span in which a stream's work is being captured. Its buffers come from a pool of their own
/// and reuse each other's memory in stream order, but nothing outside gets that memory.
///
/// While one is open, no fence is recorded on its stream and nothing on the device goes back to
/// the driver. Open it before the driver's capture begins, and finish it after that ends.
#[derive(Debug)]
pub struct Capture {
    // Before the reservation, whose release waits for the stream.
    open: Open,
    reservation: Reservation,
}

/// Keeps a finished [`Capture`]'s memory for as long as its graph may run. Dropping it gives the
/// memory back, once the capture's buffers are freed and the work queued by then has finished.
#[derive(Debug)]
#[must_use = "the graph's memory is released when this is dropped"]
pub struct Reservation {
    kept: Vec<Buffer>,
    pool: Pool,
}

#[derive(Debug)]
struct Open(Stream);

/// How long a graph may run on a pool's memory.
#[derive(Clone, Default)]
pub(super) enum Reserved {
    #[default]
    No,
    UntilReleased,
    Until(Vec<Mark>),
}

impl PoolBuilder {
    /// Opens a capture of `stream`, on a pool made as by [`build`](Self::build).
    pub fn capture<A: Allocator>(
        self,
        stream: &Stream,
        make: impl FnOnce(Supply) -> Result<A>,
    ) -> Result<Capture> {
        let pool = self.debug(false).build(make)?;
        stream.checked_order_on(pool.device())?;
        *pool.shared.reserved.lock() = Reserved::UntilReleased;
        pool.shared.supply.gate.close();
        pool.device().0.gate.close();
        stream.timeline().begin_capture();
        Ok(Capture {
            open: Open(stream.clone()),
            reservation: Reservation {
                kept: Vec::new(),
                pool,
            },
        })
    }
}

impl Capture {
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
        self.reservation.pool.allocate(request.stream(&self.open.0))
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
        self.pool.held_bytes()
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.0.timeline().end_capture();
        self.0.device().0.gate.open();
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // The graph may have been launched on any stream.
        for buffer in &self.kept {
            buffer.use_on_all();
        }
        *self.pool.shared.reserved.lock() =
            Reserved::Until(self.pool.device().0.timelines.mark_all());
    }
}

impl Shared {
    /// Whether a graph may still run on this pool's memory, after waiting up to `patience`.
    pub(super) fn is_reserved(&self, patience: Duration) -> bool {
        let marks = match self.reserved.lock().clone() {
            Reserved::No => return false,
            Reserved::UntilReleased => return true,
            Reserved::Until(marks) => marks,
        };
        if !self.supply.device.0.all_pass(&marks, patience) {
            return true;
        }
        let was = std::mem::take(&mut *self.reserved.lock());
        if !matches!(was, Reserved::No) {
            self.supply.gate.open();
        }
        false
    }
}
