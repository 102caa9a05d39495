//! Random streams, stalls, frees, trims, limits, captures, evictions and driver refusals on the mock.
//!
//! Every buffer is written on its stream as soon as it is handed out. The mock keeps the unfinished
//! work of each stream, and objects when a byte of it reaches another stream or the driver.
//! `STOWAGE_SOAK_OPERATIONS` sets the length of the run, and `STOWAGE_SOAK_SEED` the seed of its
//! first episode.

mod hasty;
mod refusals;
mod servers;
mod threads;
mod world;

use world::World;

const EPISODE: u64 = 2500;

fn steps(seed: u64) -> impl Iterator<Item = u64> {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..EPISODE).map(move |_| random.u64(..))
}

fn number(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[test]
fn no_byte_is_handed_out_or_returned_while_a_stream_may_touch_it() {
    let operations = number("STOWAGE_SOAK_OPERATIONS", 300_000);
    let episode = |index| {
        let seed = number("STOWAGE_SOAK_SEED", 0) + index;
        World::new(seed, |mock| mock.device())
            .run(steps(seed))
            .unwrap_or_else(|fault| panic!("seed {seed}: {fault}"))
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let share = |first| {
        (first..u64::div_ceil(operations, EPISODE))
            .step_by(cores)
            .map(episode)
            .sum::<u64>()
    };
    let served: u64 = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..cores as u64)
            .map(|first| scope.spawn(move || share(first)))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap())
            .sum()
    });
    println!("{operations} operations, {served} buffers served");
    assert!(
        served > operations / 5,
        "too few requests succeeded for the run to mean much"
    );
}

#[test]
fn the_simulation_fails_without_fence_waits() {
    let caught = |seed| {
        World::new(seed, |mock| {
            stowage::Device::new(hasty::Hasty(mock.clone()))
        })
        .run(steps(seed))
    };
    // An episode with one stream that never gives memory back needs no fence.
    let faults: Vec<_> = (0..20).filter_map(|seed| caught(seed).err()).collect();
    assert!(
        faults.len() >= 15,
        "only {} of 20 episodes saw it",
        faults.len()
    );
    assert!(
        faults
            .iter()
            .all(|fault| fault.contains("races") || fault.contains("may touch")),
        "{faults:?}"
    );
}
