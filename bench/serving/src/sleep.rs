//! Sleep and wake of 1 GiB, beside a copy from pinned memory into memory fresh from the driver.

use crate::row::Row;
use anyhow::{Result, ensure};
use std::time::{Duration, Instant};
use stowage::{Backend, Contents, Device, ErrorKind, Policy, Pool, Space};

const BYTES: u64 = 1 << 30;
const BUFFERS: u64 = 16;

pub fn run() -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    for backend in [Backend::Host, Backend::Cuda] {
        match backend.open(0) {
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                rows.push(Row::new(
                    format!("Sleep on {backend}"),
                    format!("skipped: {error}"),
                ));
            }
            device => rows.extend(measure(&device?)?),
        }
    }
    Ok(rows)
}

fn measure(device: &Device) -> Result<[Row; 2]> {
    let (budget, stream) = (
        device.sleepable_budget("model", 2 * BYTES)?,
        device.default_stream()?,
    );
    let pool = Policy::AUTO.pool_in(&budget)?;
    let mut buffers = Vec::new();
    for value in 1..=BUFFERS as u8 {
        buffers.push(pool.allocate(BYTES / BUFFERS)?);
        buffers[usize::from(value) - 1].fill(&stream, value)?;
    }
    let pinned = Pool::builder(device).space(Space::Pinned);
    let mut source = pinned.build(Policy::DIRECT)?.allocate(BYTES)?;
    source.fill(&stream, 1)?;
    let (mut wake, mut copy, mut held) = (Duration::MAX, Duration::MAX, 0);
    for _ in 0..5 {
        budget.sleep(Contents::Keep)?;
        held = held.max(device.usage(Space::Device).held_bytes);
        let start = Instant::now();
        budget.wake()?;
        wake = wake.min(start.elapsed());

        let start = Instant::now();
        let mut fresh = Policy::DIRECT.pool(device)?.allocate(BYTES)?;
        fresh.copy_from(&stream, 0, &source, 0, BYTES)?;
        stream.synchronize()?;
        copy = copy.min(start.elapsed());
    }
    for (buffer, value) in buffers.iter().zip(1..) {
        let mut last = [0];
        buffer.read(&stream, buffer.size() - 1, &mut last)?;
        ensure!(last == [value], "a buffer lost its contents in sleep");
    }
    let (share, ratio) = (
        held as f64 / BYTES as f64 * 100.0,
        wake.div_duration_f64(copy),
    );
    let name = &device.info().name;
    Ok([
        Row::new(format!("1 GiB asleep, {name}"), format!("{share:.1}% held"))
            .target("under 1%", share < 1.0),
        Row::new(
            format!("Waking 1 GiB, {name}"),
            format!("{wake:.0?}, {ratio:.2}x a plain copy"),
        )
        .target("1.5x", ratio <= 1.5)
        .timed(),
    ])
}
