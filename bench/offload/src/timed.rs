//! A dry device with a modelled link and modelled kernels.
//!
//! Each stream has the time at which its work ends. All copies share one link. The host has a clock
//! too, which runs while it waits and during the driver's calls, and no work starts before it is queued.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use stowage::executor::{Executor, Transfers, VirtualMemory};
use stowage::{DeviceInfo, Dry, Result, Space, Stream};

/// In bytes a second: PCIe 4.0 with 16 lanes.
pub const LINK: f64 = 25e9;

#[derive(Clone)]
pub struct Timed {
    pub dry: Dry,
    clocks: Arc<Mutex<Clocks>>,
}

/// In seconds.
#[derive(Default)]
struct Clocks {
    host: f64,
    /// The part of the driver's time that has been added to the host's.
    driver: f64,
    link: f64,
    streams: Vec<f64>,
    host_waits: u64,
}

impl Timed {
    pub fn new() -> Self {
        Self {
            dry: Dry::new(0),
            clocks: Arc::default(),
        }
    }

    fn clocks(&self) -> MutexGuard<'_, Clocks> {
        let mut clocks = self.clocks.lock().unwrap_or_else(PoisonError::into_inner);
        let driver = self.dry.modelled_driver_time().as_secs_f64();
        clocks.host += driver - std::mem::replace(&mut clocks.driver, driver);
        clocks
    }

    pub fn now(&self) -> f64 {
        self.clocks().host
    }

    pub fn host_waits(&self) -> u64 {
        self.clocks().host_waits
    }

    /// Queues a kernel.
    pub fn compute(&self, stream: &Stream, seconds: f64) {
        if let Some(stream) = stream.native::<Self>() {
            let clocks = &mut *self.clocks();
            clocks.streams[*stream] = clocks.streams[*stream].max(clocks.host) + seconds;
        }
    }

    fn transfer(&self, stream: usize, bytes: u64) -> Result<()> {
        let clocks = &mut *self.clocks();
        let start = clocks.streams[stream].max(clocks.host).max(clocks.link);
        clocks.link = start + bytes as f64 / LINK;
        clocks.streams[stream] = clocks.link;
        Ok(())
    }
}

// SAFETY: nothing can reach the memory.
unsafe impl Executor for Timed {
    type Memory = ();
    type Stream = usize;
    /// When it passes.
    type Fence = f64;

    fn info(&self) -> DeviceInfo {
        self.dry.info()
    }

    fn allocate(&self, size: u64, space: Space) -> Result<()> {
        self.dry.allocate(size, space)
    }

    unsafe fn free(&self, memory: ()) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.dry.free(memory) }
    }

    fn round_size(&self, size: u64, space: Space) -> u64 {
        self.dry.round_size(size, space)
    }

    fn create_stream(&self) -> Result<usize> {
        let streams = &mut self.clocks().streams;
        streams.push(0.0);
        Ok(streams.len() - 1)
    }

    fn record_fence(&self, &stream: &usize) -> Result<f64> {
        Ok(self.clocks().streams[stream])
    }

    fn wait_fence(&self, &time: &f64, timeout: Duration) -> Result<bool> {
        let clocks = &mut *self.clocks();
        if time > clocks.host && !timeout.is_zero() {
            (clocks.host, clocks.host_waits) = (time, clocks.host_waits + 1);
        }
        Ok(time <= clocks.host)
    }

    fn order_after(&self, &stream: &usize, &time: &f64) -> Result<()> {
        let end = &mut self.clocks().streams[stream];
        *end = end.max(time);
        Ok(())
    }

    fn transfers(&self) -> Option<&dyn Transfers<Self>> {
        Some(self)
    }

    fn virtual_memory(&self) -> Option<&dyn VirtualMemory<Self>> {
        Some(&self.dry)
    }
}

// SAFETY: no byte is touched.
unsafe impl Transfers<Self> for Timed {
    unsafe fn fill(&self, _: &usize, _: (&(), u64), _: u64, _: u8) -> Result<()> {
        Ok(())
    }

    unsafe fn upload(&self, &stream: &usize, _: (&(), u64), data: &[u8]) -> Result<()> {
        self.transfer(stream, data.len() as u64)
    }

    unsafe fn download(&self, &stream: &usize, _: (&(), u64), data: &mut [u8]) -> Result<()> {
        self.transfer(stream, data.len() as u64)
    }

    unsafe fn copy(&self, &stream: &usize, _: (&(), u64), _: (&(), u64), len: u64) -> Result<()> {
        self.transfer(stream, len)
    }
}
