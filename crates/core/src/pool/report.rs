//! Why a request did not fit.

use super::{Shared, names};
use crate::device::Ledger;
use crate::{Error, Need, Size, Space};
use std::fmt;

/// The figures behind an out-of-memory error. Byte counts cover all pools under the limit that was
/// met: the budget's if that is full, and otherwise the device's.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct OutOfMemory {
    /// The device, as `cuda:0`.
    pub device: String,
    /// The space that was asked.
    pub space: Space,
    /// The bytes asked for.
    pub requested_bytes: u64,
    /// The name of the buffer asked for.
    pub name: Option<String>,
    /// The limit, if one is set.
    pub limit: Option<u64>,
    /// The call or setting that the limit came from.
    pub limit_set_by: Option<String>,
    /// The bytes of live buffers.
    pub live_bytes: u64,
    /// Held bytes that are neither live nor pending: free ranges and padding.
    pub cached_bytes: u64,
    /// Freed bytes that a stream may still be touching.
    pub pending_bytes: u64,
    /// Bytes charged from outside the pools.
    pub charged_bytes: u64,
    /// The largest cached range of the pool that was asked.
    pub largest_free_range: u64,
    /// What the driver says is free, where it knows.
    pub driver_free_bytes: Option<u64>,
    /// The names with the most live bytes, largest first.
    pub holders: Vec<Holder>,
    /// What stood in the way.
    pub cause: Cause,
    refusal: Option<String>,
}

/// The live buffers of one name.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Holder {
    /// The name.
    pub name: String,
    /// Their bytes.
    pub bytes: u64,
    /// Their number.
    pub buffers: u64,
}

/// The main reason for an out-of-memory error.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// What is live and what was asked do not fit together, however they are packed.
    TooMuchLive,
    /// Enough bytes are idle, but in pieces that cannot be joined or given back.
    Fragmentation,
    /// Enough has been freed, but streams have not finished with it.
    PendingStreams,
    /// The driver refused although the limit and the device's size allow it.
    AnotherProcess,
}

impl Shared {
    pub(super) fn explain(&self, need: &Need<'_>, refusal: &Error) -> OutOfMemory {
        let device = &self.supply.device;
        let size = self.supply.round_size(need.size);
        let limited = self
            .supply
            .ledger
            .chain()
            .filter(|ledger| ledger.limit().is_some())
            .min_by_key(|ledger| ledger.room());
        let by_limit = refusal.is_refusal_by_limit();
        let ledger: &Ledger = limited
            .filter(|_| by_limit)
            .unwrap_or(device.ledger(self.supply.space));
        let pools = device.pools_under(ledger);
        let (mut live_bytes, mut pending_bytes, mut pooled) = (0, 0, 0);
        for stats in pools.iter().map(|pool| pool.stats()) {
            live_bytes += stats.live_bytes;
            pending_bytes += stats.pending_bytes;
            pooled += stats.held_bytes;
        }
        let limit = ledger.limit();
        let charged_bytes = ledger.usage().held_bytes.saturating_sub(pooled);
        let capacity = limit
            .as_ref()
            .filter(|_| by_limit)
            .map_or(device.info().total_memory, |limit| limit.bytes);
        let unavoidable = live_bytes + charged_bytes + need.size;
        let cause = if unavoidable > capacity {
            Cause::TooMuchLive
        } else if !by_limit && pooled + charged_bytes + size <= capacity {
            Cause::AnotherProcess
        } else if pending_bytes >= need.size || unavoidable + pending_bytes > capacity {
            Cause::PendingStreams
        } else {
            Cause::Fragmentation
        };
        OutOfMemory {
            device: device.info().to_string(),
            space: self.supply.space,
            requested_bytes: need.size,
            name: need.name.map(Into::into),
            limit: limit.as_ref().map(|limit| limit.bytes),
            limit_set_by: limit.map(|limit| limit.origin.to_string()),
            live_bytes,
            cached_bytes: pooled.saturating_sub(live_bytes + pending_bytes),
            pending_bytes,
            charged_bytes,
            largest_free_range: self.allocator.idle().largest_range,
            driver_free_bytes: device
                .free_memory()
                .filter(|_| self.supply.space == Space::Device),
            holders: names::largest(pools.iter().flat_map(|pool| pool.names.holders())),
            cause,
            refusal: (!by_limit).then(|| refusal.to_string()),
        }
    }
}

impl OutOfMemory {
    /// The one thing to try.
    pub fn advice(&self) -> String {
        match (self.cause, self.limit) {
            (Cause::TooMuchLive, Some(limit)) if self.refusal.is_none() => {
                let needed = self.live_bytes + self.charged_bytes + self.requested_bytes;
                format!("free {} or raise the limit by as much", Size(needed.saturating_sub(limit)))
            }
            (Cause::TooMuchLive, _) => "use a smaller batch or model".into(),
            (Cause::Fragmentation, _) => "mark buffers that outlive a step as long-lived, and use the paged pool where there is one".into(),
            (Cause::PendingStreams, _) => "synchronise the streams, or retry with a longer retry timeout".into(),
            (Cause::AnotherProcess, _) => "stop what else uses the device, or give each user of it a limit".into(),
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::TooMuchLive => "too much is live",
            Self::Fragmentation => "the idle memory is fragmented",
            Self::PendingStreams => "freed memory is waiting for its streams",
            Self::AnotherProcess => "another process or library holds the memory",
        })
    }
}

impl fmt::Display for Holder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.name, Size(self.bytes))?;
        if self.buffers > 1 {
            write!(f, " in {} buffers", self.buffers)?;
        }
        Ok(())
    }
}

impl fmt::Display for OutOfMemory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pinned = if self.space == Space::Device {
            String::new()
        } else {
            format!("{} ", self.space)
        };
        write!(
            f,
            "out of {pinned}memory on {} asking for {}",
            self.device,
            Size(self.requested_bytes)
        )?;
        if let Some(name) = &self.name {
            write!(f, " ({name:?})")?;
        }
        write!(f, ": {}\n  limit:   ", self.cause)?;
        match (self.limit, &self.limit_set_by) {
            (Some(limit), Some(origin)) => write!(f, "{}, set by {origin}", Size(limit))?,
            _ => f.write_str("none")?,
        }
        let [live, cached, pending] =
            [self.live_bytes, self.cached_bytes, self.pending_bytes].map(Size);
        write!(
            f,
            "\n  held:    {live} live, {cached} cached, {pending} pending"
        )?;
        if self.charged_bytes != 0 {
            write!(f, ", {} charged from outside", Size(self.charged_bytes))?;
        }
        write!(f, "; largest free range {}", Size(self.largest_free_range))?;
        if let Some(refusal) = &self.refusal {
            write!(f, "\n  driver:  {refusal}")?;
            if let Some(free) = self.driver_free_bytes {
                write!(f, "; {} free", Size(free))?;
            }
        }
        if !self.holders.is_empty() {
            let holders: Vec<_> = self.holders.iter().map(Holder::to_string).collect();
            write!(f, "\n  largest: {}", holders.join(", "))?;
        }
        write!(f, "\n  try:     {}", self.advice())
    }
}
