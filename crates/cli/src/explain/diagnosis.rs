//! Why a request failed, from the figures at that moment.

use super::private::{self, Usage};
use super::room::{Limiter, Room, less_context};
use crate::source::is_of_pytorch;
use stowage_models::{EXPANDABLE_PAGE_BYTES, pytorch_segment_size};
use stowage_trace::{Failure, Origin, PrivatePool};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    TooMuchLive,
    /// These many bytes have been left behind, step by step.
    Leak(u64),
    Fragmentation,
    /// Memory lay idle in private pools, which serve nothing else.
    IdleInPrivatePools,
    /// A private pool was asked, and PyTorch did not release its ordinary cache for it.
    CacheKeptFromPrivatePool,
    /// Streams had not finished with memory that was freed.
    PendingFrees,
    /// Most of the idle memory, or a range that was large enough, was kept for other streams.
    KeptForOtherStream,
    /// The driver refused although there seemed to be room.
    Refused,
    /// Of these many bytes that the job once had or could have had, the rest was taken.
    Taken(u64),
}

impl Cause {
    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::TooMuchLive => "too_much_live",
            Self::Leak(_) => "leak",
            Self::Fragmentation => "fragmentation",
            Self::IdleInPrivatePools | Self::CacheKeptFromPrivatePool => "private_pools",
            Self::PendingFrees | Self::KeptForOtherStream => "pending_streams",
            Self::Refused | Self::Taken(_) => "another_process",
        }
    }
}

pub struct Diagnosis {
    pub failure: Failure,
    /// Without what was pending.
    pub live_bytes: u64,
    pub private_pools: Vec<(PrivatePool, Usage)>,
    pub room: Room,
    pub limiter: Option<Limiter>,
    pub cause: Cause,
    /// Whether the figures prove the cause, or only suggest it.
    pub is_proven: bool,
}

impl Diagnosis {
    /// `busy_bytes` were live or pending at the failure, and `peak_live_bytes` before it.
    pub fn of(
        origin: &Origin,
        failure: &Failure,
        [busy_bytes, peak_live_bytes]: [u64; 2],
        private_pools: Vec<(PrivatePool, Usage)>,
    ) -> Self {
        let (room, limiter) = Room::of(origin, failure, busy_bytes, peak_live_bytes);
        let mut diagnosis = Self {
            live_bytes: busy_bytes.saturating_sub(failure.pending_bytes),
            cause: Cause::TooMuchLive,
            is_proven: false,
            failure: failure.clone(),
            private_pools,
            room,
            limiter,
        };
        diagnosis.cause = diagnosis.find_cause(origin);
        let (needed, idle) = (diagnosis.needed_bytes(), diagnosis.idle_bytes());
        diagnosis.is_proven = match diagnosis.cause {
            Cause::Refused => false,
            // The limit is below what was held and asked for, and next to none of that was idle.
            Cause::TooMuchLive
                if limiter.is_some() && idle.is_some_and(|idle| idle <= needed / 100) =>
            {
                true
            }
            Cause::TooMuchLive => {
                room.is_exact() || origin.capacity_bytes.is_some_and(|all| needed > all)
            }
            // A recording does not show what was pending.
            _ if !is_of_pytorch(origin) => false,
            _ => room.is_exact() || idle >= Some(failure.bytes),
        };
        diagnosis
    }

    /// Names a leak as the cause if the job would have fitted without it, and if curing all else
    /// would let the job run less than twice as long.
    pub fn consider_leak(&mut self, leaked_bytes: u64, steps_are_sure: bool) {
        let best_room = match self.cause {
            Cause::Taken(whole) => whole,
            Cause::Refused => self.failure.earlier_peak_held_bytes.unwrap_or(0),
            _ => self.room.bytes(),
        };
        if leaked_bytes > 0 && leaked_bytes >= best_room.abs_diff(self.needed_bytes()) {
            if self.cause == Cause::Refused {
                self.room = Room::AtLeast(best_room);
            }
            (self.cause, self.is_proven) = (Cause::Leak(leaked_bytes), steps_are_sure);
        }
    }

    /// Better packing would have served the request, but perhaps not the `rest` of the job.
    pub fn consider_rest(&mut self, rest_bytes: u64) {
        if self.is_of_packing()
            && self.needed_bytes().saturating_add(rest_bytes) > self.room.bytes()
        {
            self.is_proven = false;
        }
    }

    /// What a perfect allocator would hold.
    pub fn needed_bytes(&self) -> u64 {
        self.live_bytes.saturating_add(self.failure.bytes)
    }

    /// Held, but neither live nor pending.
    pub fn idle_bytes(&self) -> Option<u64> {
        let busy = self.live_bytes + self.failure.pending_bytes;
        self.failure.held_bytes?.checked_sub(busy)
    }

    pub fn private_idle_bytes(&self) -> u64 {
        private::idle_bytes(&self.private_pools)
    }

    /// What PyTorch would have held had the driver agreed.
    pub fn wanted_bytes(&self) -> Option<u64> {
        let segment = pytorch_segment_size(self.failure.bytes);
        Some(self.failure.held_bytes?.saturating_add(segment))
    }

    pub fn is_surely_too_much(&self) -> bool {
        self.cause == Cause::TooMuchLive && self.is_proven
    }

    /// Whether the bytes were there, and the allocator could not use them.
    pub fn is_of_packing(&self) -> bool {
        matches!(self.cause, Cause::Fragmentation | Cause::KeptForOtherStream)
    }

    fn find_cause(&self, origin: &Origin) -> Cause {
        let (failure, room, needed) = (&self.failure, self.room.bytes(), self.needed_bytes());
        let fits_in = |bytes| self.wanted_bytes().is_some_and(|wanted| wanted <= bytes);
        // Expandable segments map whole pages, so they may want one more than a plain segment.
        let page = u64::from(origin.expandable_segments) * EXPANDABLE_PAGE_BYTES;
        if fits_in(room.saturating_sub(page)) && self.limiter.is_none() {
            return Cause::Refused;
        }
        if let Room::Measured(_) = self.room {
            let device = origin.capacity_bytes.map_or(0, less_context);
            let whole = device.max(failure.earlier_peak_held_bytes.unwrap_or(0));
            // Where packing and the loss are each enough to explain it, the larger waste is named.
            let outweighs_idle =
                fits_in(whole) && Some(whole.saturating_sub(room)) > self.idle_bytes();
            if needed <= whole && (needed > room || outweighs_idle) {
                return Cause::Taken(whole);
            }
        }
        let pending = failure.pending_bytes;
        let short_by = self.wanted_bytes().unwrap_or(needed).saturating_sub(room);
        let private_idle = self.private_idle_bytes();
        let other_idle = self.idle_bytes().unwrap_or(0).saturating_sub(private_idle);
        let is_tight = self.room.is_exact()
            && is_too_tight(needed, room)
            && pending.saturating_add(private_idle) < failure.bytes / 2;
        if needed > room || is_tight {
            Cause::TooMuchLive
        } else if pending > 0 && (pending >= failure.bytes || needed.saturating_add(pending) > room)
        {
            Cause::PendingFrees
        } else if (failure.private_pool.is_some() || !self.private_pools.is_empty())
            && failure.empty_segment_bytes >= Some(short_by.max(1))
        {
            Cause::CacheKeptFromPrivatePool
        } else if private_idle > other_idle
            || private_idle >= short_by.max(1) && needed.saturating_add(private_idle) > room
        {
            Cause::IdleInPrivatePools
        } else if origin.stowage_pool.is_none()
            && (failure.largest_range_of_other_streams >= Some(failure.bytes)
                || failure.idle_bytes_of_other_streams > Some(other_idle / 2))
        {
            Cause::KeptForOtherStream
        } else {
            Cause::Fragmentation
        }
    }
}

/// No allocator packs so that under 1% is to spare.
pub fn is_too_tight(needed: u64, room: u64) -> bool {
    needed > room - room / 100
}
