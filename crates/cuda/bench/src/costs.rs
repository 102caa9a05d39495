//! What the driver's calls take, beside what the `dry` device assumes of them.

use crate::replay::free_memory;
use crate::spin::Spin;
use anyhow::{Context, Result};
use std::time::{Duration, Instant};
use stowage_core::{Executor, Space, VirtualMemory};
use stowage_cuda::Cuda;
use stowage_host::Dry;

/// The smallest and the largest piece that `paged` uses on CUDA.
const SIZES: [u64; 2] = [2 << 20, 20 << 20];
/// Calls may get slower with the number of pieces that are mapped already.
const CROWDS: [u64; 2] = [1000, 20_000];
/// Far longer than the calls take, unless they wait for it.
const KERNEL_TIME: Duration = Duration::from_millis(200);
const PIECES: u64 = 32;
const CALLS: [&str; 8] = [
    "Create a piece",
    "Map it",
    "Map it at a second address",
    "Unmap that address",
    "Unmap its last address",
    "Destroy it",
    "Allocate a region",
    "Free a region",
];

pub fn print(cuda: &Cuda) -> Result<()> {
    if cuda.info().paging.is_none() {
        println!("skipped the costs of calls: the device has no virtual memory");
        return Ok(());
    }
    let (dry, start, spin) = (Dry::new(0), Instant::now(), Spin::load()?);
    let measure = |size, spin| microseconds(cuda, size, || start.elapsed(), spin).map(Some);
    let assumed = microseconds(&dry, SIZES[0], || dry.modelled_driver_time(), None)?;
    let mut columns = vec![
        Some(assumed),
        measure(SIZES[0], None)?,
        measure(SIZES[1], None)?,
    ];
    for count in CROWDS {
        columns.push(match (count + 2 * PIECES) * SIZES[0] < free_memory()? {
            true => among(cuda, count, || measure(SIZES[0], None))?,
            false => None,
        });
    }
    columns.push(measure(SIZES[0], Some(&spin))?);
    println!(
        "\nMicroseconds of a call: the mean of {PIECES}, and the slowest. Pieces have 2 MiB.\n"
    );
    let [few, many] = CROWDS.map(|count| format!("Among {count} pieces"));
    println!("| Call | Assumed by dry | Alone | Of 20 MiB | {few} | {many} | Under a kernel |");
    println!("{}|", "|---".repeat(1 + columns.len()));
    for (at, call) in CALLS.iter().enumerate() {
        let cell = |times: &Option<Vec<[f64; 2]>>| match times {
            Some(times) => format!("{:.0}, {:.0}", times[at][0], times[at][1]),
            None => "no room".into(),
        };
        println!(
            "| {call} | {} |",
            Vec::from_iter(columns.iter().map(cell)).join(" | ")
        );
    }
    Ok(())
}

/// Calls `measure` while so many other pieces are mapped.
fn among<T>(cuda: &Cuda, count: u64, measure: impl FnOnce() -> Result<T>) -> Result<T> {
    let (size, addresses) = (SIZES[0], cuda.reserve(count * SIZES[0])?);
    let pieces = (0..count)
        .map(|_| cuda.create(size))
        .collect::<Result<Vec<_>, _>>()?;
    // SAFETY: the pieces fill the new reservation, and no work touches it.
    unsafe {
        cuda.map(&Vec::from_iter(&pieces), (&addresses, 0))?;
        let result = measure();
        for (at, piece) in (0..).zip(pieces) {
            cuda.unmap(&piece, (&addresses, at * size))?;
            cuda.destroy(piece)?;
        }
        cuda.free(addresses)?;
        result
    }
}

/// The mean and the longest time of each of [`CALLS`], by this clock.
fn microseconds<E: Executor>(
    executor: &E,
    size: u64,
    clock: impl Fn() -> Duration,
    spin: Option<&Spin>,
) -> Result<Vec<[f64; 2]>> {
    let mut times = Vec::new();
    let mut time = |call: &mut dyn FnMut(u64) -> stowage_core::Result<()>| {
        let mut time_one = |piece| {
            let start = clock();
            call(piece * size).map(|()| (clock() - start).as_secs_f64() * 1e6)
        };
        let mut time_all = || {
            (0..PIECES)
                .map(&mut time_one)
                .collect::<Result<Vec<_>, _>>()
        };
        let each = match spin {
            Some(spin) => spin.during(KERNEL_TIME, time_all)?,
            None => time_all(),
        }?;
        let slowest = each.iter().copied().fold(0.0, f64::max);
        times.push([each.iter().sum::<f64>() / PIECES as f64, slowest]);
        anyhow::Ok(())
    };
    let pages = executor.virtual_memory().context("no virtual memory")?;
    let half = PIECES * size;
    let (addresses, mut pieces, mut regions) = (pages.reserve(2 * half)?, Vec::new(), Vec::new());
    time(&mut |_| pages.create(size).map(|new| pieces.push(new)))?;
    // SAFETY: no work touches this memory. Each step finds the two halves as the one before has left them, and
    // none runs after a failure.
    unsafe {
        let piece = |at: u64| &pieces[(at / size) as usize];
        time(&mut |at| pages.map(&[piece(at)], (&addresses, at)))?;
        time(&mut |at| pages.map(&[piece(at)], (&addresses, half + at)))?;
        time(&mut |at| pages.unmap(piece(at), (&addresses, half + at)))?;
        time(&mut |at| pages.unmap(piece(at), (&addresses, at)))?;
        time(&mut |_| pieces.pop().map_or(Ok(()), |piece| pages.destroy(piece)))?;
        executor.free(addresses)?;
        time(&mut |_| (executor.allocate(size, Space::Device)).map(|new| regions.push(new)))?;
        time(&mut |_| regions.pop().map_or(Ok(()), |region| executor.free(region)))?;
    }
    Ok(times)
}
