//! `stowage check`: the conformance suite, on a real device.

use crate::progress::Progress;
use anyhow::{Result, bail, ensure};
use std::io::{self, Write};
use stowage::cuda::Cuda;
use stowage::opencl::OpenCl;
use stowage::testing::Suite;
use stowage::vulkan::{Validation, Vulkan};
use stowage::{Backend, Dry, Host};

#[derive(clap::Args)]
pub struct Args {
    /// host, cuda, opencl, vulkan or dry
    #[arg(long, value_name = "B", default_value = "host")]
    backend: Backend,
    /// The device's ordinal
    #[arg(long, value_name = "N", default_value_t = 0)]
    device: u32,
    /// On Vulkan, run under the validation layer and fail on any message
    #[arg(long)]
    validate: bool,
}

pub fn run(args: &Args) -> Result<()> {
    let ordinal = args.device;
    args.backend.open(ordinal)?;
    let spinner = Progress::spinner("checking");
    let validation = Validation::new();
    let vulkan = || {
        if args.validate {
            Vulkan::builder().validation(&validation).build(ordinal)
        } else {
            Vulkan::new(ordinal)
        }
    };
    let report = match args.backend {
        Backend::Cuda => Suite::new(|| Cuda::new(ordinal)).stall(Cuda::stall).run(),
        Backend::Vulkan => Suite::new(vulkan).stall(Vulkan::stall).run(),
        Backend::OpenCl => Suite::new(|| OpenCl::new(ordinal))
            .stall(OpenCl::stall)
            .run(),
        Backend::Host => Suite::new(|| Ok(Host::new(ordinal))).run(),
        Backend::Dry => Suite::new(|| Ok(Dry::new(ordinal))).run(),
        other => bail!("this program has no suite for {other}"),
    };
    drop(spinner);
    writeln!(io::stdout(), "{report}")?;
    ensure!(report.passed(), "{} does not conform", report.device);
    let messages = validation.take_messages();
    ensure!(
        messages.is_empty(),
        "the validation layer objects:\n{}",
        messages.join("\n")
    );
    Ok(())
}
