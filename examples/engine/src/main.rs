//! Runs a small network on each backend that was built in, and compares it with the host.

#[cfg(feature = "cuda")]
mod cuda;
mod host;
mod network;
#[cfg(feature = "opencl")]
mod opencl;
#[cfg(feature = "vulkan")]
mod vulkan;
#[cfg(feature = "vulkan")]
mod vulkan_cache;
#[cfg(feature = "vulkan")]
mod vulkan_device;

use anyhow::{Context, Result, bail, ensure};
use network::{DEEP, Job, Run, SMALL};
use stowage::{Backend, ErrorKind, Size};

type Engine = fn(Job) -> Result<Run>;

const ENGINES: &[(Backend, Engine)] = &[
    (Backend::Host, host::run),
    #[cfg(feature = "cuda")]
    (Backend::Cuda, cuda::run),
    #[cfg(feature = "opencl")]
    (Backend::OpenCl, opencl::run),
    #[cfg(feature = "vulkan")]
    (Backend::Vulkan, vulkan::run),
];

fn main() -> Result<()> {
    let mut engines = ENGINES.to_vec();
    if let Some(name) = std::env::args().nth(1) {
        #[cfg(feature = "vulkan")]
        if name == "vulkan-cache" {
            return match Backend::Vulkan
                .count()
                .map_err(Into::into)
                .and_then(|_| vulkan_cache::run())
            {
                Err(error) if is_unavailable(&error) => {
                    println!("{name}: skipped: {error}");
                    Ok(())
                }
                result => result,
            };
        }
        let chosen: Backend = name.parse()?;
        engines.retain(|&(backend, _)| backend == chosen);
        ensure!(
            !engines.is_empty(),
            "this engine was built without {chosen}"
        );
    }
    let report = match std::env::args().nth(2).as_deref() {
        None => compare,
        Some("offload") => compare_offloaded,
        Some(other) => bail!("the second argument can only be `offload`, not {other:?}"),
    };
    for (backend, engine) in engines {
        match backend
            .count()
            .map_err(Into::into)
            .and_then(|_| report(engine))
        {
            Err(error) if is_unavailable(&error) => println!("{backend}: skipped: {error}"),
            said => println!(
                "{backend}: {}",
                said.with_context(|| format!("on {backend}"))?
            ),
        }
    }
    Ok(())
}

fn compare(engine: Engine) -> Result<String> {
    let Run {
        output,
        stats,
        pool,
        ..
    } = engine(SMALL)?;
    network::check_output(&output, &host::run(SMALL)?.output)?;
    Ok(format!(
        "{} outputs match the host's; {} tensors, at most {} live and {} held by {pool}",
        output.len(),
        stats.allocations,
        Size(stats.peak_live_bytes),
        Size(stats.peak_held_bytes),
    ))
}

fn compare_offloaded(engine: Engine) -> Result<String> {
    let (plain, offloaded) = (engine(DEEP)?, engine(DEEP.offloaded())?);
    network::check_output(&plain.output, &host::run(DEEP)?.output)?;
    ensure!(
        offloaded.output == plain.output,
        "offloading has changed the outputs"
    );
    Ok(format!(
        "{} outputs equal those without offloading; {} of weights, at most {} held, and {} uploaded",
        plain.output.len(),
        Size(offloaded.metrics.offloaded_bytes),
        Size(offloaded.peak_held_bytes),
        Size(offloaded.metrics.uploaded_bytes),
    ))
}

fn is_unavailable(error: &anyhow::Error) -> bool {
    error.downcast_ref().map(stowage::Error::kind) == Some(ErrorKind::Unavailable)
}
