//! The budget that the calling thread's requests go to, and the budget that a buffer came from.

use super::buffers::StowageAdaptorBuffer;
use crate::status::{StowageStatus, call};
use crate::{StowageDevice, scope};
use stowage::{Buffer, Space};

/// Counts what all threads have entered, and is read atomically. At zero, no thread is in a budget.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_adaptor_scope_entries() -> *const usize {
    scope::ENTRIES.as_ptr()
}

/// The id of the thread's budget on a device, or 0 if it is in none. Given a budget, that one's id.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_adaptor_budget_id(device: &StowageDevice) -> u64 {
    match scope::is_empty() {
        true => device.source.id,
        false => scope::source(&device.source).id,
    }
}

/// Says whether the thread is in a budget that can sleep.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_adaptor_budget_can_sleep(device: &StowageDevice) -> bool {
    scope::source(&device.source).can_sleep
}

/// Fails as a request would if the thread's budget is asleep.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_adaptor_check_awake(device: &StowageDevice) -> StowageStatus {
    call(|| match scope::source(&device.source) {
        source if source.can_sleep => Ok(source.pool.allocate(0).map(drop)?),
        _ => Ok(()),
    })
}

/// The id of the budget that a buffer came from, or 0.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn stowage_adaptor_budget_of(
    device: &StowageDevice,
    buffer: *const StowageAdaptorBuffer,
) -> u64 {
    // SAFETY: it holds a buffer, which stays where it is meanwhile.
    (device.family).source_of(unsafe { &*buffer.cast::<Buffer>() }.region_id())
}

/// The same for a segment or an address from stowage_allocate_with. It is 0 for any other address.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_adaptor_budget_at(device: &StowageDevice, address: u64) -> u64 {
    (device.table.region_id(address)).map_or(0, |region| device.family.source_of(region))
}

/// Lowers the driver's counts of free and total memory to what `limit` allows the device, and to
/// what the thread's budget allows.
#[unsafe(no_mangle)]
pub extern "C" fn stowage_adaptor_limit_memory_info(
    device: &StowageDevice,
    limit: u64,
    free: &mut usize,
    total: &mut usize,
) {
    let usage = device.pool.device().usage(Space::Device);
    // What the other processes of a group hold is not free either.
    *free = usage.group_room.unwrap_or(u64::MAX).min(*free as u64) as usize;
    let whole = (limit, usage.held_bytes);
    let budget = scope::source(&device.source).pool.budget();
    let share = budget.map(|budget| budget.usage());
    let share = share.and_then(|usage| Some((usage.limit?, usage.held_bytes)));
    for (limit, held) in std::iter::once(whole).chain(share) {
        *free = limit.saturating_sub(held).min(*free as u64) as usize;
        *total = limit.min(*total as u64) as usize;
    }
}
