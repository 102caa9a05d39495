//! A request's way through the pool: checks, counts, and the call of the allocator.

use super::guards;
use super::observer::Event;
use super::request::Request;
use super::shared::{Remarks, Shared, Source};
use crate::arena::PATIENCE_FOR_OTHERS;
use crate::arenas::{parts_of, token_of};
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use stowage_core::internal::{Ask, Client, RegionCore, Requester, obtain};
use stowage_core::{Block, Buffer, Error, ErrorKind, Need, Result, StreamId};

const MAX_ALIGNMENT: u64 = 1 << 30;
/// How long a stream is worth waiting for when the other choice is to hold more memory. Fences are
/// recorded late, so even an idle stream's is not passed at the first look.
const PATIENCE: Duration = Duration::from_millis(10);
/// Each look at deferred frees asks the driver. While they are under this share of the peak, they
/// are looked at only once in this many requests.
const DEFERRED_SHARE: u64 = 256;

#[inline(always)]
pub(super) fn allocate(pool: &Arc<Shared>, request: Request<'_>) -> Result<Buffer> {
    let (account, alignment) = (pool.account(), request.alignment);
    let stream = match request.stream {
        Some(stream) => stream.order_on(&account.device),
        None => Some(pool.default_stream),
    };
    let is_plain = (alignment == 1 || alignment.is_power_of_two() && alignment <= pool.alignment)
        && request.space.is_none_or(|space| space == account.space)
        && !request.zeroed
        && !request.for_textures
        && !request.unmapped;
    let mut token = 0;
    let raw = if let Some(stream) = stream.filter(|_| is_plain)
        && let Some((region, offset)) = take(
            pool,
            request.size,
            (stream, request.long_lived),
            request.name,
            &mut token,
        ) {
        let block = Block::in_region(region, offset, request.size, token).with_stream(stream);
        // SAFETY: the block has just been counted, and so keeps the pool alive.
        unsafe { Buffer::with_owner(Arc::as_ptr(pool), block) }.into_raw()
    } else {
        // Only a copy has its address taken, so that the request need not be in memory otherwise.
        allocate_slow(pool, &Request { ..request }, &|| false)?.into_raw()
    };
    // SAFETY: it is the buffer of a moment ago. As plain data it has stayed in registers.
    Ok(unsafe { Buffer::from_raw(raw) })
}

/// The fast path: one hold of an arena's lock. It returns the block's place in registers.
#[inline(never)]
fn take(
    pool: &Shared,
    size: u64,
    (stream, long_lived): (StreamId, bool),
    name: Option<&str>,
    token: &mut u32,
) -> Option<(NonNull<RegionCore>, u64)> {
    let arenas = pool.fast_arenas().filter(|_| pool.deferred.is_empty())?;
    let number = arenas.routes.of(size, long_lived);
    let arena = arenas.get(number)?;
    let mut guard = arena.contents.try_lock().unwrap_or_else(|| {
        arenas.note_contention(number);
        arena.contents.lock()
    });
    // Under the lock, since a lost device closes the fast path before its pending memory counts as idle.
    if size.wrapping_sub(1) >= pool.ledger().fast_path_ceiling() {
        return None;
    }
    let contents = &mut *guard;
    let node = contents.heap.take(size, stream)?;
    let range = contents.heap.ranges.get(node);
    let place = (contents.heap.region(range.region)?.pointer(), range.offset);
    if let Some(name) = name {
        (contents.heap.ranges).replace_label(node, contents.names.add(name, size));
    }
    let is_above_ceiling = arena.counts.allocate(size);
    drop(guard);
    if is_above_ceiling {
        pool.note_peak(&arena.counts);
    }
    *token = token_of(number, node);
    Some(place)
}

fn need<'a>(pool: &Shared, request: &Request<'a>, stream: StreamId, guard: u64) -> Need<'a> {
    let size = request.size.saturating_add(2 * guard);
    let mut need = Need::new(size, request.alignment.max(pool.alignment), stream);
    (need.name, need.long_lived) = (request.name, request.long_lived);
    let takes_no_textures = || pool.supply.paging().is_some_and(|paging| !paging.textures);
    need.unmapped = request.unmapped || request.for_textures && takes_no_textures();
    let live_bytes = pool.live_bytes().saturating_add(size);
    need.peak_live_bytes = pool.peaks.ever.load(Relaxed).max(live_bytes);
    need.peak_since_trim = pool.peaks.since_trim.load(Relaxed).max(live_bytes);
    if request.retry && request.waits_for_threads && stream != StreamId::NONE {
        let timeout = (request.timeout).unwrap_or_else(|| pool.supply.device().retry_timeout());
        need.patience = timeout.min(PATIENCE);
    }
    need
}

/// Checks a block that the allocator has just given, and gives it back if it will not do.
fn accept(pool: &Shared, block: Block) -> Result<Block> {
    let account = pool.account();
    // SAFETY: the block is live.
    let checked = match Arc::ptr_eq(&unsafe { block.region() }.account.ledger, &account.ledger) {
        // On a lost device, pending memory counts as idle and must reach nobody.
        true => account.core().connection.check_alive(),
        // Safe code can build an allocator on another pool's supply, whose streams are not ours.
        false => Err(Error::invalid(
            "the pool's allocator was made on another pool's supply",
        )),
    };
    // SAFETY: it was never handed out.
    let give_back = |_: &Error| pool.log_failure(unsafe { pool.allocator().deallocate(block) });
    checked.inspect_err(give_back).map(|()| block)
}

/// Every other request. It ends with an error if `is_unneeded` returns true, which is asked before
/// each attempt.
#[cold]
pub fn allocate_slow(
    pool: &Arc<Shared>,
    request: &Request<'_>,
    is_unneeded: &dyn Fn() -> bool,
) -> Result<Buffer> {
    pool.notice_fork();
    let stream = check(pool, request)?;
    if request.size == 0 {
        return Ok(Buffer::empty());
    }
    let guard = request.alignment.max(pool.alignment) * u64::from(pool.options.debug);
    let need = need(pool, request, stream, guard);
    let found = find(
        &Search {
            pool,
            need,
            is_unneeded,
        },
        request,
    )?;
    let outer = found
        .with_range(found.offset(), need.size)
        .with_stream(stream);
    let block = outer.with_range(outer.offset() + guard, request.size);
    let label = count(pool, &block, request.name);
    // SAFETY: the block has just been counted, and so keeps the pool alive.
    let mut buffer = unsafe { Buffer::with_owner(Arc::as_ptr(pool), block) };
    if matches!(pool.source, Source::Other(..)) && (label != 0 || guard != 0) {
        let is_guarded = guard != 0 && guards::write(&pool.supply, &outer, guard);
        let remarks = Remarks {
            label,
            guard,
            is_guarded,
        };
        pool.remarks.lock().insert(buffer.id(), remarks);
    }
    pool.observe(|| Event::Alloc {
        id: buffer.id(),
        size: request.size,
        stream,
        name: request.name,
    });
    if request.zeroed {
        match request.stream {
            Some(stream) => buffer.fill(stream, 0)?,
            None => buffer.fill(&pool.supply.device().default_stream()?, 0)?,
        }
    }
    Ok(buffer)
}

/// Counts a new block, and returns the label of its name.
fn count(pool: &Shared, block: &Block, name: Option<&str>) -> u32 {
    let arena = pool.arena_of(block);
    let mut contents = arena.contents.lock();
    let label = name.map_or(0, |name| contents.names.add(name, block.size()));
    if matches!(pool.source, Source::Arenas(_)) {
        (contents.heap.ranges).replace_label(parts_of(block.token()).1, label);
    }
    let is_above_ceiling = arena.counts.allocate(block.size());
    drop(contents);
    if is_above_ceiling {
        pool.note_peak(&arena.counts);
    }
    label
}

fn check(pool: &Shared, request: &Request<'_>) -> Result<StreamId> {
    drop(pool.account().ledger.stay_awake()?);
    let (alignment, own_space) = (request.alignment, pool.supply.space());
    if !alignment.is_power_of_two() || alignment > MAX_ALIGNMENT {
        return Err(Error::invalid(format!(
            "an alignment must be a power of two up to 1 GiB, not {alignment}"
        )));
    }
    if let Some(space) = request.space.filter(|&space| space != own_space) {
        return Err(Error::invalid(format!(
            "{space} memory was asked of a pool of {own_space} memory"
        )));
    }
    (request.stream).map_or(Ok(pool.default_stream), |stream| {
        stream.checked_order_on(pool.supply.device())
    })
}

fn find(search: &Search<'_>, request: &Request<'_>) -> Result<Block> {
    let Search { pool, need, .. } = *search;
    let ask = Ask {
        size: need.size,
        name: need.name,
        retry: request.retry,
        timeout: request.timeout,
        waits_for_threads: request.waits_for_threads,
    };
    obtain(pool.account(), ask, search).inspect_err(|error| {
        let is_explained = error.out_of_memory().is_some();
        if request.retry && is_explained {
            tracing::warn!(device = %pool.supply.device().info(), "{error}");
        }
        let is_over_limit =
            error.kind() == ErrorKind::TooLarge && need.size <= pool.supply.largest_region();
        if request.retry && (is_explained || is_over_limit) {
            pool.observe(|| Event::OutOfMemory {
                size: need.size,
                stream: need.stream,
                name: need.name,
            });
        }
    })
}

#[derive(Clone, Copy)]
struct Search<'a> {
    pool: &'a Shared,
    need: Need<'a>,
    is_unneeded: &'a dyn Fn() -> bool,
}

impl Requester for Search<'_> {
    type Found = Block;

    fn attempt(&self, short: bool) -> Result<Block> {
        if (self.is_unneeded)() {
            return Err(Error::invalid("the request is no longer needed"));
        }
        let (pool, mut need) = (self.pool, self.need);
        if short {
            (need.exact, need.patience) = (true, Duration::ZERO);
        }
        let deferred = pool.deferred.bytes();
        let matters = !pool.frees_at_once || deferred > need.peak_live_bytes / DEFERRED_SHARE;
        let is_due = || pool.activity().allocations.is_multiple_of(DEFERRED_SHARE);
        if deferred != 0 && (matters || short || is_due()) {
            pool.log_failure(pool.collect(Duration::ZERO));
        }
        need.may_decline = !short && pool.frees_at_once && !pool.deferred.is_empty();
        let mut found = pool.allocator().allocate(&need);
        if need.may_decline
            && found
                .as_ref()
                .is_err_and(|error| error.kind() == ErrorKind::OutOfMemory)
        {
            pool.log_failure(pool.collect(need.patience / PATIENCE_FOR_OTHERS));
            need.may_decline = false;
            found = pool.allocator().allocate(&need);
        }
        accept(pool, found?)
    }

    fn reclaim(&self) {
        // Its own frees are collected last, to be reused instead of released.
        self.pool
            .log_failure(self.pool.trim_allocator(0, Duration::ZERO));
        self.pool.log_failure(self.pool.collect(Duration::ZERO));
    }

    fn largest_free_range(&self) -> u64 {
        self.pool.allocator().idle().largest_range
    }
}
