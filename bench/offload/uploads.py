"""The bytes that a steady pass uploads on the stand-in driver, beside accelerate's `cpu_offload`.

Usage: python uploads.py FOLDER..., where the folders have accelerate and what it imports.
"""

import ctypes
import importlib
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import torch

import stowage

LAYERS, WIDTH, MIB = 32, 1024, 1 << 20
WARM_UP, PASSES = 3, 4

driver = ctypes.CDLL(os.environ["STAND_IN"])
driver.stand_in_uploaded_bytes.restype = ctypes.c_uint64


def make_model() -> Any:  # noqa: ANN401
    def layer() -> object:
        linear = [torch.nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(2)]
        # The stand-in's kernels do nothing, and it has no cuBLAS.
        for one in linear:
            one.forward = lambda x, one=one: x * one.weight[0]
        return torch.nn.Sequential(*linear)

    return torch.nn.Sequential(*(layer() for _ in range(LAYERS))).requires_grad_(False)


def counts() -> list[float]:
    torch.cuda.synchronize()
    waits = driver.stand_in_calls(b"cuStreamSynchronize") + driver.stand_in_calls(
        b"cuEventSynchronize"
    )
    return [driver.stand_in_uploaded_bytes() / MIB, waits]


def row(name: str, run: Callable[[], object]) -> None:
    for _ in range(WARM_UP):
        run()
        torch.cuda.synchronize()
    before = counts()
    for _ in range(PASSES):
        run()
    uploaded, waits = ((now - old) / PASSES for now, old in zip(counts(), before, strict=True))
    print(f"| {name} | {uploaded:.0f} | {waits:.0f} |")


def microseconds_for_each_layer(model: Any, x: object) -> float:  # noqa: ANN401
    def once() -> float:
        start = time.perf_counter()
        model(x)
        return time.perf_counter() - start

    return min(once() for _ in range(20)) / LAYERS * 1e6


def main(folders: list[str]) -> None:
    sys.path += folders
    stowage.use_torch_cuda("pool=auto")
    x, size = torch.empty(WIDTH, device="cuda"), LAYERS * 2 * WIDTH * WIDTH * 4
    print(
        f"\n| A pass over {size // MIB} MiB of weights | MiB uploaded | Host waits |\n|---|--:|--:|"
    )
    theirs = importlib.import_module("accelerate").cpu_offload(make_model(), torch.device("cuda:0"))
    row("accelerate's `cpu_offload`, with any room", lambda: theirs(x))
    ours = make_model()
    offloaded = stowage.offload(ours, "cuda")
    for percent in (25, 50, 75, 100):
        torch.cuda.empty_cache()
        stowage.set_limit("cuda", size * percent // 100 + 4 * MIB)
        row(f"Stowage, with room for {percent}%", lambda: ours(x))
    stowage.set_limit("cuda", None)
    plain, resident = (microseconds_for_each_layer(one, x) for one in (make_model().cuda(), ours))
    print(f"\nThe host takes {plain:.0f} us for a layer, and {resident:.0f} if it is offloaded.")
    assert offloaded.stats().resident_bytes == size and driver.stand_in_violations() == 0


if __name__ == "__main__":
    main(sys.argv[1:])
