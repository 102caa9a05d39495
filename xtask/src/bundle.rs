//! The report that a person with a GPU can send us, and the folder of programs that makes it.

use anyhow::{Result, ensure};
use std::path::{Path, PathBuf};
use xshell::{Shell, cmd};

const MOST_BYTES: u64 = 40 << 20;
const BENCHMARKS: [&str; 3] = [
    "stowage-bench-gpu",
    "stowage-bench-cuda",
    "stowage-bench-groups",
];
const TRACES: [&str; 3] = ["traces", "traces/large", "traces/held-out"];

/// Checks and measures this machine's devices.
pub fn report(sh: &Shell, file: &Path) -> Result<()> {
    let has_torch = cmd!(
        sh,
        "python3 -c 'import torch; assert torch.cuda.is_available()'"
    );
    let has_torch = has_torch.quiet().ignore_stderr().run().is_ok();
    let bundle = make(sh, has_torch)?;
    Ok(cmd!(sh, "bash {bundle}/run.sh {file}").run()?)
}

/// Makes the folder, which needs no toolchain where it runs.
pub fn make(sh: &Shell, with_python: bool) -> Result<PathBuf> {
    let packages = BENCHMARKS.iter().flat_map(|name| ["--package", name]);
    cmd!(
        sh,
        "cargo build --release --package stowage-cli {packages...}"
    )
    .run()?;
    let (built, bundle) = (
        crate::target(sh).join("release"),
        crate::target(sh).join("bundle"),
    );
    sh.remove_path(&bundle)?;
    for folder in TRACES {
        copy_all(sh, folder, "gz", &sh.create_dir(bundle.join(folder))?)?;
    }
    for program in BENCHMARKS.iter().chain(&["stowage"]) {
        let (from, to) = (built.join(program), bundle.join(program));
        cmd!(sh, "strip -o {to} {from}").quiet().run()?;
    }
    sh.copy_file("xtask/run-bundle.sh", bundle.join("run.sh"))?;
    if with_python {
        cmd!(
            sh,
            "python3 -m pip install -q --no-deps --target {bundle}/python ./python"
        )
        .run()?;
        // The bundle has the program already.
        sh.remove_path(bundle.join("python/bin"))?;
        copy_all(sh, "adaptors/pytorch", "py", &bundle)?;
        copy_all(sh, "tests/differential", "py", &bundle)?;
    }
    let bytes = size_of_tree(sh, &bundle)?;
    ensure!(
        bytes < MOST_BYTES,
        "the bundle has {bytes} bytes, and must stay under {MOST_BYTES}"
    );
    println!(
        "{} holds {} MiB; `bash run.sh` there makes the report",
        bundle.display(),
        bytes.div_ceil(1 << 20)
    );
    Ok(bundle)
}

fn copy_all(sh: &Shell, folder: &str, extension: &str, to: &Path) -> Result<()> {
    let mut files = sh.read_dir(folder)?;
    files.retain(|path| path.extension() == Some(extension.as_ref()));
    Ok(files.iter().try_for_each(|file| sh.copy_file(file, to))?)
}

fn size_of_tree(sh: &Shell, path: &Path) -> Result<u64> {
    if !path.is_dir() {
        return Ok(path.metadata()?.len());
    }
    let entries = sh.read_dir(path)?;
    entries.iter().map(|entry| size_of_tree(sh, entry)).sum()
}
