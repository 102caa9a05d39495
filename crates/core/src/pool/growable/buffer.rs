//! A growable buffer, as its owner holds it.

use super::pages::Pages;
use crate::device::{Account, Ask, Awake, Stream, StreamId, Tenant, obtain_by};
use crate::driver::{Error, ErrorKind, MAX_SIZE, Result, Size, Space};
use crate::pool::allocator::Block;
use crate::pool::buffer::Buffer;
use crate::pool::handle::Pool;
use crate::pool::lender::Lender;
use crate::pool::observer::Event;
use crate::pool::request::Request;
use crate::sync::background;
use std::fmt;
use std::ops::{Deref, Range};
use std::sync::Arc;
use std::time::Duration;

/// The host's own pages would take a system call for every few tokens.
const SMALLEST_PAGE: u64 = 256 << 10;

/// A buffer that grows and shrinks in place, up to a capacity. Only the pages under its size are
/// held. It reads as a [`Buffer`] of its present size, and follows the same rules for streams.
pub struct Growable {
    view: Buffer,
    /// The sizes that need the pages which are claimed now.
    fits: Range<u64>,
    claimed: u64,
    admitted: u64,
    read_only: u64,
    capacity: u64,
    stream: StreamId,
    options: Request<'static>,
    pages: Arc<Pages>,
    /// After the view, which points into it.
    pool: Pool,
}

impl Lender for Pages {
    fn take_back(self: Arc<Self>, _: Block, streams: Vec<StreamId>) {
        let timelines = &self.account.device.0.timelines;
        let marks = streams
            .into_iter()
            .map(|stream| timelines.mark_free(stream))
            .collect();
        self.drop_after(marks);
    }
}

impl Pool {
    /// Reserves addresses for a buffer of no bytes, which can grow to the request's size. The
    /// request's stream, name, retry and timeout hold for all its growth.
    ///
    /// Its pages count against the limits of this pool's budget and device, but are not in this
    /// pool's [`stats`](Self::stats). It needs a device with virtual memory.
    pub fn growable<'a>(&self, request: impl Into<Request<'a>>) -> Result<Growable> {
        let (request, own): (Request<'_>, _) = (request.into(), self.shared.account());
        let Some(paging) = self.shared.supply.paging().and(own.device.info().paging) else {
            let (space, device) = (self.space(), self.device().info());
            let message = format!(
                "growing in place needs virtual memory, which the {space} memory of {device} lacks; use a block pool"
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        };
        self.check_is_plain(&request, "a growable buffer")?;
        if !(1..=MAX_SIZE).contains(&request.size) {
            let (most, size) = (Size(MAX_SIZE), Size(request.size));
            return Err(Error::invalid(format!(
                "a capacity is from 1 B to {most}, not {size}"
            )));
        }
        let stream = (request.stream).map_or(Ok(self.shared.default_stream), |stream| {
            stream.checked_order_on(&own.device)
        })?;
        let account = Account::new(&own.device, Space::Device, &own.parent);
        let page_size = paging.page_size.max(SMALLEST_PAGE);
        let (pages, start) = Pages::reserve(account, request.name, page_size, request.size)?;
        Ok(Growable {
            // SAFETY: it has no bytes. The pages keep the addresses, and `pool` outlives it.
            view: unsafe {
                Buffer::lent(
                    Arc::as_ptr(&self.shared),
                    start.rebuilt(0, stream),
                    pages.clone(),
                )
            },
            fits: 0..1,
            claimed: 0,
            admitted: 0,
            read_only: 0,
            capacity: request.size,
            stream,
            options: request.options(),
            pages,
            pool: self.clone(),
        })
    }
}

impl Growable {
    /// Grows or shrinks in place. New bytes may hold anything. When memory is short, growing waits
    /// and evicts as [`Pool::allocate`](crate::Pool::allocate) does. If it fails, the buffer is
    /// unchanged.
    ///
    /// Work that is already queued may still use the old size. Pages past the new size are *spare*:
    /// this buffer takes them again with no driver call, and any other request may have them once
    /// that work has finished.
    #[inline]
    pub fn resize(&mut self, size: u64) -> Result<()> {
        if !self.fits.contains(&size) {
            self.claim(size, self.admitted)?;
        }
        // SAFETY: the pages up to `size` are claimed.
        unsafe { self.view.set_size(size) };
        Ok(())
    }

    /// Takes the memory for the first `size` bytes now, and keeps it, so that growing up to that
    /// size cannot fail. The size replaces that of any earlier call.
    pub fn admit(&mut self, size: u64) -> Result<()> {
        self.claim(self.size(), size)
    }

    /// Has another thread back the first `size` bytes with spare pages, if the limits have room.
    /// It does not wait, and a failure shows only when the buffer grows.
    pub fn prepare(&self, size: u64) {
        let (pages, end) = (
            self.pages.clone(),
            self.whole_pages(size.min(self.capacity)),
        );
        let missing = end.saturating_sub(pages.backed());
        // The ceiling is zero while a request is waiting for memory.
        if (1..=pages.account.ledger.fast_path_ceiling()).contains(&missing) {
            let pages = Arc::downgrade(&pages);
            background::run(Duration::ZERO, move || {
                _ = pages.upgrade().map(|pages| pages.back(end, false));
                None
            });
        }
    }

    /// Makes a new buffer, for `stream`, that starts with the first `len` bytes of this one. Their
    /// whole pages are the same memory, held once, and the rest is copied. Those bytes are
    /// read-only from now on in both buffers, and neither shrinks below them.
    ///
    /// The new buffer has this one's capacity and options, and either may be dropped first. It needs
    /// a device with [`Paging::aliasing`](crate::Paging::aliasing), and a budget that cannot sleep.
    pub fn fork(&mut self, stream: &Stream, len: u64) -> Result<Growable> {
        if !self
            .pool
            .shared
            .supply
            .paging()
            .is_some_and(|paging| paging.aliasing)
        {
            let message = format!(
                "this memory of {} cannot be mapped twice; share a prefix through a block pool",
                self.pool.device().info()
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
        self.view.place(0, len)?;
        let mut request = self.options.stream(stream);
        request.name = self.pages.name.as_deref();
        let (mut fork, shared) = (self.pool.growable(request)?, len - len % self.page_size());
        self.view.order_on(stream)?;
        if shared != 0 {
            // SAFETY: the fork is new and as large. The pages are claimed, and become read-only below.
            // If that is not reached, the fork is dropped without having touched them.
            unsafe { fork.pages.borrow(&self.pages, shared) }?;
            fork.claimed = shared;
        }
        fork.resize(len)?;
        if stream.device().has_transfers() {
            fork.view
                .copy_from(stream, shared, &self.view, shared, len - shared)?;
        }
        fork.freeze(len);
        self.freeze(len);
        Ok(fork)
    }

    /// The most that it can grow to.
    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    /// The step in which memory is taken: the device's page, and at least 256 KiB.
    pub fn page_size(&self) -> u64 {
        self.pages.page_size
    }

    /// The size that it can have now with no driver call, spare and shared pages included.
    pub fn backed_bytes(&self) -> u64 {
        self.pages.backed()
    }

    /// Gives back the spare pages whose work has finished. It does not wait.
    pub fn trim(&self) -> Result<()> {
        self.pages.trim(0, Duration::ZERO)
    }

    /// As [`Buffer::write`].
    pub fn write(&mut self, stream: &Stream, offset: u64, data: &[u8]) -> Result<()> {
        self.writable(offset)?.write(stream, offset, data)
    }

    /// As [`Buffer::fill_range`].
    pub fn fill_range(&mut self, stream: &Stream, offset: u64, len: u64, value: u8) -> Result<()> {
        self.writable(offset)?
            .fill_range(stream, offset, len, value)
    }

    /// As [`Buffer::copy_from`].
    pub fn copy_from(
        &mut self,
        stream: &Stream,
        offset: u64,
        source: &Buffer,
        source_offset: u64,
        len: u64,
    ) -> Result<()> {
        self.writable(offset)?
            .copy_from(stream, offset, source, source_offset, len)
    }

    /// As [`Buffer::as_mut_slice`].
    pub fn as_mut_slice(&mut self) -> Result<&mut [u8]> {
        self.writable(0)?.as_mut_slice()
    }

    /// As [`Buffer::as_mut_slice_while`].
    pub fn as_mut_slice_while<'a>(&'a mut self, awake: &'a Awake<'_>) -> Result<&'a mut [u8]> {
        self.writable(0)?.as_mut_slice_while(awake)
    }

    /// The view must never reach the caller mutably, who could then keep it past a shrink.
    fn writable(&mut self, offset: u64) -> Result<&mut Buffer> {
        match offset >= self.read_only {
            true => Ok(&mut self.view),
            false => Err(self.shared_prefix("written")),
        }
    }

    fn shared_prefix(&self, what: &str) -> Error {
        let len = self.read_only;
        Error::invalid(format!(
            "the first {len} bytes are a shared prefix, and cannot be {what}"
        ))
    }

    fn freeze(&mut self, len: u64) {
        self.read_only = self.read_only.max(len);
        self.fits.start = self.fits.start.max(len);
    }

    fn whole_pages(&self, size: u64) -> u64 {
        size.next_multiple_of(self.page_size())
    }

    /// Claims exactly the pages that a size and an admitted amount need.
    fn claim(&mut self, size: u64, admitted: u64) -> Result<()> {
        if size.max(admitted) > self.capacity {
            let (size, capacity) = (size.max(admitted), self.capacity);
            let message = format!("{size} bytes are above the buffer's capacity of {capacity}");
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        if size < self.read_only {
            return Err(self.shared_prefix("cut off"));
        }
        let end = self.whole_pages(size.max(admitted));
        if end < self.claimed {
            self.record_frees(end);
            self.pages.unclaim(end, self.view.marks());
        } else if end > self.claimed {
            self.pages
                .claim(end)
                .or_else(|missing| self.back(end, missing))?;
            self.record_allocations(end);
        }
        let is_admitted = end == self.whole_pages(admitted);
        let least = if is_admitted {
            0
        } else {
            end - self.page_size() + 1
        };
        self.fits = least.max(self.read_only)..end.min(self.capacity) + 1;
        (self.claimed, self.admitted) = (end, admitted);
        Ok(())
    }

    fn back(&self, end: u64, missing: u64) -> Result<()> {
        let (pages, account) = (&self.pages, &self.pages.account);
        drop(account.ledger.stay_awake()?);
        account.check_can_fit(end - pages.borrowed())?;
        let ask = Ask {
            size: missing,
            name: pages.name.as_deref(),
            retry: self.options.retry,
            timeout: self.options.timeout,
            waits_for_threads: self.options.waits_for_threads,
        };
        let held = account.ledger.held();
        obtain_by(account, ask, || pages.back(end, true)).inspect_err(|error| {
            // Pages that were made before the driver refused would only starve other programs.
            (account.device.0.connection).log_failure(pages.trim(held, Duration::ZERO));
            if ask.retry && error.out_of_memory().is_some() {
                self.pool.shared.observe(|| Event::OutOfMemory {
                    size: missing,
                    stream: self.stream,
                    name: ask.name,
                });
            }
        })
    }

    /// An observer sees each page of its own as a buffer.
    fn recorded_ids(&self, range: Range<u64>) -> impl Iterator<Item = u64> {
        let is_observed = self.pool.shared.options.observer.is_some();
        let start = if is_observed {
            range.start.max(self.pages.borrowed())
        } else {
            range.end
        };
        let offsets = (start..range.end).step_by(self.page_size() as usize);
        offsets.map(|offset| self.view.id().wrapping_add(offset))
    }

    fn record_allocations(&self, end: u64) {
        for id in self.recorded_ids(self.claimed..end) {
            self.pool.shared.observe(|| Event::Alloc {
                id,
                size: self.page_size(),
                stream: self.stream,
                name: self.pages.name.as_deref(),
            });
        }
    }

    fn record_frees(&self, end: u64) {
        for id in self.recorded_ids(end..self.claimed) {
            self.pool.shared.observe(|| Event::Free {
                id,
                stream: self.stream,
            });
        }
    }
}

impl Drop for Growable {
    fn drop(&mut self) {
        self.record_frees(0);
    }
}

impl Deref for Growable {
    type Target = Buffer;

    #[inline]
    fn deref(&self) -> &Buffer {
        &self.view
    }
}

impl fmt::Debug for Growable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Growable({} of {})",
            Size(self.size()),
            Size(self.capacity)
        )
    }
}
