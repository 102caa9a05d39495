//! Counters.

use crate::status::{StowageStatus, call, given};
use crate::{StowageDevice, sized};
use std::sync::atomic::Ordering::Relaxed;
use stowage::Pool;

/// A device's counters. Later versions may add fields at the end.
#[repr(C)]
#[derive(Debug)]
pub struct StowageStats {
    /// Set this to sizeof(StowageStats) before the call.
    pub struct_size: usize,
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
    /// The largest cached range.
    pub largest_free_range: u64,
    /// The regions or physical pieces made, moved or released.
    pub driver_calls: u64,
    /// The most that may be held: the limit, or else the device's memory.
    pub limit_bytes: u64,
    /// The foreign and repeated frees so far.
    pub refused_frees: u64,
    /// The bytes of all offloaded weights of the whole device. The figures above leave them out.
    pub offloaded_bytes: u64,
    /// The part of those that is on the device now.
    pub resident_bytes: u64,
    /// The bytes of offloaded weights that have been copied to the device.
    pub uploaded_bytes: u64,
}

/// Reads the counters.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_stats(
    device: Option<&StowageDevice>,
    stats: *mut StowageStats,
) -> StowageStatus {
    call(|| {
        let device = given(device, "device")?;
        let (pool, now) = (&device.pool, device.source.stats());
        let of_budget = pool.budget().and_then(|budget| budget.usage().limit);
        let limits = [of_budget, pool.device().usage(pool.space()).limit];
        let limit = limits
            .into_iter()
            .flatten()
            .filter(|&limit| limit != u64::MAX)
            .min();
        let metrics = pool.device().metrics();
        let figures = StowageStats {
            struct_size: size_of::<StowageStats>(),
            live_bytes: now.live_bytes,
            peak_live_bytes: now.peak_live_bytes,
            live_buffers: now.live_buffers,
            allocations: now.allocations,
            held_bytes: now.held_bytes,
            peak_held_bytes: now.peak_held_bytes,
            pending_bytes: now.pending_bytes,
            largest_free_range: now.largest_free_range,
            driver_calls: now.driver_calls,
            limit_bytes: limit.unwrap_or(pool.device().info().total_memory),
            refused_frees: device.refused_frees.load(Relaxed),
            offloaded_bytes: metrics.offloaded_bytes,
            resident_bytes: metrics.resident_bytes,
            uploaded_bytes: metrics.uploaded_bytes,
        };
        // SAFETY: the caller's promise.
        unsafe { sized::write(stats, "stats", &figures) }
    })
}

/// Starts the peaks again from the present figures.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_reset_peaks(device: Option<&StowageDevice>) -> StowageStatus {
    call(|| {
        given(device, "device")?
            .source
            .pools()
            .for_each(Pool::reset_peaks);
        Ok(())
    })
}
