//! What the driver's calls take, beside what the `dry` device assumes of them.

use anyhow::{Context, Result};
use std::time::{Duration, Instant};
use stowage_core::{Executor, Space};
use stowage_cuda::Cuda;
use stowage_host::Dry;

/// The smallest and the largest piece that `paged` uses on CUDA.
const SIZES: [u64; 2] = [2 << 20, 32 << 20];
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
    let (dry, start) = (Dry::new(0), Instant::now());
    let assumed = microseconds(&dry, SIZES[0], || dry.modelled_driver_time())?;
    let [small, large] = SIZES.map(|size| microseconds(cuda, size, || start.elapsed()));
    let (small, large) = (small?, large?);
    println!("\nMicroseconds of a call, as the mean of {PIECES}.\n");
    println!("| Call | Assumed by dry | 2 MiB | 32 MiB |\n|---|---|---|---|");
    for (at, call) in CALLS.iter().enumerate() {
        let [assumed, small, large] = [&assumed, &small, &large].map(|times| times[at]);
        println!("| {call} | {assumed:.0} | {small:.0} | {large:.0} |");
    }
    Ok(())
}

/// The time of each of [`CALLS`], by this clock.
fn microseconds<E: Executor>(
    executor: &E,
    size: u64,
    clock: impl Fn() -> Duration,
) -> Result<Vec<f64>> {
    let mut times = Vec::new();
    let mut time = |call: &mut dyn FnMut(u64) -> stowage_core::Result<()>| {
        let start = clock();
        (0..PIECES).try_for_each(|piece| call(piece * size))?;
        times.push((clock() - start).as_secs_f64() * 1e6 / PIECES as f64);
        anyhow::Ok(())
    };
    let pages = executor.virtual_memory().context("no virtual memory")?;
    let half = PIECES * size;
    let (addresses, mut pieces, mut regions) = (pages.reserve(2 * half)?, Vec::new(), Vec::new());
    time(&mut |_| pages.create(size).map(|new| pieces.push(new)))?;
    // SAFETY: no work is queued. Each step finds the two halves as the one before has left them, and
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
