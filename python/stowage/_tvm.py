"""The allocator of TVM's virtual machines."""

import ctypes
import functools
import importlib
from pathlib import Path

from . import _shims
from ._library import NATIVE, StowageError, configure


def use_tvm(settings: str = "") -> None:
    """Serves TVM's virtual machines on the CPU and CUDA. Call it before making the first one."""
    host, cuda = configure("host", settings), configure("cuda", settings)
    # First, since under `stowage run` the import comes back here.
    importlib.import_module("tvm")
    _register(host, cuda)


def compiler_flags() -> list[str]:
    """For code that uses TVM's runtime."""
    flags = []
    for package, library in [("tvm", "libtvm_runtime.so"), ("tvm_ffi", "libtvm_ffi.so")]:
        root = Path(importlib.import_module(package).__path__[0])
        flags += [f"-isystem{root / 'include'}", str(root / "lib" / library)]
    return flags


@functools.cache
def _register(host: str, cuda: str) -> list[bytes]:
    """Returns the strings that the shim points to, which the cache keeps."""
    try:
        versions = [importlib.import_module(name).__version__ for name in ("tvm", "tvm_ffi")]
    except ImportError as error:
        raise StowageError(f"this TVM is too old for the adaptor: {error}") from error
    source = NATIVE / "tvm" / "allocator.cpp"
    shim = _shims.build(source, "TVM", " ".join(versions), compiler_flags())
    use, kept = ctypes.CDLL(str(shim)).stowage_tvm_use, [host.encode(), cuda.encode()]
    use.restype = ctypes.c_char_p
    if obstacle := use(*kept):
        raise StowageError(obstacle.decode())
    return kept
