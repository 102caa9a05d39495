//! The executor's facts and plain allocations.

use crate::check::{Check, need};
use crate::rig::{Backend, MIB};
use stowage_core::{Executor, Space};

pub fn facts_are_consistent<E: Executor>(backend: &Backend<E>) -> Check {
    let info = backend.executor.info();
    ensure!(
        !info.platform.is_empty() && !info.name.is_empty(),
        "the platform or the device has no name"
    );
    ensure!(
        (1..=info.total_memory).contains(&info.largest_allocation),
        "the largest allocation is not within the total memory: {info:?}"
    );
    ensure!(
        info.region_alignment.is_power_of_two() && info.region_alignment >= info.alignment,
        "the region alignment is not a power of two from the alignment up: {info:?}"
    );
    let free = backend.executor.free_memory().unwrap_or(0);
    ensure!(free <= info.total_memory, "{free} bytes free on {info:?}");
    if backend.executor.virtual_memory().is_some() {
        ensure!(
            info.paging.is_some_and(|paging| {
                paging.page_size.is_power_of_two()
                    && paging.preferred_page_size.is_power_of_two()
                    && paging.preferred_page_size >= paging.page_size
            }),
            "virtual memory needs page sizes that are powers of two: {info:?}"
        );
    }
    Ok(())
}

pub fn sizes_round_up_once<E: Executor>(backend: &Backend<E>) -> Check {
    let alignment = backend.executor.info().alignment;
    for space in [Space::Device, Space::Pinned] {
        for size in (4..44).flat_map(|bits| [1u64 << bits, (1 << bits) + 1]) {
            let size = size.next_multiple_of(alignment);
            let once = backend.executor.round_size(size, space);
            let twice = backend.executor.round_size(once, space);
            ensure!(
                once >= size && twice == once,
                "{size} bytes of {space} memory round to {once}, and then to {twice}"
            );
        }
    }
    Ok(())
}

pub fn regions_are_aligned_as_reported<E: Executor>(backend: &Backend<E>) -> Check {
    let (executor, info) = (&*backend.executor, backend.executor.info());
    let mut regions = Vec::new();
    for units in [1, 3, 1, 17, 5, 4099] {
        let size = executor.round_size(units * info.alignment.min(4096), Space::Device);
        regions.push(executor.allocate(size, Space::Device)?);
    }
    let addresses: Vec<_> = (regions.iter())
        .filter_map(|region| executor.device_address(region))
        .collect();
    for region in regions {
        // SAFETY: it is this executor's, and no work was queued on it.
        unsafe { executor.free(region) }?;
    }
    need(addresses.first(), "the memory has no address")?;
    let alignment = info.region_alignment;
    for address in addresses {
        ensure!(
            address.is_multiple_of(alignment),
            "the region at {address:#x} is not aligned to {alignment}"
        );
    }
    Ok(())
}

pub fn freed_memory_returns_to_the_driver<E: Executor>(backend: &Backend<E>) -> Check {
    const ROUNDS: u64 = 8;
    let executor = &*backend.executor;
    let free_memory = || need(executor.free_memory(), "the driver reports no free memory");
    let size = executor.round_size(8 * MIB, Space::Device);
    let mut lost = 0;
    // Other processes allocate too, but a leak shows on every attempt.
    for _ in 0..3 {
        let before = free_memory()?;
        for _ in 0..ROUNDS {
            let region = executor.allocate(size, Space::Device)?;
            // SAFETY: it is this executor's, and no work was queued on it.
            unsafe { executor.free(region) }?;
        }
        lost = before.saturating_sub(free_memory()?);
        if lost < ROUNDS * size / 2 {
            break;
        }
    }
    ensure!(
        lost < ROUNDS * size / 2,
        "the driver has {lost} bytes fewer after {ROUNDS} allocations were freed"
    );
    Ok(())
}
