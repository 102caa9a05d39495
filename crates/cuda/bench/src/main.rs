//! Times warm `bfc` against `cuMemAlloc` and `cuMemAllocAsync` on the recorded traces.

use anyhow::{Context, Result};
use clap::Parser;
use cudarc::driver::result::{ctx, device};
use cudarc::driver::sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED;
use std::path::PathBuf;
use stowage_bench_cuda::{Ordered, Pooled, Raw, time_per_event};
use stowage_core::{Device, ErrorKind};
use stowage_cuda::Cuda;
use stowage_pool::Policy;

#[derive(Parser)]
#[command(about)]
struct Options {
    /// The folder of the recorded traces.
    #[arg(long, default_value = "traces")]
    traces: PathBuf,
    /// The device's ordinal.
    #[arg(long, default_value_t = 0)]
    device: u32,
    /// The timed replays of each trace, after one to warm up.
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
    let device = Device::new(cuda)?;
    let stream = device.default_stream()?;
    // Nothing waits for the stream while it is timed, so the driver's pool keeps its memory too.
    let ordered = Ordered::new(&stream).filter(|_| has_pools);
    println!("{} ({})", device.info(), device.info().name);
    println!("Warm nanoseconds per event, and how many times bfc's that is.\n");
    println!("| Trace | bfc | cuMemAlloc | cuMemAllocAsync |\n|---|---|---|---|");
    for (name, trace) in stowage_bench::recorded_traces(&options.traces)? {
        let passes = options.passes;
        let pooled = Pooled(Policy::BFC.pool(&device)?, &stream);
        let ours = time_per_event(&pooled, &trace, passes).context(name)?;
        drop(pooled);
        let cell = |time: f64| format!("{time:.0} ({:.1}x)", time / ours);
        let raw = cell(time_per_event(&Raw, &trace, passes).context(name)?);
        let ordered = match &ordered {
            Some(ordered) => cell(time_per_event(ordered, &trace, passes).context(name)?),
            None => "not supported".into(),
        };
        stream.synchronize()?;
        println!("| {name} | {ours:.0} | {raw} | {ordered} |");
    }
    Ok(())
}
