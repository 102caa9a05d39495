//! Installs the engines into the user's cache, once.

use crate::cache::{self, once};
use anyhow::Result;
use std::path::{Path, PathBuf};
use xshell::{Shell, cmd};

const ONNXRUNTIME: &str = "1.32.0";
const ONNXRUNTIME_HEADERS: &str = "onnxruntime-cpp=1.24.2=*cpu";
const TENSORFLOW: &str = "tensorflow-cpu==2.22.0";
/// PyPI's PyTorch brings gigabytes of CUDA libraries, and conda-forge's does not.
const TORCH: &str = "pytorch-cpu=2.13.0";
const TRANSFORMERS: &str = "transformers==5.27.1";
/// PyPI's builds for CUDA. The older one borrows NVIDIA's libraries from the current one, and
/// needs cuRAND besides.
const TORCH_CUDA: [&str; 4] = [
    "torch==2.16.0",
    "nvidia-curand==10.4.0.35",
    "cupy-cuda13x==14.2.0",
    "pytest",
];
const OLDER_TORCH_CUDA: [&str; 2] = ["torch==2.13.0", "triton==3.7.1"];
const ACCELERATE: [&str; 2] = ["accelerate==1.16.0", "psutil==7.2.2"];
const LLAMA: &str = "llama.cpp=9222=cpu*";
const GPU_HEADERS: [&str; 4] = [
    "--no-deps",
    "libvulkan-headers=1.4.341",
    "vulkan-memory-allocator=3.3.0",
    "opencl-headers=2025.06.13",
];
const COMPILERS: [&str; 6] = [
    "apache-tvm==0.27.0.post1",
    "apache-tvm-ffi==0.1.16",
    "tinygrad==0.14.0",
    "gguf==0.19.0",
    "huggingface_hub",
    "pytest",
];
const MALLOCS: [&str; 2] = ["libjemalloc", "gperftools"];

pub struct Engines {
    /// The Python that has PyTorch.
    pub torch: PathBuf,
    /// The Python that has TensorFlow.
    pub tensorflow: PathBuf,
    pub ort_library: PathBuf,
    pub ort_headers: PathBuf,
    pub minilm: String,
}

/// The programs that run on Vulkan and OpenCL, and TVM.
pub struct GpuEngines {
    /// The prefix that has llama.cpp.
    pub llama: PathBuf,
    /// The folder that has SmolLM2 as GGUF files.
    pub smollm2: PathBuf,
    /// The headers of Vulkan, VMA and OpenCL.
    pub headers: PathBuf,
    /// The Python that has TVM and tinygrad.
    pub python: PathBuf,
}

/// The path of uv, and of the Python that has PyTorch.
pub fn uv_and_torch(sh: &Shell) -> Result<(PathBuf, PathBuf)> {
    let cache = cache::folder(sh)?.join("embed");
    let uv = once(sh, &cache, "uv", &["uv"], |prefix, what| {
        cmd!(sh, "python3 -m venv {prefix}").run()?;
        Ok(cmd!(sh, "{prefix}/bin/pip install -q {what...}").run()?)
    })?
    .join("bin/uv");
    let torch = once(sh, &cache, "torch", &[TORCH, TRANSFORMERS], |prefix, _| {
        cache::conda(sh, prefix, &["python=3.11", TORCH])?;
        Ok(cmd!(
            sh,
            "{uv} pip install -q -p {prefix}/bin/python {TRANSFORMERS} pytest"
        )
        .run()?)
    })?
    .join("bin/python");
    Ok((uv, torch))
}

/// The Python that has the current PyTorch for CUDA, and CuPy.
pub fn torch_cuda(sh: &Shell, uv: &Path) -> Result<PathBuf> {
    let cache = cache::folder(sh)?.join("embed");
    let prefix = once(sh, &cache, "torch-cuda", &TORCH_CUDA, |prefix, what| {
        // Triton compiles against Python's headers, which the system's Python may lack.
        cache::conda(sh, prefix, &["python=3.11"])?;
        Ok(cmd!(sh, "{uv} pip install -q -p {prefix}/bin/python {what...}").run()?)
    })?;
    Ok(prefix.join("bin/python"))
}

/// A folder that gives that Python the older PyTorch, when it is on `PYTHONPATH`.
pub fn older_torch_cuda(sh: &Shell, uv: &Path, python: &Path) -> Result<PathBuf> {
    let cache = cache::folder(sh)?.join("embed");
    once(
        sh,
        &cache,
        "torch-cuda-older",
        &OLDER_TORCH_CUDA,
        |prefix, what| {
            cmd!(
                sh,
                "{uv} pip install -q -p {python} --no-deps --target {prefix} {what...}"
            )
            .run()?;
            let nvidia = "../torch-cuda/lib/python3.11/site-packages/nvidia";
            Ok(cmd!(sh, "ln -s {nvidia} {prefix}/nvidia").run()?)
        },
    )
}

/// A folder that gives the Python with PyTorch `accelerate`, when it is on `PYTHONPATH`.
pub fn accelerate(sh: &Shell, uv: &Path, torch: &Path) -> Result<PathBuf> {
    let cache = cache::folder(sh)?.join("embed");
    once(sh, &cache, "accelerate", &ACCELERATE, |prefix, what| {
        let install = cmd!(sh, "{uv} pip install -q -p {torch} --no-deps {what...}");
        Ok(install.arg("--target").arg(prefix).run()?)
    })
}

/// The folder that has jemalloc and tcmalloc.
pub fn mallocs(sh: &Shell) -> Result<PathBuf> {
    let cache = cache::folder(sh)?.join("embed");
    let conda = |prefix: &Path, what: &[&str]| cache::conda(sh, prefix, what);
    Ok(once(sh, &cache, "mallocs", &MALLOCS, conda)?.join("lib"))
}

pub fn engines(sh: &Shell) -> Result<Engines> {
    let cache = cache::folder(sh)?.join("embed");
    let conda = |prefix: &Path, what: &[&str]| cache::conda(sh, prefix, what);

    let (uv, torch) = uv_and_torch(sh)?;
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
    })
}

pub fn gpu_engines(sh: &Shell) -> Result<GpuEngines> {
    let (cache, (uv, torch)) = (cache::folder(sh)?.join("embed"), uv_and_torch(sh)?);
    let conda = |prefix: &Path, what: &[&str]| cache::conda(sh, prefix, what);
    let python = once(sh, &cache, "compilers", &COMPILERS, |prefix, what| {
        cmd!(sh, "{uv} venv -q -p {torch} {prefix}").run()?;
        Ok(cmd!(sh, "{uv} pip install -q -p {prefix}/bin/python {what...}").run()?)
    })?
    .join("bin/python");
    // The files are written again whenever their writer changes.
    let writer = "python/tests/smollm2.py";
    let smollm2 = once(
        sh,
        &cache,
        "smollm2",
        &[&sh.read_file(writer)?],
        |folder, _| {
            sh.create_dir(folder)?;
            Ok(cmd!(sh, "{python} {writer} {folder}").run()?)
        },
    )?;
    Ok(GpuEngines {
        llama: once(sh, &cache, "llama", &[LLAMA], conda)?,
        headers: once(sh, &cache, "gpu-headers", &GPU_HEADERS, conda)?.join("include"),
        smollm2,
        python,
    })
}

/// Where the checks install the C library and the wheel.
pub fn out(sh: &Shell) -> PathBuf {
    crate::target(sh).join("embed")
}

/// Builds the C library and the wheel, and installs both in [`out`].
pub fn product(sh: &Shell) -> Result<()> {
    let ((uv, torch), out) = (uv_and_torch(sh)?, out(sh));
    sh.remove_path(&out)?;
    cmd!(sh, "crates/capi/install.sh {out}").run()?;
    wheel(sh, &uv, &torch, &out)
}

/// Builds Stowage's wheel, and installs it into `out/python`.
pub fn wheel(sh: &Shell, uv: &Path, torch: &Path, out: &Path) -> Result<()> {
    cmd!(sh, "{uv} build -q --wheel -p {torch} -o {out}/wheel python").run()?;
    let wheels = sh.read_dir(out.join("wheel"))?;
    let wheel = wheels
        .iter()
        .filter(|path| path.extension() == Some("whl".as_ref()));
    cmd!(
        sh,
        "{uv} pip install -q -p {torch} --target {out}/python {wheel...}"
    )
    .run()?;
    Ok(())
}
