"""The allocator of ONNX Runtime's CUDA provider."""

import ctypes
from ctypes import c_void_p

from . import _shims
from ._library import NATIVE, c, check, configure, device

c.stowage_adaptor_track_all_work.argtypes = [c_void_p]


def onnxruntime_cuda_options(ordinal: int = 0, settings: str = "") -> dict[str, str]:
    """Returns the options with which `CUDAExecutionProvider` takes its memory from Stowage.

    The provider then does all its work on the default stream, and refuses a `user_compute_stream`.
    """
    configure("cuda", settings)
    handle = device("cuda", ordinal)
    check(c.stowage_adaptor_track_all_work(handle))
    source = NATIVE / "onnxruntime" / "cuda.cpp"
    shim = ctypes.CDLL(str(_shims.build(source, "ONNX Runtime", "", [f"-DORDINAL={ordinal:d}"])))
    shim.stowage_ort_cuda_serve(handle)
    options = {"device_id": ordinal, "do_copy_in_default_stream": 1}
    for name in ("alloc", "free", "empty_cache"):
        address = ctypes.cast(shim[f"stowage_ort_cuda_{name}"], c_void_p).value
        options[f"gpu_external_{name}"] = address or 0
    return {key: str(value) for key, value in options.items()}
