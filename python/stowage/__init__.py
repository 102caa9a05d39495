"""Runs PyTorch, NumPy, CuPy, TVM and TensorFlow on the Stowage device memory allocator.

Each `use_` function takes a settings string, such as `"limit=6GiB"`. The engines of one
process share each device, with its limit and its statistics.
"""

from ._budget import Budget, no_budget
from ._cupy import use_cupy
from ._library import OutOfMemoryError, Stats, StowageError, retire_stream, set_limit, stats, trim
from ._names import name_lines, name_modules
from ._numpy import use_numpy
from ._offload import Offloaded, offload
from ._onnxruntime import onnxruntime_cuda_options
from ._tensorflow import use_tensorflow
from ._torch import torch_mem_pool, use_torch_cpu, use_torch_cuda
from ._tvm import use_tvm
from ._weights import WeightsStats

__all__ = [
    "Budget",
    "Offloaded",
    "OutOfMemoryError",
    "Stats",
    "StowageError",
    "WeightsStats",
    "name_lines",
    "name_modules",
    "no_budget",
    "offload",
    "onnxruntime_cuda_options",
    "retire_stream",
    "set_limit",
    "stats",
    "torch_mem_pool",
    "trim",
    "use_cupy",
    "use_numpy",
    "use_tensorflow",
    "use_torch_cpu",
    "use_torch_cuda",
    "use_tvm",
]
