//! How the time of a call grows with a hundred times as many caches, blocks or holes.

use crate::row::Row;
use anyhow::Result;
use std::hint::black_box;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};
use stowage::{Device, Dry, Growable, Policy, Pool, Space};

const PAGE: u64 = 2 << 20;
const CALLS: u32 = 200;

/// The time of one call, in the fastest of several runs.
fn time(mut call: impl FnMut() -> stowage::Result<()>) -> Result<Duration> {
    let mut least = Duration::MAX;
    for _ in 0..7 {
        let start = Instant::now();
        (0..CALLS).try_for_each(|_| call())?;
        least = least.min(start.elapsed() / CALLS);
    }
    Ok(least)
}

fn one_page(pool: &Pool) -> stowage::Result<Growable> {
    let mut cache = pool.growable(PAGE)?;
    cache.resize(PAGE).map(|()| cache)
}

fn growth_by_eviction(pool: &Pool, count: u64) -> Result<Duration> {
    pool.device().set_limit(Space::Device, Some(count * PAGE))?;
    let caches = (0..count)
        .map(|_| one_page(pool))
        .collect::<Result<Vec<_>, _>>()?;
    let caches = Arc::new(Mutex::new(caches));
    let evictable = caches.clone();
    let evict = move |_: &_| {
        evictable
            .try_lock()
            .is_ok_and(|mut all| all.pop().is_some())
    };
    let _evictor = pool.device().add_evictor(0, evict);
    time(|| {
        one_page(pool).map(|new| {
            caches
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .push(new)
        })
    })
}

fn metrics(pool: &Pool, count: u64) -> Result<Duration> {
    let _caches = (0..count)
        .map(|_| one_page(pool))
        .collect::<Result<Vec<_>, _>>()?;
    time(|| {
        black_box(pool.device().metrics());
        Ok(())
    })
}

fn taking_a_block(pool: &Pool, count: u64) -> Result<Duration> {
    let blocks = pool.blocks(4096, 16)?;
    let _taken = blocks.take(count as usize + 1)?;
    time(|| blocks.take(1).map(drop))
}

fn admitted_allocation(pool: &Pool, count: u64) -> Result<Duration> {
    let mut admission = pool.admit((count + 1) * 512)?;
    let all = (0..2 * count)
        .map(|_| admission.allocate(256))
        .collect::<Result<Vec<_>, _>>()?;
    let _kept: Vec<_> = all.into_iter().skip(1).step_by(2).collect();
    time(|| admission.allocate(512).map(drop))
}

pub fn run() -> Result<Vec<Row>> {
    type Measure = fn(&Pool, u64) -> Result<Duration>;
    let cases: [(&str, u64, Measure); 4] = [
        (
            "Growth by eviction, among caches",
            10_000,
            growth_by_eviction,
        ),
        ("Metrics, among caches", 10_000, metrics),
        ("Taking a block, among blocks", 200_000, taking_a_block),
        (
            "An admitted allocation, among holes",
            100_000,
            admitted_allocation,
        ),
    ];
    let row = |(name, count, measure): (&str, u64, Measure)| {
        let among = |count| measure(&Policy::AUTO.pool(&Device::new(Dry::new(0))?)?, count);
        let (few, many) = (among(count / 100)?, among(count)?);
        let ratio = many.div_duration_f64(few);
        let measured = format!("{many:.1?} among {count}, {ratio:.2}x that among a hundredth");
        Ok(Row::new(name, measured).target("3x", ratio <= 3.0).timed())
    };
    cases.into_iter().map(row).collect()
}
