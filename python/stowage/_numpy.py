"""NumPy's allocator."""

import ctypes
import functools
import importlib
from ctypes import POINTER, c_char_p, c_int, c_void_p, py_object

from ._library import c, configure, device

# The place of PyDataMem_DefaultHandler in NumPy's table of its C interface, since 1.22.
_DEFAULT_HANDLER = 306
_HANDLER = b"mem_handler"

c.stowage_adaptor_numpy_handler.argtypes = [c_void_p, c_void_p]
c.stowage_adaptor_numpy_handler.restype = c_void_p


def use_numpy(settings: str = "") -> None:
    """Allocates the data of every later NumPy array, on any thread, from Stowage's host device."""
    configure("host", settings)
    # First, since under `stowage run` the import comes back here.
    importlib.import_module("numpy")
    _replace_default_handler()


@functools.cache
def _replace_default_handler() -> None:
    """`PyDataMem_SetHandler` would cover only this thread, so the default one itself is changed."""
    numpy = importlib.import_module("numpy")
    core = "numpy.core" if numpy.__version__.startswith("1.") else "numpy._core"
    interface = importlib.import_module(f"{core}._multiarray_umath")._ARRAY_API
    read = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    write = ctypes.PYFUNCTYPE(c_int, py_object, c_void_p)(
        ("PyCapsule_SetPointer", ctypes.pythonapi)
    )
    table = ctypes.cast(read(interface, None), POINTER(POINTER(py_object)))
    capsule = table[_DEFAULT_HANDLER][0]
    write(capsule, c.stowage_adaptor_numpy_handler(device("host", 0), read(capsule, _HANDLER)))
