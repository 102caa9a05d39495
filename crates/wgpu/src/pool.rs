//! A pool, as a wgpu program holds it.

use crate::counted::Counted;
use crate::executor::Wgpu;
use crate::import::import;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};
use stowage_core::{Device, Evictor, Result};
use stowage_pool::{Pool, Request};
use wgpu::{BufferDescriptor, PollError, PollStatus, wgt::PollType};

/// How often a request that waits for submissions looks whether one has freed anything.
const LOOK: Duration = Duration::from_millis(1);

/// Hands out `wgpu::Buffer`s from a [`Pool`] of a [`Wgpu`] device. Clones are the same pool, and any
/// thread may use it.
///
/// Drop a buffer at any time, as with wgpu's own. Its memory returns to the pool when no clone, bind
/// group, command buffer or unfinished submission has it.
#[derive(Clone)]
pub struct WgpuPool {
    pool: Pool,
    counted: Arc<Counted>,
    _evictor: Arc<Evictor>,
}

impl WgpuPool {
    /// Draws on `pool`, which has any policy, space, budget and recording.
    pub fn new(pool: &Pool) -> Result<Self> {
        Wgpu::of(pool.device())?;
        let counted = Arc::<Counted>::default();
        let (device, watched) = (pool.device().clone(), counted.clone());
        // First of all, since what it finds has been dropped already.
        let evictor = (pool.device()).add_evictor(i32::MIN, move |pressure| {
            await_a_free(&device, &watched, pressure.timeout)
        });
        Ok(Self {
            pool: pool.clone(),
            counted,
            _evictor: Arc::new(evictor),
        })
    }

    /// As `wgpu::Device::create_buffer`. The label names the buffer in reports and recordings.
    ///
    /// Pooled memory is zeroed by a submission to the device's queue, which keeps it until that has run.
    ///
    /// If it does not fit, it waits for submissions that have dropped buffers, up to any
    /// [timeout](Device::set_retry_timeout) that was set. That polls the wgpu device, which runs its callbacks.
    pub fn allocate(&self, desc: &BufferDescriptor<'_>) -> Result<wgpu::Buffer> {
        self.allocate_with(desc, Request::new(0))
    }

    /// As [`allocate`](Self::allocate), with a request's options, such as `long_lived` and `retry`.
    /// Its size and `zeroed` are ignored.
    pub fn allocate_with(
        &self,
        desc: &BufferDescriptor<'_>,
        request: Request<'_>,
    ) -> Result<wgpu::Buffer> {
        self.create(desc, request.zeroed(true))
    }

    /// As [`allocate_with`](Self::allocate_with), but the buffer may hold an earlier one's bytes, and
    /// nothing is submitted. It suits a buffer that is written in full before it is read.
    pub fn allocate_unzeroed(
        &self,
        desc: &BufferDescriptor<'_>,
        request: Request<'_>,
    ) -> Result<wgpu::Buffer> {
        self.create(desc, request.zeroed(false))
    }

    fn create(&self, desc: &BufferDescriptor<'_>, request: Request<'_>) -> Result<wgpu::Buffer> {
        let executor = Wgpu::of(self.pool.device())?;
        executor.check_size(desc.size.max(1))?;
        let request = desc.label.map_or(request, |label| request.name(label));
        match executor.heap_of(self.pool.space()) {
            Some(heap) if desc.size != 0 => import((executor, heap), &self.pool, desc, request),
            _ => {
                self.counted.collect();
                // wgpu zeroes the buffers that it allocates.
                let bytes = self.pool.allocate(request.size(desc.size).zeroed(false))?;
                self.counted.create(&executor.gpu, desc, bytes)
            }
        }
    }

    /// The pool, for its statistics and to trim it. It first hears of the buffers that wgpu has freed.
    pub fn pool(&self) -> &Pool {
        self.counted.collect();
        &self.pool
    }
}

/// Polls wgpu until it lets go of a buffer, and says whether it did.
fn await_a_free(device: &Device, counted: &Counted, timeout: Option<Duration>) -> bool {
    let Ok(executor) = Wgpu::of(device) else {
        return false;
    };
    let (start, live) = (Instant::now(), device.metrics().live_bytes);
    loop {
        // With no timeout set, the last look waits for all that has been submitted by then.
        let is_last = start.elapsed() >= timeout.unwrap_or(device.retry_timeout());
        let polled = executor.core.poll(PollType::Wait {
            submission_index: None,
            timeout: (!is_last || timeout.is_some()).then_some(LOOK),
        });
        if counted.collect() || device.metrics().live_bytes < live {
            return true;
        }
        let has_work = match polled {
            Ok(status) => status != PollStatus::QueueEmpty,
            Err(error) => matches!(error.to_poll_error(), Some(PollError::Timeout)),
        };
        if !has_work || is_last {
            return false;
        }
    }
}

impl fmt::Debug for WgpuPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "WgpuPool({:?})", self.pool)
    }
}
