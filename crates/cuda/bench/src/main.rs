//! Measures the CUDA driver's calls, and compares the pools with `cuMemAllocAsync` on traces.

mod contenders;
mod costs;
mod offloading;
mod replay;
mod spin;

use anyhow::Result;
use clap::Parser;
use contenders::{Ordered, Pooled};
use cudarc::driver::result::{ctx, device};
use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED;
use replay::{Figures, free_memory, measure};
use std::path::PathBuf;
use stowage_core::{Device, ErrorKind};
use stowage_cuda::Cuda;
use stowage_pool::Policy;
use stowage_trace::Trace;

#[derive(Parser)]
#[command(about)]
struct Options {
    /// The traces. Those that do not fit the device are skipped.
    #[arg(default_values = [
        "traces/bert-varlen.csv.gz",
        "traces/gpt2-serve.csv.gz",
        "traces/large/bert-large-eager.csv.gz",
        "traces/held-out/whisper-large.csv.gz",
        "traces/held-out/mistral-lora.csv.gz",
        "traces/held-out/flux-images.csv.gz",
    ])]
    traces: Vec<PathBuf>,
    /// The size of each layer of the offloaded model.
    #[arg(long, default_value_t = 128, value_parser = clap::value_parser!(u64).range(2..=4096))]
    layer_mib: u64,
    /// The device's ordinal.
    #[arg(long, default_value_t = 0)]
    device: u32,
    /// The timed replays of each trace, after the one that measures memory.
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    passes: u16,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let cuda = match Cuda::new(options.device) {
        Err(error) if error.kind() == ErrorKind::Unavailable => {
            println!("skipped the CUDA benchmark: {error}");
            return Ok(());
        }
        other => other?,
    };
    // SAFETY: the context outlives the driver calls here, and the device is the driver's own.
    let has_pools = unsafe {
        ctx::set_current(cuda.raw_context().cast())?;
        let handle = device::get(options.device as i32)?;
        device::get_attribute(handle, CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED)? != 0
    };
    costs::print(&cuda)?;
    let device = Device::new(cuda)?;
    offloading::print(&device, options.layer_mib << 20)?;
    compare(&device, has_pools, &options)
}

fn compare(device: &Device, has_pools: bool, options: &Options) -> Result<()> {
    let stream = device.default_stream()?;
    // Nothing waits for the stream during a trace, so the driver's pool keeps its memory too.
    let ordered = Ordered::new(&stream).filter(|_| has_pools);
    let info = device.info();
    println!(
        "\n{info} ({}): held over live, and warm time an event.\n",
        info.name
    );
    println!("| Trace | auto | bfc | cuMemAllocAsync |\n|---|---|---|---|");
    for path in &options.traces {
        let (name, trace) = (path.file_prefix().unwrap_or_default(), Trace::read(path)?);
        if trace.peak_live_bytes() > free_memory()? {
            println!("| {} | does not fit | | |", name.display());
            continue;
        }
        let [auto, bfc] = [Policy::AUTO, Policy::BFC].map(|policy| {
            let pooled = Pooled(policy.pool(device)?, &stream);
            measure(&pooled, &trace, options.passes)
        });
        let driver = ordered.as_ref().map_or("not supported".into(), |ordered| {
            cell(measure(ordered, &trace, options.passes))
        });
        // This is when the driver's pool gives its memory back.
        stream.synchronize()?;
        let (auto, bfc) = (cell(auto), cell(bfc));
        println!("| {} | {auto} | {bfc} | {driver} |", name.display());
    }
    Ok(())
}

/// Running out of memory is a result too, so a failure does not end the table.
fn cell(figures: Result<Figures>) -> String {
    match figures {
        Ok(figures) => {
            let (ratio, time) = (figures.held_over_live, figures.nanoseconds_per_event);
            format!("{ratio:.3}, {time:.0} ns")
        }
        Err(error) => format!("failed: {}", error.to_string().replace('\n', " ")),
    }
}
