//! The Python package as it is published: a source archive, and a manylinux wheel built from that.

use super::install;
use super::pytorch::with_torch_cuda;
use crate::cache::{self, once};
use anyhow::{Result, ensure};
use std::path::{Path, PathBuf};
use xshell::{Shell, cmd};

const AUDITWHEEL: [&str; 2] = ["auditwheel", "patchelf"];
/// The other releases among PyTorch's last six. The adaptor is only compiled against them.
const OTHER_TORCHES: [&str; 4] = ["2.11.0", "2.12.1", "2.14.1", "2.15.0"];
const WITHOUT_A_COMPILER: &str = "import torch, stowage
stowage.use_torch_cpu()
stowage.use_torch_cuda()
assert torch.ones(8).pin_memory().cuda().cpu().sum() == 8 and stowage.stats('cuda').allocations
assert torch.cuda.get_allocator_backend() == 'stowage'";

/// Writes both to `target/dist`, and runs the wheel outside the checkout.
pub fn run(sh: &Shell) -> Result<()> {
    let ((uv, torch), scratch) = (install::uv_and_torch(sh)?, sh.create_temp_dir()?);
    let (dist, scratch) = (crate::target(sh).join("dist"), scratch.path());
    let ready = sh.create_dir(scratch.join("ready"))?;
    sh.remove_path(&dist)?;
    install::product(sh)?;
    for is_older in [false, true] {
        with_torch_cuda(sh, is_older, |python| {
            Ok(cmd!(sh, "{python} xtask/ready_shims.py {ready}").run()?)
        })?;
    }

    cmd!(sh, "{uv} build -q --sdist -p {torch} -o {dist} python").run()?;
    let archive = only(sh, &dist, "gz")?;
    cmd!(
        sh,
        "{uv} build -q --wheel -p {torch} -o {scratch} {archive}"
    )
    .env("STOWAGE_READY_SHIMS", &ready)
    .env("CARGO_TARGET_DIR", crate::target(sh))
    .run()?;
    let tools = once(
        sh,
        &cache::folder(sh)?.join("embed"),
        "auditwheel",
        &AUDITWHEEL,
        |prefix, what| {
            cmd!(sh, "{uv} venv -q -p {torch} {prefix}").run()?;
            Ok(cmd!(sh, "{uv} pip install -q -p {prefix}/bin/python {what...}").run()?)
        },
    )?;
    let (plain, path) = (only(sh, scratch, "whl")?, sh.var("PATH")?);
    // These are loaded before any adaptor is.
    let loaded = ["libc10*", "libtorch*", "libstowage*"].map(|name| format!("--exclude={name}"));
    cmd!(
        sh,
        "{tools}/bin/auditwheel repair {loaded...} -w {dist} {plain}"
    )
    .env("PATH", format!("{}/bin:{path}", tools.display()))
    .run()?;

    let (wheel, installed) = (only(sh, &dist, "whl")?, install::out(sh).join("python"));
    sh.remove_path(&installed)?;
    cmd!(
        sh,
        "{uv} pip install -q -p {torch} --target {installed} {wheel}"
    )
    .run()?;
    let trace = sh.current_dir().join("traces/resnet50-batches.csv.gz");
    [false, true].into_iter().try_for_each(|is_older| {
        with_torch_cuda(sh, is_older, |python| {
            let _outside = (
                sh.push_dir(scratch),
                sh.push_env("XDG_CACHE_HOME", scratch),
                sh.push_env("CXX", "false"),
            );
            cmd!(
                sh,
                "{installed}/bin/stowage replay {trace} --pool auto --verify"
            )
            .run()?;
            Ok(cmd!(
                sh,
                "{python} -W error::RuntimeWarning -c {WITHOUT_A_COMPILER}"
            )
            .run()?)
        })
    })
}

pub fn compile_for_other_torches(sh: &Shell) -> Result<()> {
    let (uv, cache) = (
        install::uv_and_torch(sh)?.0,
        cache::folder(sh)?.join("embed"),
    );
    let python = install::torch_cuda(sh, &uv)?;
    let packages = python.with_file_name("../lib/python3.11/site-packages");
    for version in OTHER_TORCHES {
        let (name, wanted) = (
            format!("torch-headers-{version}"),
            format!("torch=={version}"),
        );
        let torch = once(sh, &cache, &name, &[&wanted], |prefix, what| {
            cmd!(
                sh,
                "{uv} pip install -q --no-cache -p {python} --no-deps --target {prefix} {what...}"
            )
            .run()?;
            Ok(sh.remove_path(prefix.join("torch/lib"))?)
        })?;
        let shims = [
            "cpu",
            "hooks",
            "guests",
            "allocator/allocator",
            "allocator/pinned",
        ];
        let sources = shims.map(|shim| format!("adaptors/pytorch/{shim}.cpp"));
        cmd!(
            sh,
            "c++ -std=c++20 -fsyntax-only -Icrates/capi/include -isystem {torch}/torch/include
             -idirafter {packages}/nvidia/cu13/include
             -idirafter {packages}/triton/backends/nvidia/include {sources...}"
        )
        .run()?;
    }
    Ok(())
}

fn only(sh: &Shell, folder: &Path, extension: &str) -> Result<PathBuf> {
    let mut files = sh.read_dir(folder)?;
    files.retain(|path| path.extension() == Some(extension.as_ref()));
    ensure!(
        files.len() == 1,
        "expected one .{extension} file, and found {files:?}"
    );
    Ok(files.remove(0))
}
