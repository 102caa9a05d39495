//! Streams, as callers hold them.

use super::handle::Device;
use super::mark::StreamId;
use super::timeline::{Timeline, retired};
use crate::driver::{Error, Executor, Native, Result};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// An in-order queue of a device. Dropping its last clone [retires](Self::retire) it.
#[derive(Clone)]
pub struct Stream(Arc<Handle>);

struct Handle {
    /// The device's address, or zero once retired: one comparison checks both.
    valid_on: AtomicUsize,
    order: StreamId,
    timeline: Arc<Timeline>,
    device: Device,
}

impl Device {
    /// Makes a stream.
    pub fn create_stream(&self) -> Result<Stream> {
        self.0.connection.check_alive()?;
        Ok(self.add_stream(StreamId::unique()?, self.create_native()?))
    }

    /// The stream of requests that name none. It is made on first use and lasts as long as the device.
    pub fn default_stream(&self) -> Result<Stream> {
        match self.0.timelines.get(self.0.default_stream) {
            Some(timeline) => Ok(self.handle(timeline)),
            None => Ok(self.add_stream(self.0.default_stream, self.create_native()?)),
        }
    }

    /// Takes on a stream of the caller's. Backends wrap this in a call that takes a raw handle.
    ///
    /// # Safety
    /// The stream belongs to this device, runs its work in order, and stays valid until it has
    /// been [retired](Stream::retire) without error.
    pub unsafe fn adopt_stream<E: Executor>(&self, stream: E::Stream) -> Result<Stream> {
        Ok(self.add_stream(StreamId::unique()?, self.own_native::<E>(stream)?))
    }

    /// From now on, freed memory changes stream or goes back to the driver only when all work that
    /// the device had at the free has finished. That suits programs which use memory on streams that
    /// they never declare. Backends wrap this in a safe call.
    ///
    /// # Safety
    /// A fence that is recorded on `all_work` covers the work of every stream of this device.
    pub unsafe fn track_all_work<E: Executor>(&self, all_work: E::Stream) -> Result<()> {
        (self.0.timelines).track_all_work(self.own_native::<E>(all_work)?);
        Ok(())
    }

    /// Whether [`track_all_work`](Self::track_all_work) has been called.
    pub fn tracks_all_work(&self) -> bool {
        self.0.timelines.tracks_all_work()
    }

    fn own_native<E: Executor>(&self, stream: E::Stream) -> Result<Box<Native>> {
        match self.executor::<E>() {
            Some(_) => Ok(Box::new(stream)),
            None => Err(Error::invalid(format!(
                "the stream is of another backend than {}",
                self.info()
            ))),
        }
    }

    fn create_native(&self) -> Result<Box<Native>> {
        self.0.connection.check_process()?;
        (self.0.connection).watch(self.0.connection.calls.create_stream())
    }

    fn add_stream(&self, id: StreamId, native: Box<Native>) -> Stream {
        self.handle(self.0.timelines.add(id, native))
    }

    fn handle(&self, timeline: Arc<Timeline>) -> Stream {
        let (valid_on, order) = (self.address().into(), self.order_of(timeline.id));
        Stream(Arc::new(Handle {
            valid_on,
            order,
            timeline,
            device: self.clone(),
        }))
    }

    #[inline]
    fn address(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

impl Stream {
    /// The stream's identity.
    pub fn id(&self) -> StreamId {
        self.0.timeline.id
    }

    /// The stream's device.
    pub fn device(&self) -> &Device {
        &self.0.device
    }

    /// The backend's own stream, if the backend is `E` and the stream is not retired. Work queued
    /// on it after retirement is not waited for.
    pub fn native<E: Executor>(&self) -> Option<Arc<E::Stream>> {
        self.0.timeline.native()?.downcast().ok()
    }

    /// Waits for the work queued so far.
    pub fn synchronize(&self) -> Result<()> {
        let timelines = &self.0.device.0.timelines;
        timelines.finish(timelines.mark(self.id()))
    }

    /// Records the stream's last fence and makes no call on it again, so that its owner may destroy
    /// it. It does not wait: the stream's frees reach other streams when that fence has passed.
    pub fn retire(&self) -> Result<()> {
        if self.0.is_default() {
            return Err(Error::invalid(
                "a device's default stream cannot be retired",
            ));
        }
        self.0.device.0.connection.check_process()?;
        self.0.device.0.timelines.retire(&self.0.timeline)?;
        self.0.valid_on.store(0, Relaxed);
        Ok(())
    }

    /// What its blocks carry, if it is a working stream of `device`.
    #[inline]
    #[doc(hidden)]
    pub fn order_on(&self, device: &Device) -> Option<StreamId> {
        (self.0.valid_on.load(Relaxed) == device.address()).then_some(self.0.order)
    }

    #[doc(hidden)]
    pub fn checked_order_on(&self, device: &Device) -> Result<StreamId> {
        self.order_on(device)
            .ok_or_else(|| match self.device() == device {
                true => retired(),
                false => Error::invalid(format!(
                    "the stream belongs to another device ({}) than the memory ({})",
                    self.device().info(),
                    device.info()
                )),
            })
    }

    #[doc(hidden)]
    pub fn timeline(&self) -> &Timeline {
        &self.0.timeline
    }

    /// Queues work, keeping the stream from being retired or captured meanwhile.
    #[doc(hidden)]
    pub fn enqueue<T>(&self, work: impl FnOnce(&Native) -> Result<T>) -> Result<T> {
        (self.0.device.0.timelines).enqueue(&self.0.timeline, work)
    }
}

impl Handle {
    fn is_default(&self) -> bool {
        self.timeline.id == self.device.0.default_stream
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if !self.is_default()
            && !self.device.0.connection.is_cut_off()
            && let Err(error) = self.device.0.timelines.retire(&self.timeline)
        {
            tracing::warn!(%error, "could not retire a dropped stream; it is kept until the device goes");
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Stream({}, {})",
            self.0.device.info(),
            u64::from(self.id())
        )
    }
}
