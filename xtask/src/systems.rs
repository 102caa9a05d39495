//! Windows, macOS and Arm Linux.

use crate::build_std;
use crate::installs::PUBLISHED;
use anyhow::Result;
use xshell::{Shell, cmd};

const ARM_LINUX: &str = "aarch64-unknown-linux-gnu";
const TARGETS: [&str; 3] = ["x86_64-pc-windows-msvc", "aarch64-apple-darwin", ARM_LINUX];
/// The largest page that Arm Linux has, which shows up any code that takes pages to be 4 KiB.
const ARM_PAGE_SIZE: &str = "65536";
/// qemu keeps a record of every page that is reserved, so a larger space takes minutes and gigabytes.
const ARM_ADDRESSES: &str = "16G";

fn published() -> impl Iterator<Item = &'static str> {
    PUBLISHED.into_iter().flat_map(|name| ["--package", name])
}

/// From x86-64 Linux, lints for each of them, and runs the host's tests on an emulated Arm.
pub fn cross(sh: &Shell) -> Result<()> {
    for target in TARGETS {
        build_std::cargo(sh, "clippy", target, "systems")?
            .args(published())
            .args(["--package", "stowage-capi", "--keep-going"])
            .args(["--all-features", "--all-targets", "--", "-D", "warnings"])
            .run()?;
    }
    let emulator =
        format!("qemu-aarch64 -L /usr/aarch64-linux-gnu -p {ARM_PAGE_SIZE} -R {ARM_ADDRESSES}");
    let tests = "--package stowage-host --package stowage-conformance --lib --test backends";
    Ok(build_std::cargo(sh, "test", ARM_LINUX, "systems")?
        .args(tests.split(' '))
        .args(["--", "--test-threads", "1"])
        // With these pages, qemu faults when the standard library reads symbols for a backtrace.
        .env("RUST_BACKTRACE", "0")
        .env(
            "CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER",
            "aarch64-linux-gnu-gcc",
        )
        .env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER", emulator)
        .run()?)
}

/// Runs the tests that `cross` lints, on the system itself.
pub fn native(sh: &Shell) -> Result<()> {
    // Windows cannot replace this program while it runs, so it is not among the packages.
    let test = cmd!(sh, "cargo test --all-features --no-fail-fast").args(published());
    Ok(test.run()?)
}
