//! Fills and copies, each against a model on the host.

use crate::check::{Check, Stop, noise, same_bytes};
use crate::rig::{MIB, Rig, holds, holds_only};
use std::ops::Range;
use stowage_core::{Buffer, ErrorKind, Space, Stream};
use stowage_pool::{Pool, Request};

const SIZE: u64 = 4099;
/// Offsets and lengths with each kind of ragged start and end. Drivers favour multiples of four.
const RANGES: [(u64, u64); 10] = [
    (0, SIZE),
    (0, 1),
    (1, 1),
    (1, 2),
    (3, 6),
    (4, 8),
    (8, 7),
    (255, 258),
    (1021, 2051),
    (SIZE - 1, 1),
];

fn span(offset: u64, len: u64) -> Range<usize> {
    offset as usize..(offset + len) as usize
}

/// A buffer of noise, and a copy of that.
fn noisy(pool: &Pool, stream: &Stream, seed: u64, size: u64) -> Check<(Buffer, Vec<u8>)> {
    let mut buffer = pool.allocate(Request::new(size).stream(stream))?;
    let model = noise(seed, size);
    buffer.write(stream, 0, &model)?;
    Ok((buffer, model))
}

pub fn writes_touch_exactly_their_range(rig: &Rig) -> Check {
    let (pool, stream) = rig.with_data()?;
    let (mut buffer, mut model) = noisy(&pool, &stream, 1, SIZE)?;
    for (offset, len) in RANGES {
        let bytes = noise(offset + len + 1, len);
        buffer.write(&stream, offset, &bytes)?;
        model[span(offset, len)].copy_from_slice(&bytes);
        let what = format!("after writing {len} bytes at {offset}");
        holds(&buffer, &stream, &model, &what)?;
    }
    Ok(())
}

pub fn reads_return_exactly_their_range(rig: &Rig) -> Check {
    let (pool, stream) = rig.with_data()?;
    let (buffer, model) = noisy(&pool, &stream, 1, SIZE)?;
    for (offset, len) in RANGES {
        let mut found = vec![0; len as usize];
        buffer.read(&stream, offset, &mut found)?;
        let what = format!("reading {len} bytes at {offset}");
        same_bytes(&found, &model[span(offset, len)], &what)?;
    }
    Ok(())
}

pub fn fills_touch_exactly_their_range(rig: &Rig) -> Check {
    let (pool, stream) = rig.with_data()?;
    let (mut buffer, mut model) = noisy(&pool, &stream, 1, SIZE)?;
    for (value, (offset, len)) in (0xa0..).zip(RANGES) {
        buffer.fill_range(&stream, offset, len, value)?;
        model[span(offset, len)].fill(value);
        let what = format!("after filling {len} bytes at {offset}");
        holds(&buffer, &stream, &model, &what)?;
    }
    Ok(())
}

pub fn copies_touch_exactly_their_range(rig: &Rig) -> Check {
    let (pool, stream) = rig.with_data()?;
    let (source, original) = noisy(&pool, &stream, 1, SIZE)?;
    let (mut buffer, mut model) = noisy(&pool, &stream, 2, SIZE)?;
    for (offset, len) in RANGES {
        let from = SIZE - offset - len;
        buffer.copy_from(&stream, offset, &source, from, len)?;
        model[span(offset, len)].copy_from_slice(&original[span(from, len)]);
        let what = format!("after copying {len} bytes from {from} to {offset}");
        holds(&buffer, &stream, &model, &what)?;
    }
    holds(&source, &stream, &original, "the source of copies")
}

/// Larger than the chunks that a backend is likely to stage through.
pub fn large_transfers_arrive_whole(rig: &Rig) -> Check {
    let size = 17 * MIB + 5;
    let (pool, stream) = rig.with_data()?;
    let (source, model) = noisy(&pool, &stream, 1, size)?;
    let mut buffer = pool.allocate(Request::new(size).stream(&stream))?;
    buffer.fill(&stream, 7)?;
    holds_only(&buffer, &stream, 7, "after a large fill")?;
    buffer.copy_from(&stream, 0, &source, 0, size)?;
    holds(&buffer, &stream, &model, "after a large write and copy")
}

pub fn zeroed_buffers_hold_no_stale_bytes(rig: &Rig) -> Check {
    let (pool, stream) = rig.with_data()?;
    drop(noisy(&pool, &stream, 1, SIZE)?);
    let buffer = pool.allocate(Request::new(SIZE).stream(&stream).zeroed(true))?;
    holds_only(&buffer, &stream, 0, "a zeroed buffer")
}

pub fn pinned_memory_stages_both_ways(rig: &Rig) -> Check {
    let (pool, stream) = rig.with_data()?;
    let request = Request::new(SIZE).stream(&stream);
    let staging = Pool::builder(&rig.device)
        .space(Space::Pinned)
        .build(rig.policy)
        .and_then(|pinned| Ok((pinned.allocate(request)?, pinned.allocate(request)?)));
    let (mut up, mut down) = match staging {
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            return Err(Stop::Skip(error.to_string()));
        }
        other => other?,
    };
    let held = [Space::Device, Space::Pinned].map(|space| rig.device.usage(space).held_bytes);
    ensure!(
        held[0] == 0 && held[1] >= 2 * SIZE,
        "pinned buffers are counted as {held:?} bytes of device and pinned memory"
    );
    let mut model = noise(1, SIZE);
    match up.host_address() {
        Some(_) => up.as_mut_slice()?.copy_from_slice(&model),
        None => up.write(&stream, 0, &model)?,
    }
    let shows = |pinned: &mut Buffer, model: &[u8], what| match pinned.host_address() {
        Some(_) => same_bytes(pinned.as_mut_slice()?, model, what),
        None => holds(pinned, &stream, model, what),
    };
    let mut buffer = pool.allocate(request)?;
    buffer.copy_from(&stream, 0, &up, 0, SIZE)?;
    down.copy_from(&stream, 0, &buffer, 0, SIZE)?;
    shows(&mut down, &model, "up and down again")?;
    down.fill_range(&stream, 3, 9, 0xee)?;
    down.copy_from(&stream, 101, &up, 7, 50)?;
    down.write(&stream, 201, &[1, 2, 3])?;
    model.copy_within(7..57, 101);
    model[3..12].fill(0xee);
    model[201..204].copy_from_slice(&[1, 2, 3]);
    holds(&down, &stream, &model, "reading pinned memory")?;
    shows(&mut down, &model, "changing pinned memory")
}

pub fn copies_cross_devices(rig: &Rig) -> Check {
    let (pool, stream) = rig.with_data()?;
    let other = rig.second_device()?;
    let (source, model) = noisy(&rig.policy.pool(&other)?, &other.create_stream()?, 1, SIZE)?;
    let mut buffer = pool.allocate(Request::new(SIZE - 3).stream(&stream))?;
    buffer.copy_from(&stream, 0, &source, 3, SIZE - 3)?;
    holds(&buffer, &stream, &model[3..], "a copy from another device")
}
