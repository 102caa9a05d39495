"""distilgpt2 on CPU PyTorch. An allocator is for the whole process, so each run has its own."""

import gc
import multiprocessing
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from typing import Any

import pytest
import torch

import stowage

MIB = 1 << 20
# By these, accelerate and Lightning know to try a smaller batch.
WORDS_OF_PYTORCH = "DefaultCPUAllocator: can't allocate memory"
Call = Callable[..., Any]


def process() -> Iterator[Call]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        yield lambda function, *arguments: worker.submit(function, *arguments).result()


ours = pytest.fixture(process, name="ours")
default = pytest.fixture(process, name="default")


@cache
def model() -> torch.nn.Module:
    from transformers import AutoModelForCausalLM

    torch.set_num_threads(1)
    return AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()


def generate() -> tuple[list[int], float]:
    loaded, prompt = model(), torch.arange(464, 496)[None]
    start = time.process_time()
    tokens = loaded.generate(prompt, max_new_tokens=32, min_new_tokens=32, pad_token_id=0)
    return tokens[0].tolist(), time.process_time() - start


def unload() -> stowage.Stats:
    model.cache_clear()
    gc.collect()
    return stowage.stats("host")


def test_distilgpt2_gives_the_same_tokens_and_frees_everything(ours: Call, default: Call) -> None:
    ours(stowage.use_torch_cpu)
    rounds = [(default(generate), ours(generate)) for _ in range(7)]
    for (expected, _), (tokens, _) in rounds:
        assert len(tokens) == 64 and tokens == expected
    stats = ours(unload)
    assert stats.allocations > 10_000
    assert (stats.live_buffers, stats.refused_frees) == (0, 0)
    theirs, our = (min(turn[side][1] for turn in rounds) for side in (0, 1))
    print(
        f"\ndistilgpt2: default {theirs * 1e3:.0f} ms, Stowage {our * 1e3:.0f} ms, "
        f"ratio {our / theirs:.3f}; {stats.allocations} allocations, all freed"
    )


def run_into_the_limit() -> None:
    with pytest.raises(stowage.StowageError, match="no adaptor is on"):
        stowage.stats("host")
    with pytest.raises(stowage.StowageError, match="limt"):
        stowage.use_torch_cpu("limt=64MiB")
    earlier = torch.ones(1000)
    stowage.use_torch_cpu("limit=64MiB")
    del earlier
    kept = torch.ones(40 * MIB, dtype=torch.uint8)
    for size in (40 * MIB, 100 * MIB):
        with pytest.raises(torch.OutOfMemoryError, match=f"(?s){WORDS_OF_PYTORCH}.*limit"):
            torch.empty(size, dtype=torch.uint8)
    assert kept.min() == 1
    del kept
    assert torch.ones(60 * MIB, dtype=torch.uint8).min() == 1
    stowage.trim("host")
    stats = stowage.stats("host")
    assert (stats.held_bytes, stats.refused_frees, stats.limit_bytes) == (0, 0, 64 * MIB)


def test_the_limit_is_an_ordinary_error(ours: Call) -> None:
    ours(run_into_the_limit)


def profile_a_tensor() -> list[int]:
    stowage.use_torch_cpu()
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        torch.empty(8 * MIB, dtype=torch.uint8)
    return [event.cpu_memory_usage for event in profile.function_events]


def train_across_budgets() -> None:
    from torch.utils.checkpoint import checkpoint

    def step() -> torch.Tensor:
        start = torch.ones(1, 256, requires_grad=True)
        return outside(checkpoint(inside, start, use_reentrant=True)).sum()

    stowage.use_torch_cpu()
    model, other = (stowage.Budget("host", name, 64 * MIB, can_sleep=True) for name in "ab")
    with model:
        inside = torch.nn.Linear(256, 256, bias=False)
    outside, size = torch.nn.Linear(256, 256, bias=False), inside.weight.nbytes
    for _ in range(2):
        with other:
            step().backward()
        assert (model.stats().live_bytes, other.stats().live_bytes) == (2 * size, 0)
    expected = 2 * torch.autograd.grad(outside(inside(torch.ones(1, 256))).sum(), inside.weight)[0]
    torch.testing.assert_close(inside.weight.grad, expected)
    assert not inside.weight._post_accumulate_grad_hooks

    inside.weight.grad = torch.zeros(256, 256)
    step().backward()
    assert model.stats().live_bytes == size, "a gradient that the program has placed stays"


def test_the_profiler_sees_tensors_and_gradients_go_where_their_parameters_are(ours: Call) -> None:
    assert {8 * MIB, -8 * MIB} <= set(ours(profile_a_tensor))
    ours(train_across_budgets)
