//! Streams, as callers hold them.

use super::timeline::{Timeline, capturing};
use super::{Device, Native};
use crate::{Error, ErrorKind, Executor, Result};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicUsize};

/// Names a stream for the life of the process, which a raw handle does not.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct StreamId(u32);

impl StreamId {
    /// No unfinished work. Every block of a synchronous device has this.
    pub const NONE: Self = Self(0);

    pub(super) fn unique() -> Result<Self> {
        static NEXT: AtomicU32 = AtomicU32::new(1);
        NEXT.fetch_update(Relaxed, Relaxed, |id| id.checked_add(1))
            .map(Self)
            .map_err(|_| {
                Error::new(
                    ErrorKind::Unsupported,
                    "a process can make at most 2^32 streams",
                )
            })
    }
}

impl From<StreamId> for u64 {
    fn from(id: StreamId) -> Self {
        id.0.into()
    }
}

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
        self.0.check_alive()?;
        self.add_stream(
            StreamId::unique()?,
            self.0.watch(self.0.driver.create_stream())?,
        )
    }

    /// The stream of requests that name none. It is made on first use and lasts as long as the device.
    pub fn default_stream(&self) -> Result<Stream> {
        match self.0.timelines.get(self.0.default_stream) {
            Some(timeline) => Ok(self.handle(timeline)),
            None => self.add_stream(
                self.0.default_stream,
                self.0.watch(self.0.driver.create_stream())?,
            ),
        }
    }

    /// Takes on a stream of the caller's. Backends wrap this in a call that takes a raw handle.
    ///
    /// # Safety
    /// The stream belongs to this device, runs its work in order, and stays valid until it has
    /// been [retired](Stream::retire) without error.
    pub unsafe fn adopt_stream<E: Executor>(&self, stream: E::Stream) -> Result<Stream> {
        if self.executor::<E>().is_none() {
            return Err(Error::invalid(format!(
                "the stream is of another backend than {}",
                self.info()
            )));
        }
        self.add_stream(StreamId::unique()?, Box::new(stream))
    }

    /// Waits for the work queued so far on every stream.
    pub fn synchronize(&self) -> Result<()> {
        self.0.synchronize()
    }

    fn add_stream(&self, id: StreamId, native: Box<Native>) -> Result<Stream> {
        self.0.sweep_retired();
        Ok(self.handle(self.0.timelines.add(id, native)))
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

    /// What a stream's blocks carry. Streams that finish at once share all their memory.
    pub(crate) fn order_of(&self, id: StreamId) -> StreamId {
        if self.info().synchronous {
            StreamId::NONE
        } else {
            id
        }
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
        self.0
            .timeline
            .native
            .read_recursive()
            .clone()?
            .downcast()
            .ok()
    }

    /// Waits for the work queued so far.
    pub fn synchronize(&self) -> Result<()> {
        let core = &self.0.device.0;
        core.finish(core.timelines.mark(self.id()))
    }

    /// Records the stream's last fence and makes no call on it again, so that its owner may destroy
    /// it. It does not wait: the stream's frees reach other streams when that fence has passed.
    pub fn retire(&self) -> Result<()> {
        if self.0.is_default() {
            return Err(Error::invalid(
                "a device's default stream cannot be retired",
            ));
        }
        self.0.device.0.retire(&self.0.timeline)?;
        self.0.valid_on.store(0, Relaxed);
        Ok(())
    }

    /// What its blocks carry, if it is a working stream of `device`.
    #[inline]
    pub(crate) fn order_on(&self, device: &Device) -> Option<StreamId> {
        (self.0.valid_on.load(Relaxed) == device.address()).then_some(self.0.order)
    }

    pub(crate) fn checked_order_on(&self, device: &Device) -> Result<StreamId> {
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

    pub(crate) fn timeline(&self) -> &Timeline {
        &self.0.timeline
    }

    /// Queues work, keeping the stream from being retired meanwhile. Captured work would run at
    /// times that nothing here knows of, so it is refused.
    pub(crate) fn enqueue<T>(&self, work: impl FnOnce(&Native) -> Result<T>) -> Result<T> {
        let core = &self.0.device.0;
        core.check_alive()?;
        let slot = self.0.timeline.native.read_recursive();
        let native = slot.as_deref().ok_or_else(retired)?;
        if core.is_capturing(&self.0.timeline, native)? {
            return Err(capturing());
        }
        core.watch(work(native))
    }
}

fn retired() -> Error {
    Error::invalid("the stream has been retired")
}

impl Handle {
    fn is_default(&self) -> bool {
        self.timeline.id == self.device.0.default_stream
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        if !self.is_default()
            && let Err(error) = self.device.0.retire(&self.timeline)
        {
            tracing::warn!(%error, "could not retire a dropped stream; it is kept until the device goes");
        }
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Stream({}, {})", self.0.device.info(), self.id().0)
    }
}
