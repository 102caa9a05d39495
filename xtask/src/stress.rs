//! The long runs against races.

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
        "cargo test --package stowage-core --test loom --target-dir {target}"
    );
    Ok(test.env("RUSTFLAGS", "--cfg loom").run()?)
}
