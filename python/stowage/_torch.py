"""PyTorch's CPU and CUDA allocators."""

import ctypes
import functools
import importlib.util
import os
import sys
import warnings
from ctypes import byref, c_bool, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from . import _shims
from ._budget import prepare_for_budgets, sleep_checks
from ._gradients import follow_parameters
from ._library import NATIVE, StowageError, c, check, configure, device, stats

c.stowage_adaptor_budget_at.argtypes = [c_void_p, c_uint64]
c.stowage_adaptor_budget_at.restype = c_uint64
c.stowage_adaptor_limit_memory_info.argtypes = [c_void_p, c_uint64, c_void_p, c_void_p]

# The kinds of device on which Stowage is PyTorch's allocator.
served: set[str] = set()

_LOST = (
    "CUDA graphs, torch.compile's reduce-overhead mode, cudnn.benchmark, torch.cuda's memory "
    "statistics, snapshots and fraction, MemPool, and sending tensors to other processes"
)


def build(source: Path, *more_flags: str) -> str:
    import torch

    root = Path(torch.__file__).parent
    flags = [
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        f"-isystem{root / 'include'}",
        # Where conda puts the headers.
        f"-idirafter{Path(sys.prefix) / 'include'}",
        str(root / "lib" / "libc10.so"),
        *more_flags,
    ]
    return str(_shims.build(source, f"PyTorch {torch.__version__}", torch.__version__, flags))


def build_with_cuda(source: Path, *libraries: str) -> str:
    """NVIDIA's headers lie in its wheels, in Triton's, or in a toolkit."""
    import torch

    def folders_of(package: str) -> list[Path]:
        spec = importlib.util.find_spec(package)
        return [Path(path) for path in (spec and spec.submodule_search_locations) or []]

    major = str(torch.version.cuda).partition(".")[0]
    parts = [f"cu{major}", "cuda_runtime", "cuda_nvcc"]
    homes = [folder / part for folder in folders_of("nvidia") for part in parts]
    homes += [folder / "backends" / "nvidia" for folder in folders_of("triton")]
    homes += sorted(Path(sys.prefix).glob("targets/*"))
    homes.append(Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda"))
    flags = [f"-idirafter{home / 'include'}" for home in homes if (home / "include").is_dir()]
    flags += [str(Path(torch.__file__).parent / "lib" / name) for name in libraries]
    flags.append(str(Path(torch.__file__).parent / "lib" / "libc10_cuda.so"))
    return build(source, "-DNDEBUG", "-fvisibility=hidden", "-fno-plt", *flags)


def use_torch_cpu(settings: str = "") -> None:
    """Allocates every later CPU tensor from Stowage's host device."""
    shim = ctypes.CDLL(build(NATIVE / "pytorch" / "cpu.cpp"))
    check(shim.stowage_torch_use_cpu(configure("host", settings).encode()))
    follow_parameters("host", c.stowage_adaptor_budget_at)
    served.add("cpu")


# Cached also to keep it alive: a MemPool does not own its allocator in every release.
@functools.cache
def _pluggable(suffix: str, settings: str) -> Any:  # noqa: ANN401
    import torch

    path = build(NATIVE / "pytorch" / "hooks.cpp")
    shim = ctypes.CDLL(path)
    shim.stowage_torch_configure(settings.encode())
    allocate, free = f"stowage_torch_allocate{suffix}", f"stowage_torch_free{suffix}"
    allocator = torch.cuda.memory.CUDAPluggableAllocator(path, allocate, free)
    hooks = allocator.allocator()
    hooks.set_record_stream_fn(ctypes.cast(shim.stowage_torch_record_stream, ctypes.c_void_p).value)
    hooks.set_reset_fn(ctypes.cast(shim.stowage_torch_empty_cache, ctypes.c_void_p).value)
    return allocator


@functools.cache
def _whole_allocator() -> ctypes.CDLL | str:
    """Returns the shim, or why this PyTorch cannot have it."""
    import torch

    if torch.version.cuda is None:
        return "it is not a build for CUDA"
    if (backend := torch.cuda.get_allocator_backend()) != "native":
        return f"its allocator is set to {backend!r}"
    try:
        shim = ctypes.CDLL(build_with_cuda(NATIVE / "pytorch" / "allocator" / "allocator.cpp"))
    except (StowageError, OSError) as error:
        return _shims.gist(error)
    shim.stowage_torch_install.restype = ctypes.c_char_p
    shim.stowage_torch_settings_if_expandable.restype = ctypes.c_char_p
    shim.stowage_torch_budget_at.argtypes = [c_void_p, c_void_p]
    shim.stowage_torch_budget_at.restype = c_uint64
    return shim


@functools.cache
def _show_limit_under_hooks() -> None:
    import torch

    of_driver = torch._C._cudart.cudaMemGetInfo

    def memory_info(ordinal: int) -> tuple[int, int]:
        free, total = map(c_size_t, of_driver(ordinal))
        handle, limit = device("cuda", ordinal), stats("cuda", ordinal).limit_bytes
        c.stowage_adaptor_limit_memory_info(handle, limit, byref(free), byref(total))
        return free.value, total.value

    torch._C._cudart.cudaMemGetInfo = torch._C._accelerator_getMemoryInfo = memory_info


@functools.cache
def _serve_pinned_memory(settings: str) -> None:
    source = NATIVE / "pytorch" / "allocator" / "pinned.cpp"
    try:
        shim = ctypes.CDLL(build_with_cuda(source, "libtorch_cpu.so"))
    except (StowageError, OSError) as error:
        warnings.warn(
            f"PyTorch keeps its own allocator of pinned memory, outside pinned_limit: {error}",
            RuntimeWarning,
            stacklevel=3,
        )
    else:
        shim.stowage_torch_serve_pinned(settings.encode())


def _use_hooks(settings: str, reason: str) -> None:
    import torch

    obstacle = f"Stowage cannot be the whole allocator of PyTorch {torch.__version__} ({reason})"
    if hasattr(ctypes.CDLL(None), "tms_get_interesting_region"):
        raise StowageError(f"{obstacle}, so torch_memory_saver could not release its tensors")
    torch.cuda.memory.change_current_allocator(_pluggable("", settings))
    if torch.version.cuda:
        _show_limit_under_hooks()
    follow_parameters("cuda", c.stowage_adaptor_budget_at)
    warnings.warn(
        f"{obstacle}. It uses the pluggable hooks instead, so these do not work: {_LOST}.",
        RuntimeWarning,
        stacklevel=3,
    )


def use_torch_cuda(settings: str = "") -> None:
    """Replaces PyTorch's CUDA and pinned allocators. Call it before the first use of CUDA."""
    import torch

    settings, shim = configure("cuda", settings), _whole_allocator()
    if isinstance(shim, str):
        _use_hooks(settings, shim)
    elif refusal := shim.stowage_torch_install(settings.encode()):
        raise StowageError(f"call use_torch_cuda before the first use of CUDA: {refusal.decode()}")
    else:
        # `torch.cuda.mem_get_info` goes past the allocator, and `torch.accelerator` asks it.
        torch._C._cudart.cudaMemGetInfo = torch._C._accelerator_getMemoryInfo
        follow_parameters("cuda", shim.stowage_torch_budget_at)
        # vLLM, SGLang and Megatron read the variable, and not the setting that PyTorch has taken.
        if taken := shim.stowage_torch_settings_if_expandable():
            os.environ["PYTORCH_CUDA_ALLOC_CONF"] = taken.decode()
        _serve_pinned_memory(settings)
    served.add("cuda")


@functools.cache
def _watch_guests() -> None:
    """Keeps a budget awake while a MemPool has put someone else's tensor in its memory."""
    import torch

    shim = ctypes.CDLL(build_with_cuda(NATIVE / "pytorch" / "guests.cpp"))
    shim.stowage_torch_has_guests.restype = c_bool
    shim.stowage_torch_has_guests.argtypes = [c_void_p, c_uint64]
    torch.cuda.init()
    shim.stowage_torch_watch_guests()

    def check_sleep(handle: c_void_p, budget: int) -> None:
        if shim.stowage_torch_has_guests(handle, budget):
            raise StowageError(
                "the budget stays awake: a MemPool has put a library's workspace, or a tensor from "
                "outside the budget, in its memory. Call use_torch_cuda, which keeps those apart, "
                "or give the budget a MemPool of its own and use cuBLAS once outside it"
            )

    sleep_checks.append(check_sleep)


def torch_mem_pool(settings: str = "") -> Any:  # noqa: ANN401
    """Makes a `torch.cuda.MemPool` whose segments come from Stowage."""
    import torch

    settings = configure("cuda", settings)
    if torch.version.cuda and torch.cuda.get_allocator_backend() == "stowage":
        return torch.cuda.MemPool()
    if torch.version.cuda and torch.cuda.get_allocator_backend() == "native":
        prepare_for_budgets(lambda backend, sleeps: backend == "cuda" and sleeps, _watch_guests)
    return torch.cuda.MemPool(_pluggable("_segment", settings).allocator())
