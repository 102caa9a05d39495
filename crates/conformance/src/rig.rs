//! What a case works with.

use crate::check::{Check, NO_DATA, need, same_bytes};
use crate::stall::{NO_STALL, Stall};
use crate::watched::{Counts, Watched};
use std::sync::Arc;
use std::time::Duration;
use stowage_core::{Buffer, Device, Executor, Result, Space, Stream};
use stowage_pool::{Policy, Pool};

pub(crate) const MIB: u64 = 1 << 20;

pub(crate) type StallHook<E> =
    Arc<dyn Fn(&E, &<E as Executor>::Stream) -> Result<Box<dyn Send>> + Send + Sync>;

/// The executor under test.
pub(crate) struct Backend<E: Executor> {
    pub executor: Arc<E>,
    stall: Option<StallHook<E>>,
}

impl<E: Executor> Backend<E> {
    pub fn new(executor: E, stall: Option<StallHook<E>>) -> Self {
        let executor = Arc::new(executor);
        Self { executor, stall }
    }

    /// A new device, with its own limits and streams, on the shared executor.
    pub fn device(&self) -> Result<(Device, Arc<Counts>)> {
        let watched = Watched::new(self.executor.clone());
        let counts = watched.counts.clone();
        Ok((Device::new(watched)?, counts))
    }

    pub fn stall(&self, stream: &E::Stream, longest: Duration) -> Check<Stall> {
        let asynchronous = !self.executor.info().synchronous;
        need(asynchronous.then_some(()), "the device has no pending work")?;
        let hook = need(self.stall.as_ref(), NO_STALL)?;
        Ok(Stall::new(hook(&self.executor, stream)?, longest))
    }
}

impl<E: Executor> Clone for Backend<E> {
    fn clone(&self) -> Self {
        let (executor, stall) = (self.executor.clone(), self.stall.clone());
        Self { executor, stall }
    }
}

/// A fresh device and the policy to try on it.
pub(crate) struct Rig<'a> {
    pub device: Device,
    pub policy: Policy,
    pub driver: Arc<Counts>,
    /// The size of the large buffers that cases count limits in. The driver takes exactly this.
    pub unit: u64,
    second_device: &'a (dyn Fn() -> Result<Device> + Sync),
    stall: &'a (dyn Fn(&Stream, Duration) -> Check<Stall> + Sync),
}

impl Rig<'_> {
    /// Runs a case, and checks that it left nothing at the driver.
    pub fn run<E: Executor>(
        backend: &Backend<E>,
        policy: Policy,
        case: fn(&Rig) -> Check,
    ) -> Check {
        let (device, driver) = backend.device()?;
        // Passing cases never wait this out, and a busy machine must not fail them.
        device.set_retry_timeout(Duration::from_secs(10));
        case(&Rig {
            device,
            policy,
            driver: driver.clone(),
            unit: backend.executor.round_size(8 * MIB, Space::Device),
            second_device: &|| Ok(backend.device()?.0),
            stall: &|stream, longest| {
                let native = need(stream.native::<E>(), "the stream is retired")?;
                backend.stall(&native, longest)
            },
        })?;
        let (bytes, objects) = (driver.bytes(), driver.objects());
        ensure!(
            (bytes, objects) == (0, 0),
            "{bytes} bytes in {objects} allocations were left at the driver"
        );
        Ok(())
    }

    pub fn pool(&self) -> Result<Pool> {
        self.policy.pool(&self.device)
    }

    /// A pool and a stream, for a case that looks at contents.
    pub fn with_data(&self) -> Check<(Pool, Stream)> {
        need(self.device.has_transfers().then_some(()), NO_DATA)?;
        Ok((self.pool()?, self.device.create_stream()?))
    }

    /// Another device to core, on the same executor.
    pub fn second_device(&self) -> Result<Device> {
        (self.second_device)()
    }

    pub fn limit_to_units(&self, units: u64) -> Result<()> {
        (self.device).set_limit(Space::Device, Some(units * self.unit))
    }

    pub fn stall(&self, stream: &Stream, longest: Duration) -> Check<Stall> {
        (self.stall)(stream, longest)
    }

    /// Checks the device's counter against what the executor was really asked for.
    pub fn counters_agree(&self) -> Check {
        let held = self.device.usage(Space::Device).held_bytes;
        let taken = self.driver.bytes();
        ensure!(held == taken, "{held} bytes are counted and {taken} held");
        Ok(())
    }
}

pub(crate) fn holds(buffer: &Buffer, stream: &Stream, expected: &[u8], what: &str) -> Check {
    // Unlike any expected byte, so that a read that does nothing shows.
    let mut found: Vec<u8> = expected.iter().map(|byte| !byte).collect();
    buffer.read(stream, 0, &mut found)?;
    same_bytes(&found, expected, what)
}

pub(crate) fn holds_only(buffer: &Buffer, stream: &Stream, value: u8, what: &str) -> Check {
    holds(buffer, stream, &vec![value; buffer.size() as usize], what)
}
