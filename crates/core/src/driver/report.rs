//! Why a request did not fit.

use super::{Size, Space};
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
    /// Held bytes that are neither live nor pending: free ranges, and what alignment skips.
    pub cached_bytes: u64,
    /// The bytes by which live buffers' own regions are larger than was asked.
    pub padding_bytes: u64,
    /// Freed bytes that a stream may still be touching.
    pub pending_bytes: u64,
    /// Bytes charged from outside the pools.
    pub charged_bytes: u64,
    /// Bytes that lie idle in an engine's private pools, which serve nothing else.
    pub private_idle_bytes: u64,
    /// The bytes of all offloaded weights, wherever they are.
    pub offloaded_bytes: u64,
    /// The part of those that could not leave the device, since work or a graph is using it.
    pub resident_bytes: u64,
    /// The bytes of offloaded weights that have been copied to the whole device so far.
    pub uploaded_bytes: u64,
    /// The largest cached range of the pool that was asked.
    pub largest_free_range: u64,
    /// What the driver says is free, where it knows.
    pub driver_free_bytes: Option<u64>,
    /// The names with the most live bytes, largest first.
    pub holders: Vec<Holder>,
    /// The live bytes of buffers that have no name.
    pub unnamed_bytes: u64,
    /// The other processes of the group that hold the most, if they were in the way.
    pub neighbours: Vec<Neighbour>,
    /// What stood in the way.
    pub cause: Cause,
    /// What the driver said, if it was the one to refuse.
    pub(crate) refusal: Option<String>,
    /// Whether the device has virtual memory that the pool does not use.
    pub(crate) could_page: bool,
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

/// Another process that shares the device's limit.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct Neighbour {
    /// Its id, as it sees that itself. It is zero if the process has not described itself.
    pub pid: u32,
    /// Its command line.
    pub command: String,
    /// What it counts for in the group: what it holds, or its guaranteed share if that is more.
    pub bytes: u64,
    /// The name that has the most of its live bytes.
    pub largest_holder: Option<String>,
}

/// The main reason for an out-of-memory error.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// What is live and what was asked do not fit together, or would leave under 1% to spare,
    /// which is tighter than any pool packs.
    TooMuchLive,
    /// Enough bytes are idle, but in pieces that cannot be joined or given back.
    Fragmentation,
    /// Enough has been freed, but streams have not finished with it.
    PendingStreams,
    /// The driver refused although the limit and the device's size allow it, or other processes of
    /// the group hold the room.
    AnotherProcess,
    /// Enough bytes are idle, but nothing can go back to the driver while a graph capture is open,
    /// nor a finished capture's memory while its graph may run.
    GraphCapture,
    /// The process could reserve no more addresses.
    AddressSpace,
    /// Enough bytes are idle, but in PyTorch's pools for graphs and `MemPool`s.
    PrivatePools,
}

impl OutOfMemory {
    /// Takes account of what is idle inside buffers that an engine cuts its own blocks from.
    #[doc(hidden)]
    pub fn with_private_idle(mut self, bytes: u64) -> Self {
        self.private_idle_bytes = bytes.min(self.live_bytes);
        self.live_bytes -= self.private_idle_bytes;
        // Without a limit, the room is what the driver has free.
        let needed =
            self.live_bytes + self.padding_bytes + self.charged_bytes + self.requested_bytes;
        let would_fit = match self.limit.filter(|_| self.refusal.is_none()) {
            Some(limit) => needed <= limit,
            None => {
                let room = self.driver_free_bytes.unwrap_or(0) + self.cached_bytes;
                self.requested_bytes <= room + self.private_idle_bytes
            }
        };
        let is_most_of_the_idle = self.private_idle_bytes > self.cached_bytes;
        if self.cause == Cause::TooMuchLive && would_fit && is_most_of_the_idle {
            self.cause = Cause::PrivatePools;
        }
        self
    }

    /// The one thing to try.
    pub fn advice(&self) -> String {
        let advice = match (self.cause, self.limit) {
            (Cause::AnotherProcess, _) if self.refusal.is_none() => {
                "raise the group's limit, or give this process a guaranteed share (group_share)"
            }
            (Cause::TooMuchLive, Some(limit)) if self.refusal.is_none() => {
                let kept = self.live_bytes
                    + self.private_idle_bytes
                    + self.padding_bytes
                    + self.charged_bytes;
                let excess = match (kept + self.requested_bytes).saturating_sub(limit) {
                    0 => self.requested_bytes.max(limit / 100),
                    excess => excess,
                };
                return format!("free {} or raise the limit by as much", Size(excess));
            }
            (Cause::TooMuchLive, _) => "use a smaller batch or model",
            (Cause::Fragmentation, _) if self.could_page => {
                "use the paged pool (pool=paged), or mark buffers that outlive a step as long-lived"
            }
            (Cause::Fragmentation, _) => "mark buffers that outlive a step as long-lived",
            (Cause::PendingStreams, _) => {
                "synchronise the streams, or retry with a longer retry timeout"
            }
            (Cause::AnotherProcess, _) => {
                "stop what else uses the device, or give each user of it a limit"
            }
            (Cause::GraphCapture, _) => {
                "free buffers before a capture opens, and drop the reservations of unused graphs"
            }
            (Cause::AddressSpace, _) => "raise `ulimit -v`, or use the bfc pool",
            (Cause::PrivatePools, _) => {
                "delete the graphs and MemPools that are done with, or let graphs share a pool"
            }
        };
        advice.into()
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::TooMuchLive => "too much is live",
            Self::Fragmentation => "the idle memory is fragmented",
            Self::PendingStreams => "freed memory is waiting for its streams",
            Self::AnotherProcess => "another process or library holds the memory",
            Self::GraphCapture => "a graph capture keeps idle memory from being released",
            Self::AddressSpace => "the process has run out of address space",
            Self::PrivatePools => "idle memory is kept in private pools",
        })
    }
}

impl Holder {
    #[doc(hidden)]
    pub fn new(name: String, bytes: u64, buffers: u64) -> Self {
        Self {
            name,
            bytes,
            buffers,
        }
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

impl fmt::Display for Neighbour {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.pid {
            0 => write!(f, "a process has {}", Size(self.bytes))?,
            pid => write!(
                f,
                "process {pid} {:?} has {}",
                self.command,
                Size(self.bytes)
            )?,
        }
        (self.largest_holder.iter()).try_for_each(|name| write!(f, ", led by {name:?}"))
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
        if self.padding_bytes != 0 {
            write!(f, ", {} padding", Size(self.padding_bytes))?;
        }
        if self.private_idle_bytes != 0 {
            write!(
                f,
                ", {} idle in private pools",
                Size(self.private_idle_bytes)
            )?;
        }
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
        if self.offloaded_bytes != 0 {
            let [resident, all, uploaded] = [
                self.resident_bytes,
                self.offloaded_bytes,
                self.uploaded_bytes,
            ]
            .map(Size);
            write!(
                f,
                "\n  weights: {resident} resident, of {all} offloaded; {uploaded} uploaded so far"
            )?;
        }
        if !self.holders.is_empty() {
            let holders: Vec<_> = self.holders.iter().map(Holder::to_string).collect();
            write!(f, "\n  largest: {}", holders.join(", "))?;
            if self.unnamed_bytes != 0 {
                write!(f, "; {} has no name", Size(self.unnamed_bytes))?;
            }
        }
        for neighbour in &self.neighbours {
            write!(f, "\n  group:   {neighbour}")?;
        }
        write!(f, "\n  try:     {}", self.advice())
    }
}
