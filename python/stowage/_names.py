"""Names for what the engines allocate, which recordings and out-of-memory reports show."""

import ctypes
import functools
import importlib.util
import os
import sys
from pathlib import Path
from typing import Any

from . import _shims
from ._library import NATIVE, c, check

_ENGINES = ["torch", "numpy", "cupy", "cupyx", "stowage"]


@functools.cache
def name_lines() -> None:
    """Names each later allocation after the innermost line of Python outside the engines."""
    folders = [
        os.fsencode(Path(spec.origin).parent) + b"/"
        for engine in _ENGINES
        if (spec := importlib.util.find_spec(engine)) and spec.origin
    ]
    source = NATIVE / "python" / "lines.cpp"
    shim = ctypes.CDLL(str(_shims.build(source, "naming lines", sys.version, [])))
    array = (ctypes.c_char_p * len(folders))(*folders)
    shim.stowage_name_lines(array, ctypes.c_size_t(len(folders)))


def name_modules(model: Any) -> None:  # noqa: ANN401
    """Names what a PyTorch module's forward pass allocates after that module's path in `model`."""
    for path, module in model.named_modules():
        name = path or type(model).__name__
        module.register_forward_pre_hook(functools.partial(_enter, name.encode()), prepend=True)
        module.register_forward_hook(_leave, always_call=True)


def _enter(name: bytes, *_: object) -> None:
    check(c.stowage_adaptor_name(name))


def _leave(*_: object) -> None:
    check(c.stowage_adaptor_name(None))
