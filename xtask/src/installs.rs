//! Installs as users do: from packaged crates and from a git URL, outside the checkout.

use anyhow::{Result, ensure};
use std::fmt::Write;
use std::path::Path;
use xshell::{Shell, cmd};

pub const FEATURES: [&str; 7] = [
    "cuda", "opencl", "vulkan", "trace", "tensor", "plan", "testing",
];
pub const PUBLISHED: [&str; 18] = [
    "stowage",
    "stowage-cli",
    "stowage-conformance",
    "stowage-core",
    "stowage-cuda",
    "stowage-group",
    "stowage-host",
    "stowage-layers",
    "stowage-mock",
    "stowage-models",
    "stowage-offload",
    "stowage-opencl",
    "stowage-plan",
    "stowage-pool",
    "stowage-tensor",
    "stowage-trace",
    "stowage-vulkan",
    "stowage-vulkan-memory",
];
/// Published too, but only packaged here: wgpu takes minutes to build for each system and install.
const WGPU: &str = "stowage-wgpu";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const PROGRAM: &str = "fn main() -> stowage::Result<()> {
    let platform = stowage::Platform::builder().backend(stowage::Backend::Host).build()?;
    assert_eq!(platform.allocate(0, 4096)?.size(), 4096);
    Ok(())
}";

pub fn run(sh: &Shell) -> Result<()> {
    let (checkout, scratch) = (sh.current_dir().canonicalize()?, sh.create_temp_dir()?);
    let (scratch, target) = (scratch.path(), crate::target(sh).join("installs"));
    let _target = sh.push_env("CARGO_TARGET_DIR", &target);
    let _quick = sh.push_env("CARGO_PROFILE_DEV_OPT_LEVEL", "0");
    let _small = sh.push_env("CARGO_PROFILE_DEV_DEBUG", "false");

    let packages = PUBLISHED
        .iter()
        .chain([&WGPU])
        .flat_map(|name| ["--package", name]);
    cmd!(
        sh,
        "cargo package --quiet --no-verify --allow-dirty {packages...}"
    )
    .run()?;
    let mut patches = "[patch.crates-io]\n".to_owned();
    for name in PUBLISHED {
        cmd!(
            sh,
            "tar -xmzf {target}/package/{name}-{VERSION}.crate -C {scratch}"
        )
        .quiet()
        .run()?;
        writeln!(patches, "{name} = {{ path = \"{name}-{VERSION}\" }}")?;
    }
    sh.write_file(scratch.join(".cargo/config.toml"), patches)?;
    let _outside = sh.push_dir(scratch);
    library(sh, &format!("version = \"{VERSION}\""))?;
    cmd!(
        sh,
        "cargo install --quiet --debug --root packaged --path stowage-cli-{VERSION}"
    )
    .run()?;
    program(sh, &scratch.join("packaged"), &checkout)?;

    sh.remove_path(".cargo")?;
    let url = format!("file://{}", checkout.display());
    library(sh, &format!("git = {url:?}"))?;
    cmd!(
        sh,
        "cargo install --quiet --debug --locked --root cloned --git {url} stowage-cli"
    )
    .run()?;
    program(sh, &scratch.join("cloned"), &checkout)
}

/// Builds and runs a new project with no feature, and with each alone.
fn library(sh: &Shell, source: &str) -> Result<()> {
    sh.remove_path("user")?;
    let package = "[package]\nname = \"user\"\nedition = \"2024\"";
    sh.write_file(
        "user/Cargo.toml",
        format!("{package}\n[dependencies]\nstowage = {{ {source}, default-features = false }}\n"),
    )?;
    sh.write_file("user/src/main.rs", PROGRAM)?;
    let _inside = sh.push_dir("user");
    cmd!(sh, "cargo run --quiet").run()?;
    let tree = cmd!(
        sh,
        "cargo tree --quiet --prefix none --features stowage/default"
    )
    .read()?;
    ensure!(
        !["cudarc ", "ash ", "opencl3 "]
            .iter()
            .any(|name| tree.lines().any(|line| line.starts_with(name))),
        "the default build has a GPU crate:\n{tree}"
    );
    FEATURES.iter().try_for_each(|feature| {
        let run = cmd!(sh, "cargo run --quiet --features stowage/{feature}");
        // This checkout sets it, and a user's project does not.
        Ok(run.env_remove("CUDARC_CUDA_VERSION").run()?)
    })
}

fn program(sh: &Shell, root: &Path, checkout: &Path) -> Result<()> {
    // The layers are installed too, and load.
    let layers = cmd!(
        sh,
        "{root}/bin/stowage run --growing-cache -- grep -q stowage-layers /proc/self/maps"
    );
    if cfg!(target_os = "linux") {
        layers.run()?;
    }
    Ok(cmd!(
        sh,
        "{root}/bin/stowage replay {checkout}/traces/resnet50-batches.csv.gz --pool paged --verify"
    )
    .run()?)
}
