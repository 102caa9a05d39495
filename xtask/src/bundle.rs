//! One folder to carry to a GPU machine.

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

const MOST_BYTES: u64 = 40 << 20;
const BENCHMARKS: [&str; 3] = [
    "stowage-bench-pools",
    "stowage-bench-gpu",
    "stowage-bench-cuda",
];

pub fn run(sh: &Shell) -> Result<()> {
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
    let traces = sh.create_dir(bundle.join("traces"))?;
    for program in BENCHMARKS.iter().chain(&["stowage"]) {
        let (from, to) = (built.join(program), bundle.join(program));
        cmd!(sh, "strip -o {to} {from}").quiet().run()?;
    }
    for trace in sh
        .read_dir("traces")?
        .iter()
        .filter(|path| path.extension() == Some("gz".as_ref()))
    {
        sh.copy_file(trace, &traces)?;
    }
    sh.copy_file("xtask/run-bundle.sh", bundle.join("run.sh"))?;
    let files = [sh.read_dir(&bundle)?, sh.read_dir(&traces)?].concat();
    let bytes = files
        .iter()
        .map(|file| Ok(file.metadata()?.len()))
        .sum::<Result<u64>>()?;
    ensure!(
        bytes < MOST_BYTES,
        "the bundle has {bytes} bytes, and must stay under {MOST_BYTES}"
    );
    println!(
        "{} holds {} MiB; run `bash run.sh` there",
        bundle.display(),
        bytes.div_ceil(1 << 20)
    );
    Ok(())
}
