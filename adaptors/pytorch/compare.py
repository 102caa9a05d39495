"""Trains one model, and makes the checks of features.py, under PyTorch's allocators and Stowage.

Run `python compare.py` on a machine with a GPU, PyTorch, a C++ compiler and the stowage wheel.
It downloads nothing. It fails if a check does, or if the losses differ.
"""

import argparse
import json
import math
import os
import random
import subprocess
import sys
import time
from typing import Any

import torch
from features import CHECKS, MIB, outcome

import stowage

LIMIT_GIB = 8
EXPANDABLE = "expandable segments"
POOLS = ["bfc", "auto"]


def train(device: str, steps: int) -> tuple[float, float]:
    """Returns the last loss and the seconds a step, on batches of changing shape."""
    width, layers, longest = (768, 6, 512) if device == "cuda" else (64, 2, 64)
    torch.manual_seed(0)
    shapes = random.Random(0)
    layer = torch.nn.TransformerEncoderLayer(width, 8, 4 * width, dropout=0.0, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, layers).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def step() -> float:
        batch = torch.randn(
            shapes.randint(1, 16), shapes.randint(16, longest), width, device=device
        )
        optimizer.zero_grad()
        loss = (model(batch) - batch).square().mean()
        loss.backward()
        optimizer.step()
        return float(loss.item())

    step()
    start = time.perf_counter()
    losses = [step() for _ in range(steps)]
    return losses[-1], (time.perf_counter() - start) / steps


def measure(allocator: str, device: str, steps: int) -> dict[str, str | float]:
    """Returns the figures of the training or, with no steps, the outcomes of the checks."""
    if allocator in POOLS:
        use = stowage.use_torch_cuda if device == "cuda" else stowage.use_torch_cpu
        use(f"pool={allocator},limit={LIMIT_GIB}GiB")
        try:
            torch.empty(LIMIT_GIB + 1 << 30, dtype=torch.uint8, device=device)
        except torch.OutOfMemoryError:
            pass
        else:
            raise AssertionError("the limit was not kept")
    column: dict[str, str | float] = {}
    if steps:
        column["loss"], seconds = train(device, steps)
        live = held = math.nan
        if device == "cuda":
            live, held = torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()
        elif allocator in POOLS:
            live, held = (
                stowage.stats("host").peak_live_bytes,
                stowage.stats("host").peak_held_bytes,
            )
        column["ms a step"] = round(seconds * 1e3, 1)
        column["peak live MiB"], column["peak held MiB"] = (
            round(live / MIB, 0),
            round(held / MIB, 0),
        )
    else:
        torch.cuda.init()
        assert (torch.cuda.get_allocator_backend() == "stowage") == (allocator in POOLS)
        column |= {check.__name__.replace("_", " "): outcome(check) for check in CHECKS}
    return column


def measure_apart(allocator: str, device: str, steps: int) -> Any:  # noqa: ANN401
    """An allocator is chosen once in a process."""
    options = ["--only", allocator, "--device", device, "--steps", str(steps)]
    conf = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True" * (allocator == EXPANDABLE)}
    output = subprocess.check_output([sys.executable, __file__, *options], env=os.environ | conf)
    return json.loads(output.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--steps", type=int, default=100, help="0 leaves the training out")
    parser.add_argument("--only", help="measure one allocator in this process, and print JSON")
    args = parser.parse_args()
    if args.steps < int(args.device == "cpu"):
        parser.error("--steps leaves nothing to do")
    if args.only:
        print(json.dumps(measure(args.only, args.device, args.steps)))
        return
    columns = {}
    if args.steps:
        for allocator in ["default", *[EXPANDABLE] * (args.device == "cuda"), *POOLS]:
            columns[allocator] = measure_apart(allocator, args.device, args.steps)
    # The checks count bytes, so they start from a device on which nothing has trained.
    if args.device == "cuda":
        for allocator in ["default", *POOLS]:
            columns[allocator] = columns.get(allocator, {}) | measure_apart(allocator, "cuda", 0)
    print(f"| PyTorch {torch.__version__} | {' | '.join(columns)} |")
    print("|---" * (1 + len(columns)) + "|")
    for row in columns["default"]:
        print(f"| {row} | {' | '.join(str(column.get(row, '')) for column in columns.values())} |")
    losses = [column["loss"] for column in columns.values() if "loss" in column]
    # A GPU's backward pass sums in no fixed order.
    if not all(math.isclose(loss, losses[0], rel_tol=1e-3) for loss in losses):
        sys.exit("the losses differ")


if __name__ == "__main__":
    main()
