//! PyTorch's real builds for CUDA on the stand-in driver, and the benchmark of both adaptors.

use super::{install, pytest};
use anyhow::{Result, bail};
use std::path::Path;
use xshell::{PushEnv, Shell, cmd};

const DIFFERENTIAL: &str = "tests/differential/differences.py";

/// Builds the stand-in driver and runtime, and has later commands use them.
fn stand_in<'a>(sh: &'a Shell, python: &Path, out: &Path) -> Result<[PushEnv<'a>; 4]> {
    cmd!(
        sh,
        "cargo build --quiet --release --package stowage-cuda-stand-in"
    )
    .run()?;
    let driver = crate::target(sh).join("release/libstowage_cuda_stand_in.so");
    let folder = out.join("stand-in");
    cmd!(
        sh,
        "{python} crates/cuda/stand-in/runtime/build.py {driver} {folder}"
    )
    .run()?;
    Ok([
        sh.push_env("STAND_IN", folder.join("libcuda.so.1")),
        sh.push_env("LD_PRELOAD", folder.join("libcudart.so.13")),
        sh.push_env("TRITON_LIBCUDA_PATH", &folder),
        sh.push_env("LD_LIBRARY_PATH", &folder),
    ])
}

/// Gives `run` a Python with the installed wheel, and a PyTorch for CUDA on the stand-in.
pub(super) fn with_torch_cuda(
    sh: &Shell,
    is_older: bool,
    run: impl Fn(&Path) -> Result<()>,
) -> Result<()> {
    let ((uv, _), out) = (install::uv_and_torch(sh)?, install::out(sh));
    let python = install::torch_cuda(sh, &uv)?;
    let mut path = vec![out.join("python")];
    if is_older {
        path.push(install::older_torch_cuda(sh, &uv, &python)?);
    }
    let _stand_in = stand_in(sh, &python, &out)?;
    let _path = sh.push_env("PYTHONPATH", std::env::join_paths(path)?);
    let _settings = sh.push_env("STOWAGE_CONF", "");
    run(&python)
}

/// PyTorch's launchers and loaders under `stowage run`.
fn check_launchers(sh: &Shell) -> Result<()> {
    let (uv, torch) = install::uv_and_torch(sh)?;
    let accelerate = install::accelerate(sh, &uv, &torch)?;
    let path = std::env::join_paths([install::out(sh).join("python"), accelerate])?;
    let _path = sh.push_env("PYTHONPATH", path);
    pytest::run(sh, &torch, "run_launchers")
}

pub(super) fn check_offloading_on_the_cpu(sh: &Shell) -> Result<()> {
    let (_, torch) = install::uv_and_torch(sh)?;
    let _path = sh.push_env("PYTHONPATH", install::out(sh).join("python"));
    let _settings = sh.push_env("STOWAGE_CONF", "");
    pytest::run(sh, &torch, "offload")
}

pub fn check(sh: &Shell) -> Result<()> {
    check_launchers(sh)?;
    check_offloading_on_the_cpu(sh)?;
    with_torch_cuda(sh, false, |python| {
        pytest::run(sh, python, "run_cuda")?;
        pytest::run(sh, python, "cupy_start")?;
        check_imported(sh, python)
    })
}

pub fn check_older(sh: &Shell) -> Result<()> {
    with_torch_cuda(sh, true, |python| check_imported(sh, python))
}

/// The pools that few choose, under both releases.
pub fn check_other_pools(sh: &Shell) -> Result<()> {
    [false, true].into_iter().try_for_each(|is_older| {
        with_torch_cuda(sh, is_older, |python| {
            check_pools(sh, python, ["free-list", "direct"])
        })
    })
}

fn check_pools(sh: &Shell, python: &Path, pools: [&str; 2]) -> Result<()> {
    pools.into_iter().try_for_each(|pool| {
        let _pool = sh.push_env("POOL", pool);
        pytest::run(sh, python, "torch_cuda")
    })
}

/// Checks the PyTorch that `python` imports.
fn check_imported(sh: &Shell, python: &Path) -> Result<()> {
    cmd!(sh, "{python} adaptors/pytorch/compare.py --steps 0").run()?;
    check_pools(sh, python, ["auto", "bfc"])?;
    pytest::run(sh, python, "torch_cuda_start")?;
    pytest::run(sh, python, "torch_cuda_streams")?;
    pytest::run(sh, python, "offload_cuda")?;
    // What `gpu-report` runs on other people's GPUs.
    cmd!(
        sh,
        "{python} tests/differential/on_hardware.py --programs 30"
    )
    .run()?;
    Ok(cmd!(sh, "{python} {DIFFERENTIAL}").run()?)
}

/// Runs generated programs on PyTorch's allocators and on ours. `args` go to the script.
pub fn differential(sh: &Shell, is_older: bool, args: &[String]) -> Result<()> {
    let ((uv, torch), out) = (install::uv_and_torch(sh)?, install::out(sh));
    sh.remove_path(&out)?;
    install::wheel(sh, &uv, &torch, &out)?;
    with_torch_cuda(sh, is_older, |python| {
        Ok(cmd!(sh, "{python} {DIFFERENTIAL} {args...}").run()?)
    })
}

pub fn bench(sh: &Shell, args: &[String]) -> Result<()> {
    let (cuda, cpu) = match args {
        [] => (true, true),
        [part] if part == "cuda" || part == "cpu" => (part == "cuda", part == "cpu"),
        _ => bail!("the parts of this benchmark are cuda and cpu"),
    };
    let ((uv, torch), out) = (
        install::uv_and_torch(sh)?,
        crate::target(sh).join("pytorch"),
    );
    sh.remove_path(&out)?;
    install::wheel(sh, &uv, &torch, &out)?;
    let _path = sh.push_env("PYTHONPATH", out.join("python"));
    let _settings = sh.push_env("STOWAGE_CONF", "");
    if cuda {
        let python = install::torch_cuda(sh, &uv)?;
        let shifting = sh.create_dir(out.join("shifting"))?;
        let save =
            "run --quiet --release --package stowage-bench-pools -- --save-shifting".split(' ');
        cmd!(sh, "cargo {save...} {shifting}").run()?;
        let mut traces = [
            sh.read_dir("traces/large")?,
            sh.read_dir("traces/held-out")?,
            sh.read_dir(shifting)?,
        ]
        .concat();
        traces.retain(|path| path.is_file());
        let _stand_in = stand_in(sh, &python, &out)?;
        cmd!(
            sh,
            "{python} bench/pytorch/traces.py {out}/footprint.svg {traces...}"
        )
        .quiet()
        .run()?;
    }
    if cpu {
        let mallocs = install::mallocs(sh)?;
        let script = cmd!(sh, "{torch} bench/pytorch/resident.py {mallocs}").quiet();
        script.env("HF_HUB_DISABLE_PROGRESS_BARS", "1").run()?;
    }
    Ok(())
}
