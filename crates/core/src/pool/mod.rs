//! The front of every allocator: checks, statistics, stream safety, retry and teardown.

mod builder;
mod capture;
mod deferred;
mod free;
mod guards;
mod names;
mod observer;
mod report;
mod retry;
mod shared;
mod teardown;

pub use builder::PoolBuilder;
pub use capture::{Capture, Reservation};
pub use observer::{Event, Observer};
pub use report::{Cause, Holder, OutOfMemory};
pub(crate) use shared::{Registry, Shared};

use crate::{Array, Budget, Buffer, Charge, Device, Request, Result, Space, Span, Stats};
use std::fmt;
use std::sync::Arc;

/// Hands out [`Buffer`]s of one device and space, by the policy of an [`Allocator`](crate::Allocator).
/// Clones are the same pool, and any thread may use it.
///
/// When the last clone and the last buffer are gone, the pool waits for their streams and gives
/// all its memory back.
#[derive(Clone)]
pub struct Pool {
    pub(crate) shared: Arc<Shared>,
    _handles: Arc<teardown::Handles>,
}

impl Pool {
    /// Starts a pool on a device.
    pub fn builder(device: &Device) -> PoolBuilder {
        PoolBuilder::new(device)
    }

    /// Starts a pool within a budget.
    pub fn builder_in(budget: &Budget) -> PoolBuilder {
        PoolBuilder::within(budget)
    }

    /// Allocates a buffer. Size 0 gives an empty one and touches nothing.
    #[inline(always)]
    pub fn allocate<'a>(&self, request: impl Into<Request<'a>>) -> Result<Buffer> {
        let request = request.into();
        let shared = &*self.shared;
        let stream = match request.stream {
            Some(stream) => stream.order_on(&shared.supply.device),
            None => Some(shared.default_order),
        };
        if shared.is_plain(&request)
            && let Some(stream) = stream
            && let Some(block) = shared.warm.take(request.size, stream)
        {
            return Ok(Buffer::new(&self.shared, block));
        }
        // Both are built anew, so that the warm path keeps request and buffer in registers.
        let Request {
            size,
            alignment,
            space,
            stream,
            name,
            retry,
            long_lived,
            zeroed,
        } = request;
        self.shared
            .allocate(&Request {
                size,
                alignment,
                space,
                stream,
                name,
                retry,
                long_lived,
                zeroed,
            })
            .map(Buffer::rebuilt)
    }

    /// Allocates `count` elements of `T`.
    pub fn allocate_array<T: bytemuck::Pod>(&self, count: u64) -> Result<Array<T>> {
        self.allocate(Array::<T>::request(count)?)
            .and_then(Array::new)
    }

    /// Gives all idle memory back to the driver.
    pub fn trim(&self) -> Result<()> {
        self.trim_to(0)
    }

    /// Gives idle memory back until at most `target` bytes are held, or none is left. It waits for
    /// streams no longer than the device's [retry timeout](Device::set_retry_timeout).
    pub fn trim_to(&self, target: u64) -> Result<()> {
        self.shared.trim(target, self.device().retry_timeout())
    }

    /// Counts bytes taken elsewhere against this pool's limits, and among its held bytes.
    pub fn charge(&self, bytes: u64) -> Result<Charge> {
        self.device().charge_to(&self.shared.supply.ledger, bytes)
    }

    /// The pool's counters.
    pub fn stats(&self) -> Stats {
        self.shared.stats()
    }

    /// The bytes held from the driver: a quicker way to [`Stats::held_bytes`].
    pub fn held_bytes(&self) -> u64 {
        self.shared.supply.held_bytes()
    }

    /// Starts the peaks again from the present figures.
    pub fn reset_peaks(&self) {
        self.shared.supply.ledger.reset_peak();
        let tally = &mut self.shared.warm.state.lock().tally;
        tally.peak_live_bytes = tally.live_bytes;
    }

    /// Every range held, in order of region and offset.
    pub fn spans(&self) -> Vec<Span> {
        self.shared.spans()
    }

    /// The name of the pool's policy.
    pub fn name(&self) -> &str {
        self.shared.allocator.name()
    }

    /// The pool's device.
    pub fn device(&self) -> &Device {
        &self.shared.supply.device
    }

    /// The pool's memory space.
    pub fn space(&self) -> Space {
        self.shared.supply.space
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Pool({}, {}, {})",
            self.name(),
            self.device().info(),
            self.space()
        )
    }
}
