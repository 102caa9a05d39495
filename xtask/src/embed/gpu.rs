//! llama.cpp and a C engine on Vulkan, tinygrad on OpenCL, and TVM.

use super::install::{self, GpuEngines, out};
use super::pytest;
use crate::steps::Steps;
use anyhow::Result;
use xshell::{Shell, cmd};

const BINDING: &str = "bench/gpu/binding";
const TRACES: [&str; 6] = [
    "bert-varlen",
    "distilgpt2-train",
    "gpt2-decode",
    "gpt2-serve",
    "resnet50-batches",
    "whisper-tiny",
];

pub fn alone(sh: &Shell, steps: &mut Steps) -> Result<()> {
    let _settings = sh.push_env("STOWAGE_CONF", "");
    steps.run("Build the C library and the wheel", || install::product(sh))?;
    check(sh, steps)
}

/// The C library and the wheel are installed already.
pub fn check(sh: &Shell, steps: &mut Steps) -> Result<()> {
    let engines = steps.run("Install llama.cpp, TVM and tinygrad", || {
        install::gpu_engines(sh)
    })?;
    let (python, installed) = (&engines.python, out(sh).join("python"));
    let stand_in = crate::target(sh).join("debug/libstowage_cuda_stand_in.so");
    let _variables = [
        sh.push_env("PYTHONPATH", &installed),
        sh.push_env("STOWAGE", installed.join("bin/stowage")),
        sh.push_env("STAND_IN", stand_in),
        sh.push_env("LLAMA", &engines.llama),
        sh.push_env("SMOLLM2", &engines.smollm2),
        sh.push_env("GPU_HEADERS", &engines.headers),
    ];
    steps.run("A C engine on Vulkan", || c_engine(sh, &engines))?;
    steps.run("The layers, tinygrad and TVM", || {
        cmd!(sh, "cargo build --quiet --package stowage-cuda-stand-in").run()?;
        pytest::run(sh, python, "layers")?;
        pytest::run(sh, python, "tvm")
    })?;
    steps.run("llama.cpp", || pytest::run(sh, python, "llama"))?;
    steps.run("The speed of a growing cache", || {
        let script = cmd!(sh, "{python} bench/gpu/growing_cache.py");
        Ok(script.env("PYTHONPATH", "python/tests").run()?)
    })
}

fn c_engine(sh: &Shell, GpuEngines { headers, .. }: &GpuEngines) -> Result<()> {
    let (out, built) = (out(sh), crate::target(sh).join("release"));
    let compile = |program: &str| {
        cmd!(
            sh,
            "cc -O2 -Wall -Wextra -Werror -isystem {headers} -I{out}/include {BINDING}/{program}.c
             -L{out}/lib -lstowage -ldl -Wl,-rpath,{out}/lib -o {out}/binding-{program}"
        )
    };
    compile("check").run()?;
    cmd!(sh, "{out}/binding-check").run()?;

    cmd!(
        sh,
        "cargo build --quiet --release --package stowage-bench-gpu --lib"
    )
    .run()?;
    cmd!(
        sh,
        "c++ -std=c++17 -O2 -DNDEBUG -isystem {headers} -c {BINDING}/vma.cpp -o {out}/vma.o"
    )
    .run()?;
    let peers = [out.join("vma.o"), built.join("libgpu_allocator_peer.so")];
    compile("bench").args(peers).arg("-lstdc++").run()?;
    println!(
        "| Trace | Stowage, ns an event | VMA | gpu-allocator | Held over live: Stowage | VMA | gpu-allocator |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|");
    for trace in TRACES {
        let events = cmd!(sh, "zcat traces/{trace}.csv.gz").read()?;
        cmd!(sh, "{out}/binding-bench {trace}")
            .stdin(events)
            .quiet()
            .run()?;
    }
    Ok(())
}
