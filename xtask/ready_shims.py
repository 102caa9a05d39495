"""Compiles the adaptors for this Python's PyTorch into a folder, for a wheel to carry."""

import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import torch

from stowage._library import NATIVE
from stowage._shims import ready_name
from stowage._torch import build, build_with_cuda

SOURCES = NATIVE / "pytorch"
SHIMS: dict[str, Callable[[Path], str]] = {
    "cpu.cpp": build,
    "hooks.cpp": build,
    "guests.cpp": build_with_cuda,
    "allocator/allocator.cpp": build_with_cuda,
    "allocator/pinned.cpp": lambda source: build_with_cuda(source, "libtorch_cpu.so"),
}

for name, compile_shim in SHIMS.items():
    ready = Path(sys.argv[1]) / ready_name(Path(name), torch.__version__)
    subprocess.run(["strip", "-o", ready, compile_shim(SOURCES / name)], check=True)
