//! The example server against `transformers`, and the benchmarks of serving and offloading.

use super::install;
use super::{pytest, pytorch};
use anyhow::Result;
use std::path::Path;
use xshell::{Shell, cmd};

pub fn check_server(sh: &Shell, torch: &Path) -> Result<()> {
    cmd!(
        sh,
        "cargo build --quiet --release --package stowage-example-server"
    )
    .run()?;
    let server = crate::target(sh).join("release/stowage-example-server");
    Ok(cmd!(sh, "{torch} examples/server/check.py {server}").run()?)
}

/// Its CUDA rows are of the stand-in driver. Run alone, the program uses the machine's.
pub fn bench(sh: &Shell) -> Result<()> {
    let ((uv, torch), target) = (install::uv_and_torch(sh)?, crate::target(sh));
    let out = target.join("serving");
    sh.remove_path(&out)?;
    install::wheel(sh, &uv, &torch, &out)?;
    cmd!(
        sh,
        "cargo build --quiet --release -p stowage-bench-serving -p stowage-cuda-stand-in"
    )
    .run()?;
    let stand_in = target.join("release/libstowage_cuda_stand_in.so");
    sh.copy_file(stand_in, out.join("libcuda.so.1"))?;
    let program = cmd!(sh, "{target}/release/stowage-bench-serving").quiet();
    program.env("LD_LIBRARY_PATH", &out).run()?;
    let script = cmd!(sh, "{torch} bench/serving/cache.py").quiet();
    Ok(script
        .env("PYTHONPATH", out.join("python"))
        .env("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        .run()?)
}

/// The modelled times, and then each check of offloading that prints a figure.
pub fn bench_offload(sh: &Shell) -> Result<()> {
    cmd!(
        sh,
        "cargo run --quiet --release --package stowage-bench-offload"
    )
    .run()?;
    for backend in ["opencl", "vulkan"] {
        cmd!(
            sh,
            "cargo run --quiet --package stowage-example-engine -- {backend} offload"
        )
        .run()?;
    }
    let ((uv, torch), out) = (install::uv_and_torch(sh)?, install::out(sh));
    check_server(sh, &torch)?;
    sh.remove_path(&out)?;
    install::wheel(sh, &uv, &torch, &out)?;
    pytorch::check_offloading_on_the_cpu(sh)?;
    // What accelerate imports comes from the Python that it was installed for.
    let accelerate = install::accelerate(sh, &uv, &torch)?;
    let find = "import sysconfig; print(sysconfig.get_path('purelib'))";
    let packages = cmd!(sh, "{torch} -c {find}").quiet().read()?;
    pytorch::with_torch_cuda(sh, false, |python| {
        pytest::run(sh, python, "offload_cuda")?;
        Ok(cmd!(
            sh,
            "{python} bench/offload/uploads.py {accelerate} {packages}"
        )
        .run()?)
    })
}
