//! Runs the benchmark programs of `bench/`.

use anyhow::Result;
use xshell::{Shell, cmd};

const ALL: [&str; 11] = [
    "pools", "gpu", "wgpu", "cuda", "capi", "tensor", "plan", "serving", "offload", "groups",
    "pytorch",
];

pub fn run(sh: &Shell, args: &[String]) -> Result<()> {
    match args {
        [] => ALL.iter().try_for_each(|name| one(sh, name, &[])),
        [name, rest @ ..] if ALL.contains(&&**name) => one(sh, name, rest),
        _ => one(sh, "pools", args),
    }
}

fn one(sh: &Shell, name: &str, args: &[String]) -> Result<()> {
    if name == "serving" {
        return crate::embed::serving::bench(sh);
    }
    if name == "offload" {
        return crate::embed::serving::bench_offload(sh);
    }
    if name == "pytorch" {
        return crate::embed::pytorch::bench(sh, args);
    }
    Ok(cmd!(
        sh,
        "cargo run --quiet --release --package stowage-bench-{name} -- {args...}"
    )
    .run()?)
}
