//! Runs a network's mixed buffers and textures through one pool, and through a pool for each.

mod mobilenet;

use anyhow::{Result, ensure};
use std::time::Instant;
use stowage_core::{Device, ErrorKind, Size, Space};
use stowage_host::{Dry, Host};
use stowage_opencl::OpenCl;
use stowage_pool::Policy;
use stowage_tensor::{TensorAllocator, TensorDesc};
use stowage_vulkan::Vulkan;

const PASSES: u32 = 50;

type Open = fn() -> stowage_core::Result<Device>;
const BACKENDS: [(&str, Open); 4] = [
    ("dry", || Device::new(Dry::new(0))),
    ("host", || Device::new(Host::new(0))),
    ("opencl", || Device::new(OpenCl::new(0)?)),
    ("vulkan", || Device::new(Vulkan::new(0)?)),
];

struct Outcome {
    peak_held_bytes: u64,
    later_driver_calls: u64,
    nanoseconds_per_tensor: f64,
}

fn run(device: &Device, layers: &[TensorDesc], pools: usize) -> Result<Outcome> {
    let allocator = |_| {
        Ok(TensorAllocator::new(
            &Policy::default_for(device).pool(device)?,
        ))
    };
    let allocators = (0..pools).map(allocator).collect::<Result<Vec<_>>>()?;
    let pass = || {
        let mut input = None;
        for desc in layers {
            let allocator = &allocators[usize::from(desc.image().is_some()) % pools];
            input.replace(allocator.allocate(desc)?);
        }
        device.synchronize()
    };
    let calls = || allocators.iter().map(|one| one.driver_calls()).sum::<u64>();
    pass()?;
    let (first_calls, start) = (calls(), Instant::now());
    (0..PASSES).try_for_each(|_| pass())?;
    let tensors = f64::from(PASSES) * layers.len() as f64;
    Ok(Outcome {
        nanoseconds_per_tensor: start.elapsed().as_nanos() as f64 / tensors,
        later_driver_calls: calls() - first_calls,
        peak_held_bytes: device.usage(Space::Device).peak_held_bytes,
    })
}

fn main() -> Result<()> {
    let layers = mobilenet::activations()?;
    println!(
        "MobileNet v1: {} tensors a pass, on each device's default pool\n",
        layers.len()
    );
    println!(
        "| Device | Textures lie | One pool | Separate pools | Ratio | Later driver calls | ns per tensor |"
    );
    println!("|---|---|--:|--:|--:|--:|--:|");
    let mut misses = Vec::new();
    for (name, open) in BACKENDS {
        let device = match open() {
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                ensure!(
                    std::env::var("CI").as_deref() != Ok("true"),
                    "{name}: {error}"
                );
                println!("| {name} | skipped: {error} |");
                continue;
            }
            device => device?,
        };
        let shares = (layers[1].image_layout(&device)?).is_some_and(|layout| layout.in_buffer);
        let (one, separate) = (run(&device, &layers, 1)?, run(&open()?, &layers, 2)?);
        println!(
            "| {name} ({}) | {} | {} | {} | {:.2} | {} | {:.0} |",
            device.info().name,
            if shares { "in buffers" } else { "alone" },
            Size(one.peak_held_bytes),
            Size(separate.peak_held_bytes),
            one.peak_held_bytes as f64 / separate.peak_held_bytes as f64,
            one.later_driver_calls,
            one.nanoseconds_per_tensor,
        );
        if one.later_driver_calls != 0 {
            misses.push(format!("{name} called the driver after its first pass"));
        }
        if shares && one.peak_held_bytes >= separate.peak_held_bytes {
            misses.push(format!("{name} held no less than separate pools"));
        }
    }
    ensure!(misses.is_empty(), "{}", misses.join("\n"));
    Ok(())
}
