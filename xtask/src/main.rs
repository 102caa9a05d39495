//! The project's chores.

mod backends;
mod bench;
mod build_std;
mod bundle;
mod cache;
mod embed;
mod floors;
#[cfg(test)]
mod harnesses;
mod installs;
mod levels;
mod steps;
mod stress;
mod systems;
mod toolkits;

use anyhow::Result;
use clap::Parser;
use std::path::{Path, PathBuf};
use steps::Steps;
use xshell::Shell;

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Before a commit: format, clippy and the tests
    Check,
    /// For every submission: also features, Python, loom, backends and engines. See .ci/run
    Ci,
    /// Before a release: every check there is
    Release,
    /// Check that no shipped crate has a cycle between its modules
    Floors,
    /// Run the benchmarks: all, or one of pools, gpu, wgpu, cuda, capi, tensor, plan, serving, offload, groups and pytorch
    Bench {
        /// The benchmark and its own arguments. Anything else goes to `pools`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Run the conformance suite on a backend
    Conformance {
        /// host, cuda, opencl, vulkan or dry
        #[arg(long, default_value = "host")]
        backend: String,
        /// The device's ordinal
        #[arg(long, default_value = "0")]
        device: String,
    },
    /// Run the stream simulation for long
    Soak {
        #[arg(long, default_value_t = 10_000_000)]
        operations: u64,
    },
    /// Explore the interleavings of the limit, the retry wake-up and teardown
    Loom,
    /// Run the behaviour and serving tests and the simulation under AddressSanitizer and ThreadSanitizer
    Sanitizers,
    /// Lint for Windows, macOS and Arm Linux, and run the host's tests on an emulated Arm
    Cross,
    /// Run the tests of the published crates, which work on every system
    Portable,
    /// Build the `cuda` feature beside toolkits that cudarc does not know
    Toolkits,
    /// Check and measure this machine's GPUs, and write one file to send us
    GpuReport {
        #[arg(default_value = "stowage-gpu-report.txt")]
        file: PathBuf,
    },
    /// Put the programs of gpu-report in one folder, for a machine with no toolchain
    Bundle,
    /// Build and run from packaged crates and from a git URL, outside the checkout
    Installs,
    /// Make the Python source archive and the manylinux wheel in target/dist, and try them
    Package,
    /// Run real engines on Stowage, installing them first
    Embed,
    /// Run only its part on Vulkan, OpenCL and TVM, with the benchmarks of that part
    GpuEngines,
    /// Run generated programs of several streams on PyTorch's allocators and on Stowage
    Differential {
        /// Use the older of the two PyTorch releases
        #[arg(long)]
        older: bool,
        /// --programs N, --first-seed N, --allocators NAME.., --show
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<String>,
    },
}

fn main() -> Result<()> {
    let sh = Shell::new()?;
    sh.change_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
    match Task::parse() {
        Task::Check => Steps::timed(|steps| levels::check(&sh, steps)),
        Task::Ci => Steps::timed(|steps| levels::ci(&sh, steps)),
        Task::Release => Steps::timed(|steps| levels::release(&sh, steps)),
        Task::Floors => floors::run(&sh),
        Task::Bench { args } => bench::run(&sh, &args),
        Task::Conformance { backend, device } => backends::conformance(&sh, &backend, &device),
        Task::Soak { operations } => stress::soak(&sh, operations),
        Task::Loom => stress::loom(&sh),
        Task::Sanitizers => stress::sanitizers(&sh),
        Task::Cross => systems::cross(&sh),
        Task::Portable => systems::native(&sh),
        Task::Toolkits => toolkits::run(&sh),
        Task::GpuReport { file } => bundle::report(&sh, &file),
        Task::Bundle => bundle::make(&sh, true).map(drop),
        Task::Differential { older, args } => embed::pytorch::differential(&sh, older, &args),
        Task::Package => embed::package::run(&sh),
        Task::Installs => installs::run(&sh),
        Task::GpuEngines => Steps::timed(|steps| embed::gpu::alone(&sh, steps)),
        Task::Embed => Steps::timed(|steps| embed::run(&sh, steps)),
    }
}

/// Cargo's output folder.
fn target(sh: &Shell) -> PathBuf {
    sh.current_dir()
        .join(sh.var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}
