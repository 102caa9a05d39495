//! A request's way through the pool: checks, counts, and the call of the allocator.

use super::allocator::{Allocator, Block, Need};
use super::buffer::{Buffer, RawBuffer};
use super::free::Notes;
use super::guards;
use super::observer::Event;
use super::request::Request;
use super::shared::{Answer, Order, Shared};
use crate::device::{self, Ask, RegionCore, Requester, StreamId};
use crate::driver::{Error, ErrorKind, Result};
use crate::sync::Thread;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::Arc;
use std::time::Duration;

const MAX_ALIGNMENT: u64 = 1 << 30;
/// How long a stream is worth waiting for when the other choice is to hold more memory. Fences are
/// recorded late, so even an idle stream's is not passed at the first look.
const PATIENCE: Duration = Duration::from_millis(10);
/// Waiting that long for other streams would make them take turns, so they get this share of it.
const PATIENCE_FOR_OTHER_STREAMS: u32 = 10;
/// Each look at deferred frees asks the driver. While they are under this share of the peak, they
/// are looked at only once in this many requests.
const DEFERRED_SHARE: u64 = 256;

/// Request and buffer are copied field by field wherever a function gets their address, so that the
/// caller keeps both in registers.
#[inline(always)]
pub(super) fn allocate(pool: &Arc<Shared>, request: Request<'_>) -> Result<Buffer> {
    let slow = |first| {
        allocate_slow(pool, &request.copy_by_fields(), first, &|| false).map(Buffer::into_parts)
    };
    let (account, alignment) = (pool.account(), request.alignment);
    let stream = match request.stream {
        Some(stream) => stream.order_on(&account.device),
        None => Some(pool.default_stream),
    };
    let is_plain = (alignment == 1 || alignment.is_power_of_two() && alignment <= pool.alignment)
        && request.space.is_none_or(|space| space == account.space)
        && !request.zeroed
        && !request.for_textures;
    let parts = match stream.filter(|_| is_plain) {
        None => slow(None)?,
        Some(stream) => {
            let (order, mut answer) = (order(&request), Answer::default());
            // SAFETY: the entry is this pool's.
            match unsafe {
                (pool.entries.allocate)(
                    pool,
                    request.size,
                    stream,
                    order,
                    &mut answer,
                    request.name,
                )
            } {
                Some((region, offset)) => {
                    let (size, token) = (request.size, answer.token);
                    RawBuffer::new(
                        pool,
                        Block {
                            region,
                            offset,
                            size,
                            token,
                            stream,
                        },
                        answer.label,
                    )
                }
                None => slow(ManuallyDrop::into_inner(answer.otherwise))?,
            }
        }
    };
    // SAFETY: the block has just been counted, and has no other buffer.
    Ok(unsafe { Buffer::from_raw(parts) })
}

#[inline(always)]
fn order(request: &Request<'_>) -> Order {
    let patience = request
        .timeout
        .map_or(PATIENCE, |timeout| timeout.min(PATIENCE));
    Order {
        patience_micros: patience.subsec_micros() as u16
            * u16::from(request.retry & request.waits_for_threads),
        has_own_timeout: request.timeout.is_some(),
        long_lived: request.long_lived,
    }
}

/// The fast path: the calling thread's counters, and one call of the allocator. It is compiled for
/// each allocator, so that the two become one function.
///
/// # Safety
/// The pool's allocator is an `A`.
pub(super) unsafe fn allocate_from<A: Allocator>(
    pool: &Shared,
    size: u64,
    stream: StreamId,
    order: Order,
    answer: &mut Answer,
    name: Option<&str>,
) -> Option<(NonNull<RegionCore>, u64)> {
    let is_open = size.wrapping_sub(1) < pool.account().ledger.fast_path_ceiling();
    if !(is_open && pool.is_plain() && pool.deferred.is_empty()) {
        return None;
    }
    let counts = pool.counters.own().filter(|counts| counts.has_room(size))?;
    // SAFETY: the caller's promise.
    let allocator = unsafe { pool.allocator_as::<A>() };
    let otherwise = match allocator.allocate(&need(pool, size, stream, order, name)) {
        Ok(block) => {
            let block = block.copy_by_fields(size, stream);
            // SAFETY: the block is live.
            if unsafe { needs_no_check(pool, &block) } {
                counts.allocate(size);
                answer.token = block.token;
                if let Some(name) = name {
                    // SAFETY: as above.
                    answer.label = Some(pool.names.add(name, unsafe { block.id() }, size));
                }
                return Some((block.region, block.offset));
            }
            Ok(block.copy_by_fields(size, stream))
        }
        Err(error) => Err(error),
    };
    answer.otherwise = ManuallyDrop::new(Some(otherwise));
    None
}

#[inline(always)]
fn need<'a>(
    pool: &Shared,
    size: u64,
    stream: StreamId,
    order: Order,
    name: Option<&'a str>,
) -> Need<'a> {
    let mut patience = u64::from(order.patience_micros) * 1000;
    if stream == StreamId::NONE {
        patience = 0;
    } else if !order.has_own_timeout {
        patience = patience.min(pool.account().device.retry_timeout_nanos());
    }
    Need {
        size,
        alignment: pool.alignment,
        stream,
        name,
        long_lived: order.long_lived,
        peak_live_bytes: pool.counters.peak(),
        peak_since_trim: pool.counters.peak_since_trim(),
        patience: Duration::new(0, patience as u32),
        exact: false,
        may_decline: false,
        for_textures: false,
    }
}

/// Returns true if the block needs none of the checks in [`accept`].
///
/// # Safety
/// The block is live.
#[inline(always)]
unsafe fn needs_no_check(pool: &Shared, block: &Block) -> bool {
    let ledger = &pool.account().ledger;
    // SAFETY: the caller's promise.
    unsafe { block.region.as_ref() }.is_charged_to(ledger) && ledger.fast_path_ceiling() != 0
}

/// Checks a block that the allocator has just given, and gives it back if it will not do.
fn accept(pool: &Shared, block: Block) -> Result<Block> {
    let account = pool.account();
    // SAFETY: the block is live.
    let checked = match unsafe { block.region.as_ref() }.is_charged_to(&account.ledger) {
        // On a lost device, pending memory counts as idle and must reach nobody.
        true => account.device.0.connection.check_alive(),
        // Safe code can build an allocator on another pool's supply, whose streams are not ours.
        false => Err(Error::invalid(
            "the pool's allocator was made on another pool's supply",
        )),
    };
    // SAFETY: it was never handed out.
    let give_back = |_: &Error| pool.log_failure(unsafe { pool.allocator.deallocate(block) });
    checked.inspect_err(give_back).map(|()| block)
}

/// Every other request. `first` is what the allocator has already answered. The request ends with
/// an error if `is_unneeded` returns true, which is asked before each attempt.
#[cold]
pub(super) fn allocate_slow(
    pool: &Arc<Shared>,
    request: &Request<'_>,
    first: Option<Result<Block>>,
    is_unneeded: &dyn Fn() -> bool,
) -> Result<Buffer> {
    pool.notice_fork();
    let stream = match &first {
        // Its stream may have been retired since, and the block must not be lost for that.
        Some(Ok(block)) => block.stream,
        _ => check(pool, request)?,
    };
    if request.size == 0 {
        return Ok(Buffer::empty());
    }
    let alignment = request.alignment.max(pool.alignment);
    let guard = if pool.options.debug { alignment } else { 0 };
    let (outer, label) = Thread::with(|thread| {
        let (counters, counts) = (&pool.counters, pool.counters.of(thread));
        let mut need = need(pool, request.size, stream, order(request), request.name);
        (need.size, need.alignment) = (request.size.saturating_add(2 * guard), alignment);
        need.for_textures = request.for_textures;
        if !counts.has_room(need.size.min(i64::MAX as u64)) {
            let live_bytes = counters.live_bytes().saturating_add(need.size);
            need.peak_live_bytes = need.peak_live_bytes.max(live_bytes);
            need.peak_since_trim = need.peak_since_trim.max(live_bytes);
        }
        let outer = find(
            &Search {
                pool,
                need,
                is_unneeded,
            },
            request,
            first,
        )?
        .copy_by_fields(need.size, stream);
        counts.allocate(request.size);
        if !counts.has_room(0) {
            counters.note_peak(counts, pool.account().ledger.held());
        }
        // SAFETY: the block is live.
        let label = |name| pool.names.add(name, unsafe { outer.id() }, request.size);
        Ok::<_, Error>((outer, request.name.map(label)))
    })?;
    let block = outer.with_range(outer.offset() + guard, request.size);
    // SAFETY: it has just been counted, and the label is its own.
    let mut buffer = unsafe { Buffer::from_raw(RawBuffer::new(pool, block, label)) };
    if guard != 0 {
        buffer.set_notes(Notes::guarded(
            guard,
            guards::write(&pool.supply, &outer, guard),
        ));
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

fn find(search: &Search<'_>, request: &Request<'_>, first: Option<Result<Block>>) -> Result<Block> {
    let Search { pool, need, .. } = *search;
    let first = match first {
        Some(first) => Some(first.and_then(|block| accept(pool, block))),
        None if need.size <= pool.account().ledger.fast_path_ceiling() => {
            Some(search.attempt(false))
        }
        None => None,
    };
    let refusal = match first {
        Some(Err(error)) if error.kind() == ErrorKind::OutOfMemory => Some(error),
        Some(answer) => return answer,
        None => None,
    };
    let ask = Ask {
        size: need.size,
        name: need.name,
        retry: request.retry,
        timeout: request.timeout,
        waits_for_threads: request.waits_for_threads,
    };
    device::obtain(pool.account(), ask, search, refusal).inspect_err(|error| {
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
        let is_due = || {
            (pool.counters.own()).is_none_or(|own| own.allocations().is_multiple_of(DEFERRED_SHARE))
        };
        if deferred != 0 && (matters || short || is_due()) {
            pool.log_failure(pool.collect(Duration::ZERO));
        }
        need.may_decline = !short && pool.frees_at_once && !pool.deferred.is_empty();
        let mut found = pool.allocator.allocate(&need);
        if need.may_decline
            && found
                .as_ref()
                .is_err_and(|error| error.kind() == ErrorKind::OutOfMemory)
        {
            pool.log_failure(pool.collect(need.patience / PATIENCE_FOR_OTHER_STREAMS));
            need.may_decline = false;
            found = pool.allocator.allocate(&need);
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
        self.pool.allocator.idle().largest_range
    }
}
