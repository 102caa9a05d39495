//! Counters, as plain data.

use stowage_core::internal::Client;
/// A pool's counters. While other threads work, they are read at slightly different moments.
///
/// Growable buffers count with their whole pages. If a pool has both those and ordinary buffers,
/// whose peaks may have come at different times, its peaks are upper bounds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
#[non_exhaustive]
pub struct Stats {
    /// The bytes asked for by the buffers that exist now.
    pub live_bytes: u64,
    /// The most that `live_bytes` has been.
    pub peak_live_bytes: u64,
    /// The buffers that exist now, not counting empty ones.
    pub live_buffers: u64,
    /// The buffers ever handed out, not counting empty ones.
    pub allocations: u64,
    /// The bytes held from the driver: live, cached and pending.
    pub held_bytes: u64,
    /// The most that `held_bytes` has been.
    pub peak_held_bytes: u64,
    /// Freed bytes that a stream may still be touching.
    pub pending_bytes: u64,
    /// The largest cached range. Among very many of about that size, it is the largest of a sample.
    pub largest_free_range: u64,
    /// The regions or physical pieces made, moved or released.
    pub driver_calls: u64,
}

impl Stats {
    pub(super) fn of(client: &dyn Client, peak_live_bytes: u64, pending_bytes: u64) -> Self {
        let (activity, usage) = (client.activity(), client.ledger().usage());
        let live_bytes = activity.live_bytes.min(usage.held_bytes);
        Self {
            live_bytes,
            peak_live_bytes: peak_live_bytes.max(live_bytes),
            live_buffers: activity.allocations.saturating_sub(activity.frees),
            allocations: activity.allocations,
            held_bytes: usage.held_bytes,
            peak_held_bytes: usage.peak_held_bytes,
            pending_bytes,
            largest_free_range: 0,
            driver_calls: usage.driver_calls,
        }
    }

    /// The counters of two pools together. No peak is above `ceiling`, the most that both have held.
    #[must_use]
    pub fn plus(&self, other: &Self, ceiling: u64) -> Self {
        Self {
            live_bytes: self.live_bytes + other.live_bytes,
            peak_live_bytes: (self.peak_live_bytes + other.peak_live_bytes).min(ceiling),
            live_buffers: self.live_buffers + other.live_buffers,
            allocations: self.allocations + other.allocations,
            held_bytes: self.held_bytes + other.held_bytes,
            peak_held_bytes: (self.peak_held_bytes + other.peak_held_bytes).min(ceiling),
            pending_bytes: self.pending_bytes + other.pending_bytes,
            largest_free_range: self.largest_free_range.max(other.largest_free_range),
            driver_calls: self.driver_calls + other.driver_calls,
        }
    }
}
