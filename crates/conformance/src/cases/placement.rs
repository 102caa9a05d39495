//! Where buffers go, and the requests that go nowhere.

use crate::check::{Check, refused};
use crate::rig::{MIB, Rig, holds_only};
use stowage_core::{Buffer, ErrorKind};
use stowage_pool::Request;

/// The buffer's address or, without one, its offset.
fn place(buffer: &Buffer) -> u64 {
    buffer.device_address().unwrap_or(buffer.offset())
}

pub fn live_buffers_never_overlap(rig: &Rig) -> Check {
    let (pool, stream) = (rig.pool()?, rig.device.create_stream()?);
    let mut random = fastrand::Rng::with_seed(1);
    let mut live: Vec<(Buffer, u8)> = Vec::new();
    let start = |buffer: &Buffer| buffer.device_address().unwrap_or(buffer.id());
    for value in 1..=120 {
        if live.len() == 24 {
            live.swap_remove(random.usize(..24));
        }
        let most = 1 << random.u32(..=21);
        let mut new = pool.allocate(Request::new(random.u64(1..=most)).stream(&stream))?;
        for (old, _) in &live {
            ensure!(
                start(old) + old.size() <= start(&new) || start(&new) + new.size() <= start(old),
                "{new:?} at {:#x} overlaps {old:?} at {:#x}",
                start(&new),
                start(old)
            );
        }
        if rig.device.has_transfers() {
            new.fill(&stream, value)?;
        }
        live.push((new, value));
    }
    if rig.device.has_transfers() {
        for (buffer, value) in &live {
            holds_only(buffer, &stream, *value, "after filling other buffers")?;
        }
    }
    Ok(())
}

pub fn buffers_are_aligned_as_asked(rig: &Rig) -> Check {
    let (pool, mut live) = (rig.pool()?, Vec::new());
    for asked in [1, 16, 512, 4096, 1 << 16, 4 * MIB] {
        for size in [1, 257, 5000] {
            let buffer = pool.allocate(Request::new(size).alignment(asked))?;
            let (place, due) = (place(&buffer), asked.max(rig.device.info().alignment));
            ensure!(
                buffer.size() == size && place.is_multiple_of(due),
                "{size} bytes aligned to {due} came as {buffer:?} at {place:#x}"
            );
            live.push(buffer);
        }
    }
    Ok(())
}

pub fn zero_bytes_need_no_driver(rig: &Rig) -> Check {
    let (pool, stream) = (rig.pool()?, rig.device.create_stream()?);
    let before = (pool.stats(), rig.driver.requests());
    for alignment in [1, 4096] {
        let mut empty = pool.allocate(Request::new(0).alignment(alignment).zeroed(true))?;
        ensure!(empty.is_empty(), "0 bytes came as {empty:?}");
        empty.write(&stream, 0, &[])?;
        empty.read(&stream, 0, &mut [])?;
        empty.free()?;
    }
    let after = (pool.stats(), rig.driver.requests());
    ensure!(
        after == before,
        "counters went from {before:?} to {after:?}"
    );
    Ok(())
}

pub fn absurd_requests_change_nothing(rig: &Rig) -> Check {
    let pool = rig.pool()?;
    let before = (pool.stats(), rig.driver.requests());
    let too_large = rig.device.info().largest_allocation.max(1 << 62);
    for size in [u64::MAX, u64::MAX - 254, too_large.saturating_add(1)] {
        refused(pool.allocate(size), ErrorKind::TooLarge, "a huge size")?;
    }
    for alignment in [0, 3, 1 << 63] {
        let result = pool.allocate(Request::new(1).alignment(alignment));
        refused(result, ErrorKind::InvalidInput, "a bad alignment")?;
    }
    ensure!(
        pool.allocate_array::<u64>(1 << 61).is_err(),
        "an array whose size overflows was allocated"
    );
    let after = (pool.stats(), rig.driver.requests());
    ensure!(
        after == before,
        "counters went from {before:?} to {after:?}"
    );
    let (mut buffer, stream) = (pool.allocate(1024)?, rig.device.create_stream()?);
    for (offset, len) in [(1024, 1), (1, 1024), (u64::MAX, 2)] {
        let result = buffer.fill_range(&stream, offset, len, 0);
        refused(result, ErrorKind::InvalidInput, "a fill out of bounds")?;
    }
    Ok(())
}
