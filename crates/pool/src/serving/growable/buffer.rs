//! A growable buffer, as its owner holds it.

use super::claims::Claims;
use crate::front::{Pool, Request};
use crate::growable_memory::{GrowableMemory, Pages};
use rangemap::RangeSet;
use std::fmt;
use std::ops::{Deref, Range};
use std::sync::Arc;
use std::time::Duration;
use stowage_core::internal::{DeviceCore, MAX_SIZE, Parent, Refusal, background};
use stowage_core::{
    AddressSpace, Block, Buffer, Error, ErrorKind, Mark, Result, Size, Stream, StreamId,
};

/// The host's own pages would take a system call for every few tokens.
const SMALLEST_PAGE: u64 = 256 << 10;

/// A buffer that grows and shrinks in place, up to a capacity. It holds only the pages under its
/// size, and under the ranges that it has been told to [`back`](Self::back). It reads as a
/// [`Buffer`] of its present size, and follows the same rules for streams.
pub struct Growable {
    pub(super) view: Buffer,
    /// The sizes that need nothing done but to set them.
    fits: Range<u64>,
    admitted: u64,
    pub(super) read_only: u64,
    capacity: u64,
    pub(super) ranges: RangeSet<u64>,
    /// The stream on which new bytes are zeroed, if they are.
    zeroing: Option<Stream>,
    options: Request<'static>,
    /// After the view, which points into their addresses.
    claims: Claims,
}

/// The view's parent has nothing to do, since the buffer's own drop retires its pages.
struct View;

impl Parent for View {
    fn take_back(self: Arc<Self>, _: &Block, _: Vec<StreamId>) {}
}

impl Pool {
    /// Reserves addresses for a buffer of no bytes, which can grow to the request's size. The
    /// request's stream, name, retry and timeout hold for all its growth. If it is
    /// [zeroed](Request::zeroed), so are the bytes that it gains. It needs virtual memory.
    pub fn growable<'a>(&self, request: impl Into<Request<'a>>) -> Result<Growable> {
        let (request, device): (Request<'_>, _) = (request.into(), self.device());
        let Some(paging) = self.shared.supply.paging().and(device.info().paging) else {
            let (space, device) = (self.space(), device.info());
            let message = format!(
                "growing in place needs virtual memory, which the {space} memory of {device} lacks; use a block pool"
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        };
        self.check_is_plain(&request.zeroed(false), "a growable buffer")?;
        if !(1..=MAX_SIZE).contains(&request.size) {
            let (most, size) = (Size(MAX_SIZE), Size(request.size));
            return Err(Error::invalid(format!(
                "a capacity is from 1 B to {most}, not {size}"
            )));
        }
        let stream = (request.stream).map_or(Ok(self.shared.default_stream), |stream| {
            stream.checked_order_on(device)
        })?;
        let own_stream = || (request.stream.cloned()).map_or_else(|| device.default_stream(), Ok);
        let zeroing = request.zeroed.then(own_stream).transpose()?;
        let (memory, page_size) = (self.shared.growables(), paging.page_size.max(SMALLEST_PAGE));
        DeviceCore::of(device).page_store.note_growable(page_size);
        let space = reserve(memory, request.size.next_multiple_of(page_size))?;
        let start = Block::new(space.region(), 0, 0, 0).with_stream(stream);
        Ok(Growable {
            // SAFETY: it has no bytes. The claims keep the addresses.
            view: unsafe { Buffer::with_parent(Arc::new(View), start) },
            fits: 0..1,
            admitted: 0,
            read_only: 0,
            capacity: request.size,
            ranges: RangeSet::new(),
            zeroing,
            options: request.options(),
            claims: Claims::new(
                self,
                Pages::new(memory, space, page_size),
                request.name,
                stream,
            ),
        })
    }
}

/// Where addresses are scarce, those of dropped buffers are worth waiting for.
fn reserve(memory: &GrowableMemory, size: u64) -> Result<AddressSpace> {
    memory.collect(Duration::ZERO);
    match AddressSpace::reserve(&memory.account, size) {
        Err(error) if error.refusal() == Refusal::AddressSpace => {
            memory.collect(memory.account.device.retry_timeout());
            AddressSpace::reserve(&memory.account, size)
        }
        reserved => reserved,
    }
}

impl Growable {
    /// Grows or shrinks in place. When memory is short, growing waits and evicts as
    /// [`Pool::allocate`](crate::Pool::allocate) does. If it fails, the buffer is unchanged.
    ///
    /// Work that is already queued may still use the old size. Pages past the new size are *spare*:
    /// this buffer takes them again with no driver call, and any other request may have them once
    /// that work has finished.
    #[inline]
    pub fn resize(&mut self, size: u64) -> Result<()> {
        if !self.fits.contains(&size) {
            return self.set_extent(size, self.admitted);
        }
        // SAFETY: the pages up to `size` are claimed.
        unsafe { self.view.set_size(size) };
        Ok(())
    }

    /// Takes the memory for the first `size` bytes now, and keeps it, so that growing up to that
    /// size cannot fail. The size replaces that of any earlier call.
    pub fn admit(&mut self, size: u64) -> Result<()> {
        self.set_extent(self.size(), size)
    }

    /// Puts memory behind any range within the capacity, such as one sequence's part of a layer,
    /// until it is [released](Self::release). Bytes that had memory keep their contents. It waits
    /// and fails as [`resize`](Self::resize) does, and leaves the size as it is.
    pub fn back(&mut self, range: Range<u64>) -> Result<()> {
        if self.check_range(&range)? {
            self.gain(range.clone(), range.clone())?;
            self.ranges.insert(range);
        }
        Ok(())
    }

    /// Undoes [`back`](Self::back) for any range. A page becomes spare once neither a backed range
    /// nor the buffer's size needs it. Work that is already queued may still use the range.
    pub fn release(&mut self, range: Range<u64>) -> Result<()> {
        if self.check_range(&range)? {
            self.ranges.remove(range.clone());
            self.unclaim_unneeded(range);
        }
        Ok(())
    }

    /// Has another thread back the first `size` bytes with spare pages, if the limits have room.
    /// It does not wait, and a failure shows only when the buffer grows.
    pub fn prepare(&self, size: u64) {
        let (pages, end) = (&self.claims.pages, size.min(self.capacity));
        let start = self.backed_bytes();
        // The ceiling is zero while a request is waiting for memory.
        if (1..=pages.memory.account.ledger.fast_path_ceiling())
            .contains(&end.saturating_sub(start))
        {
            let wanted: Vec<_> = self.claims.pages_of(start..end).collect();
            let pages = Arc::downgrade(pages);
            background::run(Duration::ZERO, move || {
                // SAFETY: the pages lie within the capacity.
                _ = (pages.upgrade()).map(|pages| unsafe { pages.back(&wanted, false) });
                None
            });
        }
    }

    /// Makes a new buffer, for `stream`, that starts with the first `len` bytes of this one. Those
    /// bytes are read-only from now on in both buffers, and neither shrinks below them. The new
    /// buffer has this one's capacity and options, and either may be dropped first.
    ///
    /// Whole pages are the same memory, held once, and the rest is copied. All of it is copied on a
    /// device without [`Paging::aliasing`](stowage_core::Paging::aliasing), and in a budget that can sleep.
    pub fn fork(&mut self, stream: &Stream, len: u64) -> Result<Growable> {
        self.view.place(0, len)?;
        let (owner, account) = (&self.claims.owner, &self.claims.pages.memory.account);
        let mut request = self.options.size(self.capacity).stream(stream);
        request.name = owner.name.as_deref();
        let mut fork = owner.pool.growable(request)?;
        self.view.order_on(stream)?;
        let can_share = account.paging().is_some_and(|paging| paging.aliasing);
        let shared = (len - len % self.page_size()) * u64::from(can_share);
        if shared != 0 {
            // SAFETY: the fork is new and as large. The pages are claimed, and become read-only below.
            // If that is not reached, the fork is dropped without having touched them.
            unsafe {
                fork.claims.share(&self.claims, shared)?;
                fork.view.set_size(shared);
            }
        }
        fork.set_extent(len, 0)?;
        if stream.device().has_transfers() {
            (fork.view).copy_from(stream, shared, &self.view, shared, len - shared)?;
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
        self.claims.pages.page_size
    }

    /// The size that it can have now with no driver call, spare and shared pages included.
    pub fn backed_bytes(&self) -> u64 {
        (self.claims.pages).backed_to(self.prefix_end())
    }

    /// Gives back the spare pages whose work has finished. It does not wait.
    pub fn trim(&self) -> Result<()> {
        let device = self.claims.owner.pool.device();
        let has_passed = |mark| {
            DeviceCore::of(device)
                .timelines
                .all_pass(&[mark], Duration::ZERO)
        };
        let released = (self.claims.pages).release_spares(|| true, has_passed, Duration::ZERO);
        released.and(device.empty_page_store())
    }

    pub(super) fn shared_prefix(&self, what: &str) -> Error {
        let len = self.read_only;
        Error::invalid(format!(
            "the first {len} bytes are a shared prefix, and cannot be {what}"
        ))
    }

    fn freeze(&mut self, len: u64) {
        self.read_only = self.read_only.max(len);
        self.fits.start = self.fits.start.max(len);
    }

    /// The end of the pages that its size and its admission need.
    fn prefix_end(&self) -> u64 {
        (self.size().max(self.admitted)).next_multiple_of(self.page_size())
    }

    /// Says whether a valid range has any bytes.
    fn check_range(&self, range: &Range<u64>) -> Result<bool> {
        if range.start > range.end {
            return Err(Error::invalid(format!(
                "the range {range:?} ends before it starts"
            )));
        }
        if range.end > self.capacity {
            let (end, capacity) = (range.end, self.capacity);
            let message = format!("{end} bytes are above the buffer's capacity of {capacity}");
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        Ok(!range.is_empty())
    }

    fn set_extent(&mut self, size: u64, admitted: u64) -> Result<()> {
        let (old_end, wanted) = (self.prefix_end(), size.max(admitted));
        self.check_range(&(0..wanted))?;
        if size < self.read_only {
            return Err(self.shared_prefix("cut off"));
        }
        self.gain(old_end.min(wanted)..wanted, 0..size)?;
        // SAFETY: the pages up to `size` are claimed.
        unsafe { self.view.set_size(size) };
        self.admitted = admitted;
        let end = self.prefix_end();
        self.unclaim_unneeded(end..old_end);
        let least = match end == admitted.next_multiple_of(self.page_size()) {
            true => 0,
            false => end - self.page_size() + 1,
        };
        self.fits = match self.zeroing {
            Some(_) => 0..0,
            None => least.max(self.read_only)..end.min(self.capacity) + 1,
        };
        Ok(())
    }

    /// Claims the pages of one checked range, and zeroes the new bytes of another, which then has
    /// memory. If it fails, nothing has changed.
    fn gain(&mut self, claimed: Range<u64>, exposed: Range<u64>) -> Result<()> {
        if !claimed.is_empty() {
            // SAFETY: the range has been checked.
            unsafe { (self.claims).claim(claimed.clone(), self.view.id(), self.options) }?;
        }
        let (Some(stream), exposed) = (&self.zeroing, exposed.start.max(self.size())..exposed.end)
        else {
            return Ok(());
        };
        let zeroed = (self.ranges.gaps(&exposed).filter(|_| !exposed.is_empty()))
            // SAFETY: the bytes are claimed, and the buffer is borrowed mutably.
            .try_for_each(|new| unsafe { self.view.fill_unchecked(stream, new, 0) });
        zeroed.inspect_err(|_| self.unclaim_unneeded(claimed))
    }

    fn unclaim_unneeded(&mut self, bytes: Range<u64>) {
        if !bytes.is_empty() {
            let (prefix_end, size, marks) = (self.prefix_end(), self.page_size(), self.last_uses());
            let needed = |page| page < prefix_end || self.ranges.overlaps(&(page..page + size));
            self.claims.unclaim(bytes, needed, marks);
        }
    }

    fn last_uses(&self) -> Vec<Mark> {
        let timelines = &self.claims.pages.memory.account.core().timelines;
        let busy = self.view.streams().filter(|&id| id != StreamId::NONE);
        busy.map(|stream| timelines.mark_free(stream)).collect()
    }
}

impl Drop for Growable {
    fn drop(&mut self) {
        self.claims.retire(self.last_uses());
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
        let (size, capacity) = (Size(self.size()), Size(self.capacity));
        write!(f, "Growable({size} of {capacity})")
    }
}
