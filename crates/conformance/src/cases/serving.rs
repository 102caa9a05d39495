//! What servers use. A device that lacks an ability must say so.

use crate::check::{Check, noise, refused};
use crate::rig::{MIB, Rig, holds, holds_only};
use stowage_core::{Contents, ErrorKind, Space};
use stowage_pool::Request;

fn check_nothing_is_held(rig: &Rig) -> Check {
    rig.device.trim()?;
    let (objects, bytes) = (rig.driver.objects(), rig.driver.bytes());
    ensure!(
        objects + bytes == 0,
        "{bytes} bytes and {objects} objects are left"
    );
    rig.counters_agree()
}

pub fn a_growable_buffer_keeps_its_place_and_contents(rig: &Rig) -> Check {
    let (pool, stream) = rig.with_data()?;
    let made = pool.growable(Request::new(64 * MIB).stream(&stream));
    if rig.device.info().paging.is_none() {
        return refused(
            made,
            ErrorKind::Unsupported,
            "growing without virtual memory",
        );
    }
    let mut cache = made?;
    let (address, page) = (cache.device_address(), cache.page_size());
    let data = noise(1, 2 * page + 9);
    for (size, part) in [(page - 1, 0), (2 * page + 9, page - 1)] {
        cache.resize(size)?;
        cache.write(&stream, part, &data[part as usize..size as usize])?;
    }
    holds(&cache, &stream, &data, "a grown buffer")?;
    cache.resize(page)?;
    rig.device.trim()?;
    holds(&cache, &stream, &data[..page as usize], "a shrunk buffer")?;
    let held = rig.driver.bytes();
    ensure!(held == page, "a buffer of one page holds {held} bytes");
    ensure!(cache.device_address() == address, "the buffer has moved");
    drop(cache);
    check_nothing_is_held(rig)
}

pub fn a_prefix_is_held_once_and_outlives_its_source(rig: &Rig) -> Check {
    let ((pool, stream), other) = (rig.with_data()?, rig.device.create_stream()?);
    let made = pool.growable(Request::new(64 * MIB).stream(&stream));
    let Some(paging) = rig.device.info().paging else {
        return refused(
            made,
            ErrorKind::Unsupported,
            "a fork without virtual memory",
        );
    };
    let mut source = made?;
    let (page, data) = (source.page_size(), noise(2, 2 * source.page_size() + 9));
    source.resize(data.len() as u64)?;
    source.write(&stream, 0, &data)?;
    let fork = source.fork(&other, data.len() as u64)?;
    let held = rig.driver.bytes();
    ensure!(
        held == if paging.aliasing { 4 } else { 6 } * page,
        "a prefix of two pages, and a page more in each buffer, hold {held} bytes"
    );
    drop(source);
    rig.device.trim()?;
    holds(&fork, &other, &data, "a shared prefix")?;
    drop(fork);
    check_nothing_is_held(rig)
}

pub fn a_sleeping_budget_wakes_as_it_was(rig: &Rig) -> Check {
    let (_, stream) = rig.with_data()?;
    let made = rig.device.sleepable_budget("model", 64 * MIB);
    if rig.device.info().paging.is_none() {
        return refused(made, ErrorKind::Unsupported, "sleep without virtual memory");
    }
    let (budget, data) = (made?, noise(3, 3 * MIB + 1));
    let mut buffer = rig.policy.pool_in(&budget)?.allocate(data.len() as u64)?;
    buffer.write(&stream, 0, &data)?;
    match budget.sleep(Contents::Keep) {
        // A device with no pinned memory has no place for a backup.
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            return holds(&buffer, &stream, &data, "a buffer that could not sleep");
        }
        slept => slept?,
    }
    let held = rig.driver.bytes() - rig.device.usage(Space::Pinned).held_bytes;
    ensure!(held == 0, "{held} bytes are held in sleep");
    refused(
        buffer.fill(&stream, 0),
        ErrorKind::Asleep,
        "a fill in sleep",
    )?;
    budget.wake()?;
    rig.counters_agree()?;
    holds(&buffer, &stream, &data, "a woken buffer")
}

pub fn blocks_parts_and_admitted_buffers_keep_apart(rig: &Rig) -> Check {
    let (pool, stream) = rig.with_data()?;
    let size = rig.device.info().alignment.max(1024);
    let block_pool = pool.blocks(Request::new(size).stream(&stream), 2)?;
    let mut blocks = block_pool.take(3)?;
    let mut admission = pool.admit(Request::new(3 * size).stream(&stream))?;
    let (mut first, mut third) = (admission.allocate(2 * size)?, admission.allocate(size)?);
    let mut second = first.split_off(size)?;
    let mut all = vec![&mut first, &mut second, &mut third];
    all.extend(blocks.iter_mut().filter_map(|block| block.get_mut()));
    for (buffer, value) in all.iter_mut().zip(1..) {
        buffer.fill_range(&stream, 0, size / 2, value)?;
        buffer.copy_within(&stream, size / 2, 0, size / 2)?;
    }
    let event = stream.event()?;
    event.wait()?;
    ensure!(event.is_done()?, "an event that was waited for is not done");
    (all.iter().zip(1..))
        .try_for_each(|(buffer, value)| holds_only(buffer, &stream, value, "a part"))
}
