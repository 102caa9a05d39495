"""PyTorch's CPU and CUDA allocators."""

import ctypes
import functools
import sys
from pathlib import Path
from typing import Any

from . import _shims
from ._library import NATIVE, check, configure


def build(source: Path) -> str:
    import torch

    root = Path(torch.__file__).parent
    flags = [
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        f"-isystem{root / 'include'}",
        # Where conda puts the headers.
        f"-idirafter{Path(sys.prefix) / 'include'}",
        str(root / "lib" / "libc10.so"),
    ]
    return str(_shims.build(source, torch.__version__, flags))


def use_torch_cpu(settings: str = "") -> None:
    """Allocates every later CPU tensor from Stowage's host device."""
    shim = ctypes.CDLL(build(NATIVE / "pytorch" / "cpu.cpp"))
    check(shim.stowage_torch_use_cpu(configure("host", settings).encode()))


# Cached also to keep it alive: a MemPool does not own its allocator in every release.
@functools.cache
def _pluggable(allocate: str, settings: str) -> Any:  # noqa: ANN401
    import torch

    path = build(NATIVE / "pytorch" / "cuda.cpp")
    shim = ctypes.CDLL(path)
    shim.stowage_torch_configure(settings.encode())
    allocator = torch.cuda.memory.CUDAPluggableAllocator(path, allocate, "stowage_torch_free")
    hooks = allocator.allocator()
    hooks.set_record_stream_fn(ctypes.cast(shim.stowage_torch_record_stream, ctypes.c_void_p).value)
    hooks.set_reset_fn(ctypes.cast(shim.stowage_torch_empty_cache, ctypes.c_void_p).value)
    return allocator


def use_torch_cuda(settings: str = "") -> None:
    """Replaces PyTorch's CUDA allocator. Call it before the first use of CUDA."""
    import torch

    allocator = _pluggable("stowage_torch_allocate", configure("cuda", settings))
    torch.cuda.memory.change_current_allocator(allocator)


def torch_mem_pool(settings: str = "") -> Any:  # noqa: ANN401
    """Makes a `torch.cuda.MemPool` whose segments come from Stowage."""
    import torch

    allocator = _pluggable("stowage_torch_allocate_segment", configure("cuda", settings))
    return torch.cuda.MemPool(allocator.allocator())
