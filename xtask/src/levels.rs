//! The three levels of checks. Each has all of the one before it.

use crate::installs::FEATURES;
use crate::steps::Steps;
use crate::{backends, bundle, embed, floors, installs, stress, systems, toolkits};
use anyhow::Result;
use xshell::{Shell, cmd};

/// Before a commit.
pub fn check(sh: &Shell, steps: &mut Steps) -> Result<()> {
    steps.run("Format", || Ok(cmd!(sh, "cargo fmt --all --check").run()?))?;
    steps.run("Clippy", || {
        clippy(sh, "--workspace --all-targets --all-features")
    })?;
    steps.run("Build the tests", || {
        Ok(cmd!(sh, "cargo test --workspace --no-run").run()?)
    })?;
    // The README's test command.
    steps.run("Tests", || Ok(cmd!(sh, "cargo test --workspace").run()?))
}

/// For every submission.
pub fn ci(sh: &Shell, steps: &mut Steps) -> Result<()> {
    steps.run("Floors, ruff and mypy", || {
        floors::run(sh)?;
        cmd!(sh, "ruff check").run()?;
        Ok(cmd!(sh, "mypy").run()?)
    })?;
    check(sh, steps)?;
    steps.run("Each feature alone", || features(sh, |count| count <= 1))?;
    steps.run("Loom", || stress::loom(sh))?;
    steps.run("Build the program", || backends::build(sh))?;
    steps.run("Conformance", || backends::conform(sh))?;
    steps.run("One verified trace", || backends::replay(sh, true))?;
    embed::run(sh, steps)
}

/// Before a release.
pub fn release(sh: &Shell, steps: &mut Steps) -> Result<()> {
    ci(sh, steps)?;
    steps.run("Features together", || features(sh, |count| count > 1))?;
    steps.run("Fuzz targets", || {
        // They are a workspace of their own, which nothing else builds.
        let _target = sh.push_env("CARGO_TARGET_DIR", crate::target(sh));
        clippy(sh, "--manifest-path fuzz/Cargo.toml")
    })?;
    steps.run("API docs", || {
        let doc = cmd!(sh, "cargo doc --workspace --no-deps --all-features");
        Ok(doc.env("RUSTDOCFLAGS", "-D warnings").run()?)
    })?;
    steps.run("The other verified traces", || backends::replay(sh, false))?;
    steps.run("Older PyTorch", || embed::pytorch::check_older(sh))?;
    steps.run("PyTorch on the other pools", || {
        embed::pytorch::check_other_pools(sh)
    })?;
    steps.run("C benchmark", || crate::bench::run(sh, &["capi".into()]))?;
    steps.run("Bundle", || bundle::make(sh, false))?;
    steps.run("Sanitizers", || stress::sanitizers(sh))?;
    steps.run("Other systems", || systems::cross(sh))?;
    steps.run("Toolkits", || toolkits::run(sh))?;
    steps.run("Other PyTorch releases", || {
        embed::package::compile_for_other_torches(sh)
    })?;
    steps.run("Python packages", || embed::package::run(sh))?;
    steps.run("Installs", || installs::run(sh))
}

fn clippy(sh: &Shell, options: &str) -> Result<()> {
    let options = options.split(' ');
    Ok(cmd!(sh, "cargo clippy --quiet {options...} -- -D warnings").run()?)
}

/// Lints `stowage` with every set of features whose size is `wanted`.
fn features(sh: &Shell, wanted: impl Fn(u32) -> bool) -> Result<()> {
    for set in (0..1u32 << FEATURES.len()).filter(|set| wanted(set.count_ones())) {
        let chosen = (0..).zip(FEATURES).filter(|(bit, _)| set >> bit & 1 == 1);
        let list = chosen.map(|(_, name)| name).collect::<Vec<_>>().join(",");
        let options = format!("--package stowage --no-default-features --features={list}");
        clippy(sh, &options)?;
    }
    Ok(())
}
