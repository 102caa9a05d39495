//! Runs a network's mixed buffers and textures through one pool, and through a pool for each.

mod mobilenet;
mod run;

use anyhow::{Result, ensure};
use stowage_core::{Device, ErrorKind, Size};
use stowage_host::{Dry, Host};
use stowage_opencl::OpenCl;
use stowage_pool::Policy;
use stowage_tensor::TensorDesc;
use stowage_vulkan::Vulkan;

type Open = fn() -> stowage_core::Result<Device>;
const BACKENDS: [(&str, Open); 4] = [
    ("dry", || Device::new(Dry::new(0))),
    ("host", || Device::new(Host::new(0))),
    ("opencl", || Device::new(OpenCl::new(0)?)),
    ("vulkan", || Device::new(Vulkan::new(0)?)),
];

fn main() -> Result<()> {
    let layers = mobilenet::activations()?;
    println!("MobileNet v1, {} tensors a pass", layers.len());
    let mut misses = Vec::new();
    for (name, open) in BACKENDS {
        match open() {
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                ensure!(
                    std::env::var("CI").as_deref() != Ok("true"),
                    "{name}: {error}"
                );
                println!("\n{name}: skipped: {error}");
            }
            device => {
                if !compare(&device?, open, &layers)? {
                    misses.push(name);
                }
            }
        }
    }
    ensure!(misses.is_empty(), "bfc missed the target on {misses:?}");
    Ok(())
}

/// Prints one table, and says whether `bfc` met the target: no driver call after the first pass,
/// and less held than separate pools where textures can lie in buffers.
fn compare(device: &Device, open: Open, layers: &[TensorDesc]) -> Result<bool> {
    let shares = (layers[1].image_layout(device)?).is_some_and(|layout| layout.in_buffer);
    let place = if shares { "in buffers" } else { "alone" };
    println!(
        "\n{} ({}): textures lie {place}",
        device.info(),
        device.info().name
    );
    println!(
        "| Memory | Together | Separate | Ratio | Later calls | Last pass with one | ns per tensor | Target |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|---|");
    let row = |name: &str, one: run::Outcome, separate: run::Outcome| {
        let ratio = one.peak_held_bytes as f64 / separate.peak_held_bytes as f64;
        let met = one.later_driver_calls == 0 && (ratio < 1.0 || !shares);
        println!(
            "| {name} | {} | {} | {ratio:.2} | {} | {} | {:.0} | {} |",
            Size(one.peak_held_bytes),
            Size(separate.peak_held_bytes),
            one.later_driver_calls,
            one.settled_after,
            one.nanoseconds_per_tensor,
            if met { "met" } else { "missed" },
        );
        met
    };
    let mut bfc_met = false;
    for policy in Policy::supported_by(device) {
        if policy != Policy::DIRECT {
            let run = |separate| run::pooled(&open()?, layers, policy, separate);
            bfc_met |= row(policy.name(), run(false)?, run(true)?) && policy == Policy::BFC;
        }
    }
    if shares {
        let run = |separate| run::planned(&open()?, layers, separate);
        row("plan", run(false)?, run(true)?);
    }
    Ok(bfc_met)
}
