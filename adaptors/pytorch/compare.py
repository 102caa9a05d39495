"""Trains one model under PyTorch's allocator, expandable segments and Stowage.

Run `python compare.py` on a machine with a GPU, PyTorch, a C++ compiler and the stowage wheel.
It downloads nothing. It fails if the losses differ, or if Stowage does not recover from its limit.
"""

import argparse
import json
import math
import os
import random
import subprocess
import sys
import time

import torch

import stowage

LIMIT_GIB = 8
EXPANDABLE = "expandable segments"
POOLS = ["bfc", "paged"]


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


def check_gpu_hooks() -> None:
    """A freed tensor that a side stream still reads must survive, and `empty_cache` must trim."""
    side = torch.cuda.Stream()
    ones = torch.ones(1 << 24, device="cuda")
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(1 << 28)
        total = ones.sum()
    ones.record_stream(side)
    del ones
    zeros = [torch.zeros(1 << 24, device="cuda") for _ in range(8)]
    torch.cuda.synchronize()
    assert total.item() == 1 << 24, "memory was reused while a recorded stream read it"
    del zeros
    before = stowage.stats("cuda").held_bytes
    torch.cuda.empty_cache()
    assert stowage.stats("cuda").held_bytes < before, "empty_cache gave nothing back"


def measure(allocator: str, device: str, steps: int) -> list[float]:
    """Returns the loss, the seconds a step, and the peaks of live and held bytes."""
    if allocator not in POOLS:
        figures = list(train(device, steps))
        if device == "cpu":
            return [*figures, math.nan, math.nan]
        return [*figures, torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()]
    use = stowage.use_torch_cuda if device == "cuda" else stowage.use_torch_cpu
    use(f"pool={allocator},limit={LIMIT_GIB}GiB")
    try:
        torch.empty(LIMIT_GIB + 1 << 30, dtype=torch.uint8, device=device)
    except torch.OutOfMemoryError:
        figures = list(train(device, steps))
    else:
        raise AssertionError("the limit was not kept")
    stats = stowage.stats("cuda" if device == "cuda" else "host")
    if device == "cuda":
        check_gpu_hooks()
    return [*figures, stats.peak_live_bytes, stats.peak_held_bytes]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--only", help="measure one allocator in this process, and print JSON")
    args = parser.parse_args()
    if args.only:
        print(json.dumps(measure(args.only, args.device, args.steps)))
        return
    print("| Allocator | Loss | ms a step | Peak live MiB | Peak held MiB |\n|---|---|---|---|---|")
    losses = []
    for allocator in ["default", *[EXPANDABLE] * (args.device == "cuda"), *POOLS]:
        conf = f"expandable_segments:{allocator == EXPANDABLE}"
        output = subprocess.check_output(
            [sys.executable, *sys.argv, "--only", allocator],
            env={**os.environ, "PYTORCH_CUDA_ALLOC_CONF": conf},
        )
        loss, seconds, live, held = json.loads(output)
        losses.append(loss)
        print(
            f"| {allocator} | {loss:.6f} | {seconds * 1e3:.1f} "
            f"| {live / 2**20:.0f} | {held / 2**20:.0f} |"
        )
    # A GPU's backward pass sums in no fixed order.
    if not all(math.isclose(loss, losses[0], rel_tol=1e-3) for loss in losses):
        sys.exit("the losses differ")


if __name__ == "__main__":
    main()
