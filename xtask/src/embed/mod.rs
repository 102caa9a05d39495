//! Real engines on Stowage. Wrong behaviour fails; times are only reported.

mod explain;
pub mod gpu;
mod install;
pub mod package;
mod pytest;
pub mod pytorch;
pub mod serving;

use crate::steps::Steps;
use anyhow::Result;
use install::{Engines, out};
use std::path::Path;
use xshell::{Shell, cmd};

pub fn run(sh: &Shell, steps: &mut Steps) -> Result<()> {
    let engines = steps.run("Install the engines", || install::engines(sh))?;
    let (_settings, out) = (sh.push_env("STOWAGE_CONF", ""), out(sh));
    steps.run("Build the C library and the wheel", || install::product(sh))?;
    steps.run("ONNX Runtime", || {
        onnxruntime(sh, &engines, &out)?;
        ort_crate(sh, &engines)
    })?;
    steps.run("Python on the CPU", || python(sh, &engines, &out))?;
    steps.run("PyTorch on the stand-in", || pytorch::check(sh))?;
    steps.run("Explaining failing jobs", || explain::check(sh))?;
    gpu::check(sh, steps)?;
    steps.run("The example server", || {
        serving::check_server(sh, &engines.torch)
    })
}

fn onnxruntime(sh: &Shell, engines: &Engines, out: &Path) -> Result<()> {
    let Engines {
        ort_library,
        ort_headers,
        minilm,
        ..
    } = engines;
    // The wheel lacks the name that the loader looks for.
    cmd!(sh, "ln -s {ort_library} {out}/lib/libonnxruntime.so.1").run()?;
    let flags = cmd!(sh, "pkg-config --cflags --libs stowage")
        .env("PKG_CONFIG_PATH", out.join("lib/pkgconfig"))
        .read()?;
    let flags = flags.split_whitespace();
    let sources = ["check", "stowage_ort"].map(|name| format!("adaptors/onnxruntime/{name}.cpp"));
    cmd!(
        sh,
        "c++ -std=c++17 -O1 -Wall -Wextra -Werror -isystem {ort_headers} {sources...} {flags...}
         {ort_library} -Wl,-rpath,{out}/lib -o {out}/check-onnxruntime"
    )
    .run()?;
    Ok(cmd!(sh, "{out}/check-onnxruntime {minilm}").run()?)
}

fn ort_crate(sh: &Shell, engines: &Engines) -> Result<()> {
    let _target = sh.push_env("CARGO_TARGET_DIR", crate::target(sh));
    let _folder = sh.push_dir("adaptors/onnxruntime/rust");
    cmd!(sh, "cargo fmt --check").run()?;
    cmd!(sh, "cargo clippy --quiet --all-targets -- -D warnings").run()?;
    Ok(cmd!(sh, "cargo test --quiet")
        .env("ORT_DYLIB_PATH", &engines.ort_library)
        .env("MODEL", &engines.minilm)
        .run()?)
}

/// Tests the installed wheel, as a user has it.
fn python(sh: &Shell, engines: &Engines, out: &Path) -> Result<()> {
    let Engines {
        torch, tensorflow, ..
    } = engines;
    let _path = sh.push_env("PYTHONPATH", out.join("python"));

    cmd!(sh, "cargo build --quiet --package stowage-cuda-stand-in").run()?;
    let stand_in = crate::target(sh).join("debug/libstowage_cuda_stand_in.so");
    let _stand_in = sh.push_env("STAND_IN", stand_in);
    for (python, test) in [
        (torch, "program"),
        (torch, "torch_cpu"),
        (torch, "cache"),
        (tensorflow, "tensorflow"),
        (torch, "torch_hooks"),
        (torch, "cupy"),
        (torch, "onnxruntime_cuda"),
        (torch, "numpy"),
        (torch, "budget"),
        (torch, "run"),
    ] {
        pytest::run(sh, python, test)?;
    }
    Ok(cmd!(
        sh,
        "{torch} adaptors/pytorch/compare.py --device cpu --steps 10"
    )
    .run()?)
}
