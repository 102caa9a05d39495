//! Installs the engines into the user's cache, once.

use anyhow::{Context, Result};
use std::path::{Path, PathBuf};
use xshell::{Shell, cmd};

const ONNXRUNTIME: &str = "1.32.0";
const ONNXRUNTIME_HEADERS: &str = "onnxruntime-cpp=1.24.2=*cpu";
const TENSORFLOW: &str = "tensorflow-cpu==2.22.0";
/// PyPI's PyTorch brings gigabytes of CUDA libraries, and conda-forge's does not.
const TORCH: &str = "pytorch-cpu=2.13.0";
const TRANSFORMERS: &str = "transformers==5.27.1";

pub struct Engines {
    pub uv: PathBuf,
    /// The Python that has PyTorch.
    pub torch: PathBuf,
    /// The Python that has TensorFlow.
    pub tensorflow: PathBuf,
    pub ort_library: PathBuf,
    pub ort_headers: PathBuf,
    pub minilm: String,
}

pub fn engines(sh: &Shell) -> Result<Engines> {
    let home = || std::env::home_dir().map(|home| home.join(".cache"));
    let cache = sh.var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(home);
    let cache = cache
        .context("set HOME or XDG_CACHE_HOME")?
        .join("stowage/embed");
    let conda = |prefix: &Path, what: &[&str]| {
        cmd!(
            sh,
            "micromamba create -q -y -p {prefix} -c conda-forge {what...}"
        )
        .run()
        .context("could not install from conda-forge, which needs micromamba on the PATH")
    };

    let uv = once(sh, &cache, "uv", &["uv"], |prefix, what| {
        cmd!(sh, "python3 -m venv {prefix}").run()?;
        Ok(cmd!(sh, "{prefix}/bin/pip install -q {what...}").run()?)
    })?
    .join("bin/uv");
    let torch = once(sh, &cache, "torch", &[TORCH, TRANSFORMERS], |prefix, _| {
        conda(prefix, &["python=3.11", TORCH])?;
        Ok(cmd!(
            sh,
            "{uv} pip install -q -p {prefix}/bin/python {TRANSFORMERS} pytest"
        )
        .run()?)
    })?
    .join("bin/python");
    let ort = format!("onnxruntime=={ONNXRUNTIME}");
    let wheels = once(sh, &cache, "wheels", &[TENSORFLOW, &ort], |prefix, what| {
        cmd!(sh, "{uv} venv -q -p {torch} {prefix}").run()?;
        Ok(cmd!(
            sh,
            "{uv} pip install -q -p {prefix}/bin/python {what...} pytest"
        )
        .run()?)
    })?;
    // The wheel has the library and no headers.
    let headers = once(
        sh,
        &cache,
        "headers",
        &["--no-deps", ONNXRUNTIME_HEADERS],
        conda,
    )?;

    let download = "import huggingface_hub as hub
print(hub.hf_hub_download('Xenova/all-MiniLM-L6-v2', 'onnx/model.onnx'))";
    let library = format!("onnxruntime/capi/libonnxruntime.so.{ONNXRUNTIME}");
    Ok(Engines {
        minilm: cmd!(sh, "{torch} -c {download}").read()?,
        tensorflow: wheels.join("bin/python"),
        ort_library: wheels.join("lib/python3.11/site-packages").join(library),
        ort_headers: headers.join("include/onnxruntime/core/session"),
        torch,
        uv,
    })
}

/// Fills a folder, unless an earlier run finished filling it with the same packages.
fn once(
    sh: &Shell,
    cache: &Path,
    name: &str,
    packages: &[&str],
    install: impl FnOnce(&Path, &[&str]) -> Result<()>,
) -> Result<PathBuf> {
    let (prefix, wanted) = (cache.join(name), packages.join(" "));
    let stamp = prefix.join("installed.txt");
    if sh.read_file(&stamp).ok().as_ref() != Some(&wanted) {
        sh.remove_path(&prefix)?;
        install(&prefix, packages)?;
        sh.write_file(stamp, wanted)?;
    }
    Ok(prefix)
}
