"""The example PluggableDevice."""

import importlib.util
import os
import sys
from pathlib import Path

from . import _shims
from ._library import NATIVE, StowageError, configure

_PLUGINS = "TF_PLUGGABLE_DEVICE_LIBRARY_PATH"


def use_tensorflow(settings: str = "", *, bfc: bool = False) -> None:
    """Imports TensorFlow with the device `/STOWAGE:0`. Call it before any other import of it.

    With `bfc`, TensorFlow keeps its own pool on top, and asks Stowage only for regions.
    """
    if "tensorflow" in sys.modules:
        raise StowageError("call use_tensorflow before importing tensorflow, which loads plugins")
    spec = importlib.util.find_spec("tensorflow")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("No module named 'tensorflow'", name="tensorflow")
    root = Path(spec.origin).parent
    framework = root / "libtensorflow_framework.so.2"
    # It is installed under several names, so the file's own date stands for its version.
    version = str(framework.stat().st_mtime_ns)
    flags = [f"-isystem{root / 'include'}", str(framework)]
    plugin = _shims.build(NATIVE / "tensorflow" / "plugin.cpp", "TensorFlow", version, flags)
    configure("host", settings)
    ours = {_PLUGINS: str(plugin), "STOWAGE_TF_BFC": str(int(bfc))}
    if os.environ.get(_PLUGINS):
        ours[_PLUGINS] = os.environ[_PLUGINS] + os.pathsep + str(plugin)
    # Child processes must not inherit a plugin whose library they have not loaded.
    before = {name: os.environ[name] for name in ours if name in os.environ}
    os.environ.update(ours)
    try:
        importlib.import_module("tensorflow")
    finally:
        for name in ours:
            del os.environ[name]
        os.environ.update(before)
