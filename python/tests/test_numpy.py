"""NumPy's arrays, under the limit that PyTorch's have."""

import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import pytest
import torch

import stowage

MIB = 1 << 20
EARLIER = [numpy.arange(1000), numpy.arange(1000)]

stowage.use_numpy("limit=128MiB")
stowage.use_torch_cpu()


def ones(size: int) -> numpy.ndarray:
    return numpy.ones(size, numpy.uint8)


def live() -> int:
    return stowage.stats("host").live_bytes


def resident() -> int:
    return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) << 10


@pytest.fixture(autouse=True)
def all_is_freed() -> Iterator[None]:
    before = live()
    yield
    assert live() - before < MIB and stowage.stats("host").refused_frees == 0


def test_arrays_and_tensors_share_one_limit() -> None:
    tensor = torch.ones(80 * MIB, dtype=torch.uint8)
    with pytest.raises(MemoryError):
        ones(80 * MIB)
    del tensor
    array = ones(80 * MIB)
    with pytest.raises(torch.OutOfMemoryError):
        torch.ones(array.size, dtype=torch.uint8)


def test_a_new_thread_is_under_the_limit_too() -> None:
    with ThreadPoolExecutor() as threads:
        assert isinstance(threads.submit(ones, 200 * MIB).exception(), MemoryError)


def test_zeros_are_zero_in_used_memory() -> None:
    for size in 0, 100, MIB, 40 * MIB + 100:
        assert ones(size).sum() == size
        assert not numpy.zeros(size, numpy.uint8).any()


@pytest.mark.parametrize("size", [MIB + 100, 96 * MIB + 100])
def test_untouched_zeros_take_no_memory(size: int) -> None:
    stowage.trim("host")
    before = resident()
    arrays = [numpy.zeros(size, numpy.uint8) for _ in range(100 * MIB // size)]
    arrays[0][size // 2] = 1
    assert resident() - before < 16 * MIB


def test_large_zeros_give_up_the_pages_that_they_reuse() -> None:
    stowage.trim("host")
    before = resident()
    ones(96 * MIB)
    zeros = numpy.zeros(96 * MIB, numpy.uint8)
    assert resident() - before < 16 * MIB and not zeros.any()


def free_and_await_the_release() -> None:
    array = ones(96 * MIB)
    peak, deadline = resident(), time.monotonic() + 60
    del array
    while resident() > peak - 80 * MIB:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_idle_memory_goes_back_by_itself_even_in_a_forked_worker() -> None:
    worker = multiprocessing.get_context("fork").Process(target=free_and_await_the_release)
    worker.start()
    free_and_await_the_release()
    worker.join()
    assert worker.exitcode == 0


def test_resizing_keeps_the_contents_and_a_failure_keeps_the_array() -> None:
    array = numpy.arange(1000)
    for size in 1_000_000, 500:
        array.resize(size, refcheck=False)
        assert (array[:500] == numpy.arange(500)).all()
    with pytest.raises(MemoryError):
        array.resize(200 * MIB, refcheck=False)
    assert array.sum() == sum(range(500))


def test_earlier_arrays_can_be_resized_and_freed() -> None:
    before = live()
    EARLIER[0].resize(MIB, refcheck=False)
    assert EARLIER[0][999] == 999 and live() == before
    EARLIER.clear()


def test_a_budget_takes_both_engines_allocations_on_its_thread_and_sleeps() -> None:
    with stowage.Budget("host", "model", 32 * MIB, can_sleep=True) as budget:
        array, tensor = ones(8 * MIB), torch.ones(4 * MIB, dtype=torch.uint8)
        with pytest.raises(MemoryError):
            ones(32 * MIB)
        with ThreadPoolExecutor() as threads:
            assert threads.submit(ones, 64 * MIB).result().size
        with pytest.raises(stowage.StowageError, match="`with` block"):
            budget.close()
    assert budget.stats().live_bytes == 12 * MIB
    budget.sleep()
    assert budget.stats().held_bytes == 0
    budget.wake()
    assert array.all() and tensor.all()
    del array, tensor
    budget.close()
    with pytest.raises(stowage.StowageError, match="can_sleep"):
        stowage.Budget("host", "plain", MIB).sleep()
