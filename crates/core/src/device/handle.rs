//! A device, as callers hold it.

use super::backlog::Backlog;
use super::callbacks::{Callbacks, Evictor, Pressure};
use super::clients::{Client, Coverage};
use super::connection::Connection;
use super::gate::Gate;
use super::ledger::{Ledger, Limit, Usage};
use super::mark::StreamId;
use super::metrics::Metrics;
use super::page_store::PageStore;
use super::queue::Queue;
use super::stream_queue::StreamQueue;
use super::timeline::Timelines;
use crate::driver::{DeviceInfo, Error, ErrorKind, Executor, Holder, ImageDesc, ImageLayout};
use crate::driver::{ImageObject, Result, Size, Space};
use crate::sync::{Lock, stay_loaded, wait_until};
use std::any::Any;
use std::fmt;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

/// The most that any timeout counts as, which keeps deadlines from overflowing.
pub(super) const LONGEST_TIMEOUT: Duration = Duration::from_secs(86_400);

/// Stowage's own threads let go of a device within milliseconds of its streams, on an idle machine.
const WAIT_FOR_HOLDERS: Duration = Duration::from_secs(10);

/// Looking for images to destroy costs a fence on each stream, so it is done once for this many.
const IMAGES_IN_A_BATCH: usize = 32;

/// One device. Clones share its limits, streams and pools.
#[derive(Clone)]
pub struct Device(pub(crate) Arc<DeviceCore>);

#[doc(hidden)]
pub struct DeviceCore {
    device_ledger: Arc<Ledger>,
    pinned_ledger: Arc<Ledger>,
    pub(super) budgets: Lock<Vec<Weak<Ledger>>>,
    pub gate: Gate,
    pub default_stream: StreamId,
    retry_timeout_nanos: AtomicU64,
    has_set_timeout: AtomicBool,
    pub(super) callbacks: Callbacks,
    pub(crate) queue: Queue,
    pub page_store: PageStore,
    pub(crate) reserved_bytes: AtomicU64,
    /// Dropped images over buffers, which hold no memory, and how many there have been.
    retired_images: (StreamQueue<ImageObject>, AtomicUsize),
    pub timelines: Timelines,
    /// Last, so that images, streams and fences are dropped before their executor.
    pub connection: Arc<Connection>,
}

impl DeviceCore {
    #[inline]
    pub fn of(device: &Device) -> &Self {
        &device.0
    }
}

impl Device {
    /// Wraps an executor, with no limit.
    pub fn new<E: Executor>(executor: E) -> Result<Self> {
        let mut info = executor.info();
        if !(info.alignment.is_power_of_two() && (16..=1 << 20).contains(&info.alignment)) {
            let alignment = info.alignment;
            return Err(Error::invalid(format!(
                "{info} reports an alignment of {alignment}; it must be a power of two from 16 to 1 MiB"
            )));
        }
        stay_loaded();
        info.paging = info.paging.filter(|_| executor.virtual_memory().is_some());
        let connection = Arc::new(Connection::new(info, Box::new(executor)));
        let device_ledger = Arc::default();
        Ok(Self(Arc::new(DeviceCore {
            page_store: PageStore::new(&connection, &device_ledger),
            reserved_bytes: AtomicU64::new(0),
            device_ledger,
            pinned_ledger: Arc::default(),
            budgets: Lock::default(),
            gate: Gate::default(),
            default_stream: StreamId::unique()?,
            retry_timeout_nanos: AtomicU64::new(1_000_000_000),
            has_set_timeout: AtomicBool::new(false),
            callbacks: Callbacks::default(),
            queue: Queue::default(),
            retired_images: Default::default(),
            timelines: Timelines::new(connection.clone(), StreamId::unique()?),
            connection,
        })))
    }

    /// The device's fixed facts.
    #[inline]
    pub fn info(&self) -> &DeviceInfo {
        &self.0.connection.info
    }

    /// The executor, if it is an `E`.
    pub fn executor<E: Executor>(&self) -> Option<&E> {
        (&*self.0.connection.calls as &dyn Any).downcast_ref()
    }

    /// The bytes that the driver says are free, where it knows.
    pub fn free_memory(&self) -> Option<u64> {
        self.0.connection.calls.free_memory()
    }

    /// Whether buffers can be filled and copied.
    pub fn has_transfers(&self) -> bool {
        self.0.connection.calls.has_transfers()
    }

    /// What all pools and charges hold in one space.
    pub fn usage(&self, space: Space) -> Usage {
        Usage {
            overhead_bytes: self.0.connection.calls.overhead_bytes(space),
            ..self.ledger(space).usage()
        }
    }

    /// The device's counters. Reading them costs the same however many buffers are live.
    pub fn metrics(&self) -> Metrics {
        let connection = &self.0.connection;
        let (clients, ledger) = (&connection.clients, self.ledger(Space::Device));
        (connection.meter).read(clients.activity(ledger).live_bytes, clients.weights(ledger))
    }

    /// The live bytes of every name in one space, largest first. It takes time for each name, and
    /// none for each buffer.
    pub fn holders(&self, space: Space) -> Vec<Holder> {
        (self.0.connection.clients).holders(self.ledger(space), Coverage::All)
    }

    /// Sets or lifts the limit on what all pools together hold in one space. Lowering it trims
    /// them and offloads weights; if that is not enough, it is refused and the old limit stays.
    pub fn set_limit(&self, space: Space, bytes: Option<u64>) -> Result<()> {
        self.set_limit_from(space, bytes, "Device::set_limit")
    }

    /// As [`set_limit`](Self::set_limit), with the name of the setting that errors will blame.
    pub fn set_limit_from(&self, space: Space, bytes: Option<u64>, origin: &str) -> Result<()> {
        let origin = origin.into();
        self.move_limit(
            self.ledger(space),
            bytes.map(|bytes| Limit { bytes, origin }),
        )
    }

    /// Sets how long a request with retry waits for memory, and a trim for streams. Anything over a
    /// day counts as a day.
    ///
    /// If it is never set, both wait for work that the device has been given, however long that
    /// takes, and one second for anything else.
    pub fn set_retry_timeout(&self, timeout: Duration) {
        let nanos = timeout.min(LONGEST_TIMEOUT).as_nanos() as u64;
        self.0.retry_timeout_nanos.store(nanos, Relaxed);
        self.0.has_set_timeout.store(true, Relaxed);
    }

    /// The retry timeout, unless it is the default.
    pub(super) fn chosen_timeout(&self) -> Option<Duration> {
        (self.0.has_set_timeout.load(Relaxed)).then(|| self.retry_timeout())
    }

    /// How long a request with retry waits for memory.
    pub fn retry_timeout(&self) -> Duration {
        Duration::from_nanos(self.0.retry_timeout_nanos.load(Relaxed))
    }

    /// Sets the function that a request with retry calls, once, when trimming was not enough. It
    /// runs with no lock held and may free and allocate; what it allocates does not call it again.
    ///
    /// A callback that owns a pool or buffer keeps the device alive until it is replaced.
    pub fn on_pressure(&self, callback: impl Fn(&Pressure) + Send + Sync + 'static) {
        self.0.callbacks.set_on_pressure(Arc::new(callback));
    }

    /// Registers a function that frees something that the program can do without, and says whether
    /// it did. A request with retry that does not fit asks the evictors from the lowest `rank` up,
    /// each again and again until the request fits or that one has nothing left.
    ///
    /// It runs on the asking thread, after the [pressure callback](Self::on_pressure), with no lock
    /// held. It may allocate, which asks no evictor. The asking thread may hold any of the
    /// program's locks, so take those with `try_lock`. When another process of the device's group
    /// is short of memory, it runs on Stowage's background thread.
    pub fn add_evictor(
        &self,
        rank: i32,
        evict: impl Fn(&Pressure) -> bool + Send + Sync + 'static,
    ) -> Evictor {
        self.0.callbacks.add_evictor(rank, Arc::new(evict))
    }

    /// Gives the idle memory of every pool back to the driver. It waits for streams as
    /// [`set_retry_timeout`](Self::set_retry_timeout) describes.
    pub fn trim(&self) -> Result<()> {
        let is_waiting = || self.has_pending_frees();
        self.trim_patiently(|patience| self.trim_within(patience), is_waiting)
    }

    /// Whether a driver call has reported the device lost.
    pub fn is_lost(&self) -> bool {
        self.0.connection.is_lost()
    }

    /// Waits for the work queued so far on every stream.
    pub fn synchronize(&self) -> Result<()> {
        self.0.timelines.synchronize()
    }

    /// Drops the device's last handle, and returns once its executor has gone. Call it before
    /// destroying a context that was adopted: after a plain drop, a thread of Stowage's may still be
    /// releasing memory there.
    ///
    /// It waits for the streams. It fails if a pool, buffer, stream or clone still has the device ten
    /// seconds later, and the device then goes with the last of those.
    pub fn close(self) -> Result<()> {
        self.0.connection.log_failure(self.synchronize());
        wait_until(WAIT_FOR_HOLDERS, || Arc::strong_count(&self.0) == 1);
        Arc::try_unwrap(self.0).map(drop).map_err(|core| {
            let device = &core.connection.info;
            Error::invalid(format!(
                "{device} is still in use; drop its pools, buffers, streams and clones first"
            ))
        })
    }

    /// The largest width and height of a texture, if the device has textures.
    pub fn max_texture_extent(&self) -> Option<[u64; 2]> {
        self.0.connection.calls.max_extent()
    }

    /// How the device would store an image. One without texels, or too large, is an error.
    pub fn image_layout(&self, desc: ImageDesc) -> Result<ImageLayout> {
        let device = self.info();
        let [width, height] = self.max_texture_extent().ok_or_else(|| {
            Error::new(ErrorKind::Unsupported, format!("{device} has no textures"))
        })?;
        if desc.width == 0 || desc.height == 0 {
            return Err(Error::invalid(format!("{desc} has no texels")));
        }
        if desc.width > width || desc.height > height {
            let message =
                format!("{desc} is too large for {device}, whose largest is {width} x {height}");
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        (self.0.connection).watch(self.0.connection.calls.image_layout(desc))
    }

    #[doc(hidden)]
    pub fn retire_image(&self, image: ImageObject) {
        if !self.info().synchronous && !image.kept_by_driver {
            let ((images, count), timelines) = (&self.0.retired_images, &self.0.timelines);
            // The buffer may outlive the image and gain streams, so all of them are waited for.
            images.push(image, timelines.mark_all());
            if (count.fetch_add(1, Relaxed) + 1).is_multiple_of(IMAGES_IN_A_BATCH) {
                images.collect(timelines, Duration::ZERO, drop);
            }
        }
    }

    fn clients(&self) -> impl Iterator<Item = Arc<dyn Client>> {
        [Space::Device, Space::Pinned]
            .into_iter()
            .flat_map(|space| self.0.connection.clients.under(self.ledger(space)))
    }

    pub(crate) fn has_pending_frees(&self) -> bool {
        self.clients()
            .any(|client| client.breakdown().is_draining())
    }

    /// Calls `trim` with the retry timeout. If the caller set none, it goes on while the trim
    /// `is_waiting` for a device that is at work.
    #[doc(hidden)]
    pub fn trim_patiently(
        &self,
        trim: impl Fn(Duration) -> Result<()>,
        is_waiting: impl Fn() -> bool,
    ) -> Result<()> {
        trim(self.retry_timeout())?;
        let mut backlog = Backlog::new(&self.0.timelines);
        while self.chosen_timeout().is_none() && is_waiting() && backlog.wait() {
            trim(Duration::ZERO)?;
        }
        Ok(())
    }

    pub(crate) fn trim_within(&self, patience: Duration) -> Result<()> {
        self.0.connection.check_process()?;
        (self.0.retired_images.0).collect(&self.0.timelines, patience, drop);
        let trimmed = self.clients().map(|client| client.trim(0, patience));
        (trimmed.fold(Ok(()), Result::and)).and(self.empty_page_store())
    }

    #[doc(hidden)]
    pub fn empty_page_store(&self) -> Result<()> {
        self.0.page_store.release_all(&self.0.gate)
    }

    #[inline]
    pub(crate) fn ledger(&self, space: Space) -> &Arc<Ledger> {
        match space {
            Space::Device => &self.0.device_ledger,
            Space::Pinned => &self.0.pinned_ledger,
        }
    }

    /// What a stream's blocks carry. Streams that finish at once share all their memory.
    #[doc(hidden)]
    pub fn order_of(&self, id: StreamId) -> StreamId {
        match self.info().synchronous {
            true => StreamId::NONE,
            false => id,
        }
    }

    /// Trims the pools under a ledger and then offloads its weights, no more than it takes for it to
    /// hold `target` bytes.
    pub(super) fn shed(&self, ledger: &Ledger, target: u64) -> Result<()> {
        let make_room = || match ledger.held() > target {
            true => self.empty_page_store(),
            false => Ok(()),
        };
        let shed = |patience| {
            make_room()?;
            for client in self.0.connection.clients.under(ledger) {
                let excess = ledger.held().saturating_sub(target);
                if excess != 0 {
                    client.trim(client.ledger().held().saturating_sub(excess), patience)?;
                    make_room()?;
                }
            }
            let excess = ledger.held().saturating_sub(target);
            (self.0.connection.clients).offload(ledger, excess, patience, u64::MAX);
            make_room()
        };
        shed(Duration::ZERO)?;
        self.trim_patiently(shed, || ledger.held() > target && self.has_pending_frees())
    }

    pub(super) fn move_limit(&self, ledger: &Ledger, limit: Option<Limit>) -> Result<()> {
        if let Some(limit) = &limit {
            self.shed(ledger, limit.bytes)?;
        }
        let bytes = Size(limit.as_ref().map_or(0, |limit| limit.bytes));
        ledger.set_limit(limit).map_err(|held| {
            let (device, held) = (self.info(), Size(held));
            let message = format!("cannot lower the limit on {device} to {bytes}: {held} is still held after trimming; free buffers first");
            Error::new(ErrorKind::OutOfMemory, message)
        })?;
        self.0.connection.clients.note_new_limit();
        self.0.connection.note_progress();
        Ok(())
    }
}

impl Drop for DeviceCore {
    fn drop(&mut self) {
        (self.connection).log_failure(self.page_store.release_all(&self.gate));
        if self.connection.is_cut_off() {
            // Dropping the executor, a stream, a fence or an image would call the driver.
            let none = Timelines::new(self.connection.clone(), StreamId::NONE);
            std::mem::forget(std::mem::replace(&mut self.timelines, none));
            std::mem::forget(std::mem::take(&mut self.retired_images));
        } else if let Err(error) = self.timelines.synchronize() {
            let device = &self.connection.info;
            tracing::warn!(%device, %error, "could not wait for the device at teardown");
        }
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Device {}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({}, {:?})", self.info(), self.info().name)
    }
}
