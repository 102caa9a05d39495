//! The `stowage` program on each backend that runs without a GPU.

use anyhow::{Context, Result};
use xshell::{PushEnv, Shell, cmd};

const BACKENDS: [&str; 3] = ["host", "opencl", "vulkan"];
/// The trace that every submission replays.
const FIRST_TRACE: &str = "resnet50-batches.csv.gz";

pub fn build(sh: &Shell) -> Result<()> {
    Ok(cmd!(sh, "cargo build --quiet --release --package stowage-cli").run()?)
}

pub fn conformance(sh: &Shell, backend: &str, device: &str) -> Result<()> {
    let validate = sh.var_os("CI").map(|_| "--validate");
    Ok(cmd!(sh, "cargo run --quiet --release --package stowage-cli -- check --backend {backend} --device {device} {validate...}").run()?)
}

/// Runs the conformance suite on each, and checks Vulkan again on the driver that can page.
pub fn conform(sh: &Shell) -> Result<()> {
    for backend in BACKENDS {
        conformance(sh, backend, "0")?;
    }
    let _driver = sparse_vulkan(sh)?;
    // Chosen from the whole workspace, so that nothing is built again with other features.
    cmd!(sh, "cargo test --workspace --test vulkan --test wgpu").run()?;
    cmd!(sh, "cargo test --workspace --lib").run()?;
    conformance(sh, "vulkan", "0")
}

/// Verifies the first recorded trace, or all the others: on every pool, and under a limit.
pub fn replay(sh: &Shell, is_first: bool) -> Result<()> {
    let stowage = crate::target(sh).join("release/stowage");
    let mut traces = sh.read_dir("traces")?;
    traces.retain(|path| path.extension() == Some("gz".as_ref()));
    traces.retain(|path| path.ends_with(FIRST_TRACE) == is_first);
    anyhow::ensure!(!traces.is_empty(), "no trace was found");
    for trace in &traces {
        let on = |backend| cmd!(sh, "{stowage} replay {trace} --backend {backend} --verify");
        for backend in BACKENDS {
            on(backend).run()?;
            on(backend).args(["--pool=bfc", "--limit=1.2x"]).run()?;
        }
        let _driver = sparse_vulkan(sh)?;
        on("vulkan").args(["--pool=paged", "--limit=1.06x"]).run()?;
    }
    Ok(())
}

/// Has later commands use the Vulkan driver that can page.
fn sparse_vulkan(sh: &Shell) -> Result<[PushEnv<'_>; 2]> {
    let driver = (sh.var("STOWAGE_TEST_SPARSE_VULKAN"))
        .context("no Vulkan driver with sparse buffers is named; source .ci/drivers.sh")?;
    Ok(["VK_DRIVER_FILES", "VK_ICD_FILENAMES"].map(|name| sh.push_env(name, &driver)))
}
