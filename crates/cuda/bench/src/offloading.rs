//! A pass over offloaded weights on the real link, over the least that any policy could take.

use crate::spin::Spin;
use anyhow::Result;
use std::time::{Duration, Instant};
use stowage_core::{Device, Space, Stream};
use stowage_cuda::CudaStreamExt;
use stowage_offload::{Source, Weights};
use stowage_pool::{Policy, Pool};

const LAYERS: u64 = 32;
/// The time to copy a layer over the time to compute it.
const RATIOS: [f64; 3] = [1.0, 2.0, 10.0];
const PASSES: u32 = 3;

/// The seconds of `work` and its stream, as the mean of a few runs after as many more.
fn seconds(stream: &Stream, mut work: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut run = || (0..PASSES).try_for_each(|_| work().and_then(|()| Ok(stream.synchronize()?)));
    run()?;
    let start = Instant::now();
    run()?;
    Ok(start.elapsed().as_secs_f64() / f64::from(PASSES))
}

pub fn print(device: &Device, layer: u64) -> Result<()> {
    let (spin, stream) = (Spin::load()?, device.create_stream()?);
    let pinned = (Pool::builder(device).space(Space::Pinned)).build(Policy::DIRECT)?;
    let bytes = pinned.allocate(layer)?.share();
    let mut target = Policy::DIRECT.pool(device)?.allocate(layer)?;
    let copy = seconds(&stream, || {
        Ok(target.copy_from(&stream, 0, &bytes, 0, layer)?)
    })?;
    drop(target);
    let speed = layer as f64 / copy / 1e9;
    println!(
        "\nAn offloaded pass over its bound, by copy over compute time. The link moves {speed:.1} GB/s.\n"
    );
    println!(
        "| Room | {} |",
        RATIOS.map(|ratio| ratio.to_string()).join(" | ")
    );
    println!("{}|", "|---".repeat(1 + RATIOS.len()));
    for percent in [25, 50, 75] {
        let budget = device.budget("offloaded", LAYERS * layer * percent / 100)?;
        let builder = Weights::builder(&Policy::AUTO.pool_in(&budget)?, "layers");
        let add = |builder: stowage_offload::WeightsBuilder, _| {
            builder.unit([Source::pinned(bytes.clone())])
        };
        let weights = (0..LAYERS).fold(builder, add).build()?;
        print!("| {percent}% |");
        for ratio in RATIOS {
            let pass = seconds(&stream, || {
                (0..weights.units()).try_for_each(|unit| {
                    let (_unit, time) = (
                        weights.acquire(unit, &stream)?,
                        Duration::from_secs_f64(copy / ratio),
                    );
                    // SAFETY: the stream is alive, and each pass is waited for.
                    unsafe { spin.launch(time, stream.cuda_stream()?.cast()) }
                })
            })?;
            let bound = LAYERS as f64 * copy * (1.0 - percent as f64 / 100.0).max(1.0 / ratio);
            print!(" {:.2} |", pass / bound);
        }
        println!();
    }
    Ok(())
}
