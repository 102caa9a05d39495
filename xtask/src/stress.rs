//! The long runs against races.

use crate::build_std;
use anyhow::Result;
use xshell::{Shell, cmd};

pub fn soak(sh: &Shell, operations: u64) -> Result<()> {
    // The test profile is optimised and keeps the pools' debug assertions.
    let test = cmd!(
        sh,
        "cargo test --package stowage --test simulation -- --nocapture"
    );
    Ok(test
        .env("STOWAGE_SOAK_OPERATIONS", operations.to_string())
        .run()?)
}

pub fn loom(sh: &Shell) -> Result<()> {
    let target = crate::target(sh).join("loom");
    let test = cmd!(
        sh,
        "cargo test --package stowage-pool --test loom --target-dir {target}"
    );
    // The time goes into the search, and so into loom's own code.
    let test = test.env("CARGO_PROFILE_DEV_OPT_LEVEL", "2");
    Ok(test.env("RUSTFLAGS", "--cfg loom").run()?)
}

/// Runs the behaviour and serving tests and the simulation under AddressSanitizer and ThreadSanitizer.
pub fn sanitizers(sh: &Shell) -> Result<()> {
    let host = build_std::about_rustc(sh, "host")?;
    let tests = "--package stowage --test behaviour --test simulation".split(' ');
    let folder = crate::target(sh).join("sanitizers/address");
    cmd!(
        sh,
        "cargo test --quiet --target {host} --target-dir {folder}"
    )
    .args(tests.clone())
    .env("RUSTC_BOOTSTRAP", "1")
    .env("RUSTFLAGS", "-Zsanitizer=address")
    .run()?;
    // ThreadSanitizer must see inside the standard library's locks, or it reports false races.
    Ok(build_std::cargo(sh, "test", &host, "sanitizers/thread")?
        .args(tests)
        .env("RUSTFLAGS", "-Zsanitizer=thread")
        .run()?)
}
