//! The state behind a pool's handles and buffers, and the requests that the warm path declined.

use super::capture::Reserved;
use super::deferred::Deferred;
use super::names::Names;
use super::{Event, Observer};
use crate::buffer::Notes;
use crate::sync::Mutex;
use crate::warm::{MAX_SIZE, Tally, WarmPath};
use crate::{
    Allocator, Budget, Buffer, Error, ErrorKind, Need, Request, Result, Size, Span, SpanState,
    Stats, StreamId, Supply,
};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

const MAX_ALIGNMENT: u64 = 1 << 30;
/// The detour that is never lifted.
const CLOSED: u32 = 1 << 31;

pub(crate) struct Shared {
    pub warm: WarmPath,
    /// With an observer, `warm` declines, and the real path is taken from here once it has been told.
    pub(super) observed: Option<WarmPath>,
    pub default_order: StreamId,
    pub alignment: u64,
    pub supply: Supply,
    pub(super) largest: u64,
    pub(super) allocator: Box<dyn Allocator>,
    pub(super) orders_streams: bool,
    pub(super) budget: Option<Budget>,
    pub(super) max_idle: Option<u64>,
    pub(super) debug: bool,
    pub(super) observer: Option<Arc<dyn Observer>>,
    pub(super) deferred: Deferred,
    pub(super) names: Names,
    pub(super) reserved: Mutex<Reserved>,
}

/// A device's pools, held weakly.
#[derive(Default)]
pub(crate) struct Registry(Mutex<Vec<Weak<Shared>>>);

impl Registry {
    pub fn add(&self, pool: &Arc<Shared>) {
        let mut pools = self.0.lock();
        pools.retain(|pool| pool.strong_count() != 0);
        pools.push(Arc::downgrade(pool));
    }

    pub fn all(&self) -> Vec<Arc<Shared>> {
        self.0.lock().iter().filter_map(Weak::upgrade).collect()
    }
}

impl Shared {
    #[cold]
    pub(super) fn allocate(self: &Arc<Self>, request: &Request<'_>) -> Result<Buffer> {
        let stream = self.check(request)?;
        if let Some(warm) = &self.observed
            && self.is_plain(request)
            && let Some(block) = warm.take(request.size, stream)
        {
            let buffer = Buffer::new(self, block);
            self.observe(|| Event::Alloc {
                id: buffer.id(),
                size: request.size,
                stream,
                name: None,
            });
            return Ok(buffer);
        }
        if request.size == 0 {
            return Ok(Buffer::empty());
        }
        let alignment = request.alignment.max(self.alignment);
        let guard = if self.debug { alignment } else { 0 };
        let tally = self.tally();
        let size = request.size.saturating_add(2 * guard);
        let need = Need {
            size,
            alignment,
            stream,
            name: request.name,
            long_lived: request.long_lived,
            peak_live_bytes: tally
                .peak_live_bytes
                .max(tally.live_bytes.saturating_add(size)),
            allocations: tally.allocations,
            patience: Duration::ZERO,
            exact: false,
        };
        let mut outer = self.find(need, request.retry)?;
        outer.stream = stream;
        let guarded = guard != 0 && self.write_guards(&outer, guard);
        let block = outer.with_range(outer.offset() + guard, request.size);
        self.warm.state.lock().tally.add(request.size);
        let mut buffer = Buffer::new(self, block);
        if request.name.is_some() || guard != 0 {
            buffer.set_notes(Notes {
                named: request.name.is_some(),
                guard,
                guarded,
                ..Notes::default()
            });
        }
        if let Some(name) = request.name {
            // SAFETY: the block is live.
            self.names.insert(unsafe { outer.id() }, name, request.size);
        }
        self.observe(|| Event::Alloc {
            id: buffer.id(),
            size: request.size,
            stream,
            name: request.name,
        });
        if request.zeroed {
            match request.stream {
                Some(stream) => buffer.fill(stream, 0)?,
                None => buffer.fill(&self.supply.device.default_stream()?, 0)?,
            }
        }
        Ok(buffer)
    }

    /// Whether the warm path can serve a request.
    #[inline(always)]
    pub(super) fn is_plain(&self, request: &Request<'_>) -> bool {
        request.size.wrapping_sub(1) < MAX_SIZE
            && (request.alignment == 1
                || request.alignment.is_power_of_two() && request.alignment <= self.alignment)
            && request.space.is_none_or(|space| space == self.supply.space)
            && request.name.is_none()
            && !(request.long_lived || request.zeroed)
    }

    fn check(&self, request: &Request<'_>) -> Result<StreamId> {
        let alignment = request.alignment;
        if !alignment.is_power_of_two() || alignment > MAX_ALIGNMENT {
            return Err(Error::invalid(format!(
                "an alignment must be a power of two up to 1 GiB, not {alignment}"
            )));
        }
        if let Some(space) = request.space.filter(|&space| space != self.supply.space) {
            return Err(Error::invalid(format!(
                "{space} memory was asked of a pool of {} memory",
                self.supply.space
            )));
        }
        request.stream.map_or(Ok(self.default_order), |stream| {
            stream.checked_order_on(&self.supply.device)
        })
    }

    /// Refuses what no amount of freeing would make room for.
    pub(super) fn check_can_fit(&self, size: u64) -> Result<()> {
        let reason = if size > self.largest {
            format!(
                "its largest allocation is {}; split the buffer",
                Size(self.largest)
            )
        } else if let Some(limit) = self.supply.ledger.lowest_limit()
            && self.supply.round_size(size) > limit.bytes
        {
            format!(
                "the {} that it takes are above {limit}; raise that or ask for less",
                Size(self.supply.round_size(size))
            )
        } else {
            return Ok(());
        };
        let message = format!(
            "{} can never fit on {}: {reason}",
            Size(size),
            self.supply.device.info()
        );
        Err(Error::new(ErrorKind::TooLarge, message))
    }

    pub fn trim(&self, target: u64, patience: Duration) -> Result<()> {
        let start = Instant::now();
        let collected = self.collect(patience);
        collected.and(self.trim_allocator(target, patience.saturating_sub(start.elapsed())))
    }

    pub(super) fn trim_allocator(&self, target: u64, patience: Duration) -> Result<()> {
        if self.is_reserved(patience) || !self.supply.may_release() {
            return Ok(());
        }
        self.allocator.trim(target, patience)
    }

    pub fn observe<'a>(&self, event: impl FnOnce() -> Event<'a>) {
        if let Some(observer) = &self.observer {
            observer.observe(event());
        }
    }

    pub fn close_warm_path(&self) {
        self.warm.state.lock().tally.detours |= CLOSED;
    }

    pub(super) fn tally(&self) -> Tally {
        self.warm.state.lock().tally
    }

    pub(super) fn stats(&self) -> Stats {
        let (tally, idle, usage) = (
            self.tally(),
            self.allocator.idle(),
            self.supply.ledger.usage(),
        );
        Stats {
            live_bytes: tally.live_bytes,
            peak_live_bytes: tally.peak_live_bytes,
            live_buffers: tally.live_buffers(),
            allocations: tally.allocations,
            held_bytes: usage.held_bytes,
            peak_held_bytes: usage.peak_held_bytes,
            pending_bytes: idle.pending_bytes + self.deferred.bytes(),
            largest_free_range: idle.largest_range,
            driver_calls: usage.driver_calls,
        }
    }

    pub(super) fn spans(&self) -> Vec<Span> {
        let mut spans = self.allocator.spans();
        spans.sort_by_key(|span| (span.region, span.offset));
        let deferred = self.deferred.ids();
        for span in spans
            .iter_mut()
            .filter(|span| span.state == SpanState::Live)
        {
            let id = span.region.wrapping_add(span.offset);
            span.name = self.names.get(id);
            if deferred.contains(&id) {
                span.state = SpanState::Pending;
            }
        }
        spans
    }
}
