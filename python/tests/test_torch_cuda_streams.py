"""Programs that are right under PyTorch's allocators must be right under each of Stowage's.

Each allocator needs a process of its own, so the tests run in forks of one that has not used CUDA.
"""

import ctypes
import multiprocessing
import threading
from collections.abc import Callable
from ctypes import c_size_t, c_uint64, c_void_p

import pytest
import stand_in
import torch
from stand_in import MIB, driver

import stowage
from stowage._torch import _pluggable

POOLS = ["paged", "bfc", "free-list", "direct"]
# Only one tensor of this size fits the device.
MOST = 160 * MIB
NOT_SUPPORTED = 801


def empty(size: int, stream: torch.cuda.Stream) -> torch.Tensor:
    with torch.cuda.stream(stream):
        return torch.empty(size, dtype=torch.uint8, device="cuda")


def filled(value: int, size: int, stream: torch.cuda.Stream) -> torch.Tensor:
    tensor = empty(size, stream)
    place = c_void_p(tensor.data_ptr()), value, c_size_t(size), c_void_p(stream.cuda_stream)
    assert driver.cuMemsetD8Async(*place) == 0
    return tensor


def holds(tensor: torch.Tensor, value: int) -> bool:
    torch.cuda.synchronize()
    return bool((tensor.cpu() == value).all())


def stall(stream: torch.cuda.Stream) -> None:
    driver.stand_in_stall(c_void_p(stream.cuda_stream), 1)
    with torch.cuda.stream(stream):
        torch.cuda._sleep(1)


def a_prefetcher_need_not_record_its_streams() -> None:
    main, copy, other = torch.cuda.current_stream(), torch.cuda.Stream(), torch.cuda.Stream()
    outputs = [empty(8 * MIB, main) for _ in range(4)]
    for number, output in enumerate(outputs, 1):
        copy.wait_stream(main)
        batch = filled(number, 8 * MIB, copy)
        copy.synchronize()
        output.copy_(batch)
        del batch
        filled(99, 8 * MIB, other)
        other.synchronize()
    assert all(holds(output, number) for number, output in enumerate(outputs, 1))


def a_gradient_outlasts_its_reader_on_a_stream_that_never_allocates() -> None:
    driver.stand_in_set_memory(c_uint64(1 << 30))
    reduction, loader = torch.cuda.Stream(), torch.cuda.Stream()
    reader = torch.cuda.ExternalStream(stand_in.create_stream())
    parameter, gradient = empty(64 * MIB, loader), filled(1, 64 * MIB, reduction)
    torch.cuda.synchronize()
    stall(reader)
    with torch.cuda.stream(reader):
        parameter.copy_(gradient)
    del gradient
    filled(2, 64 * MIB, loader)
    loader.synchronize()
    assert driver.stand_in_tick() == 0, "an allocation that could grow has waited"
    torch.cuda.empty_cache()
    assert holds(parameter, 1) and driver.stand_in_used_bytes(0) < 128 * MIB


def a_request_and_empty_cache_wait_for_a_stream_that_is_far_behind() -> None:
    driver.stand_in_give_way(0)
    late, other = torch.cuda.Stream(), torch.cuda.Stream()
    for wait in lambda: empty(MOST, other), torch.cuda.empty_cache:
        tensor = empty(MOST, late)
        stall(late)
        with torch.cuda.stream(late):
            tensor[:MIB].copy_(tensor[-MIB:])
        del tensor
        # Past the second after which a request once gave up.
        threading.Timer(1.3, stand_in.resume, [late.cuda_stream]).start()
        wait()
        assert late.query()
    assert driver.stand_in_used_bytes(0) == 0


def nothing_waits_for_a_posted_receive_far_from_the_limit() -> None:
    main, receiver = torch.cuda.current_stream(), torch.cuda.Stream()
    driver.stand_in_set_memory(c_uint64(1 << 30))
    filled(1, 24 * MIB, main)
    filled(1, 16 * MIB, receiver)
    stall(receiver)
    for size in 32, 48, 64, 80:
        filled(1, size * MIB, main)
    assert driver.stand_in_tick() == 0 and not receiver.query()


def a_stream_may_be_destroyed_without_a_word() -> None:
    for value in 1, 2, 3:
        raw = stand_in.create_stream()
        tensor = filled(value, 32 * MIB, torch.cuda.ExternalStream(raw))
        stand_in.destroy_stream(raw)
        assert holds(tensor, value)
    del tensor
    torch.cuda.empty_cache()
    assert driver.stand_in_used_bytes(0) == 0


def another_librarys_capture_survives_a_request_that_misses() -> None:
    own, other = torch.cuda.Stream(), torch.cuda.Stream()
    external = torch.cuda.ExternalStream(stand_in.create_stream())
    for size, captured, asking in (32 * MIB, own, other), (64 * MIB, external, external):
        for stream in own, other:
            empty(8 * MIB, stream)
        handle = c_void_p(captured.cuda_stream)
        assert driver.cuStreamBeginCapture_v2(handle, 2) == 0
        empty(size, asking)
        assert driver.cuStreamEndCapture(handle, ctypes.byref(c_void_p())) == 0


def run(program: Callable[[], None], allocator: str) -> None:
    driver.stand_in_set_memory(c_uint64(256 * MIB))
    driver.stand_in_give_way(1)
    if allocator == "an old driver":
        driver.stand_in_fail(b"cuCtxRecordEvent", NOT_SUPPORTED, c_uint64(0), c_uint64(1 << 60))
        stowage.use_torch_cuda("pool=paged")
    elif allocator == "hooks":
        torch.cuda.memory.change_current_allocator(_pluggable("", ""))
    elif allocator != "pytorch":
        stowage.use_torch_cuda(f"pool={allocator}")
    program()
    assert driver.stand_in_violations() == 0


def run_in_a_fork(program: Callable[[], None], allocator: str) -> None:
    with multiprocessing.get_context("fork").Pool(1) as pool:
        pool.apply_async(run, (program, allocator)).get(timeout=300)


@pytest.mark.parametrize("allocator", ["pytorch", *POOLS, "hooks", "an old driver"])
@pytest.mark.parametrize(
    "program",
    [
        a_prefetcher_need_not_record_its_streams,
        a_gradient_outlasts_its_reader_on_a_stream_that_never_allocates,
        a_request_and_empty_cache_wait_for_a_stream_that_is_far_behind,
        nothing_waits_for_a_posted_receive_far_from_the_limit,
        a_stream_may_be_destroyed_without_a_word,
    ],
)
def test_program(program: Callable[[], None], allocator: str) -> None:
    run_in_a_fork(program, allocator)


# `direct` frees at once, which no capture survives. Nor does one with PyTorch's cache turned off.
@pytest.mark.parametrize("allocator", [pool for pool in POOLS if pool != "direct"])
def test_another_librarys_capture(allocator: str) -> None:
    run_in_a_fork(another_librarys_capture_survives_a_request_that_misses, allocator)
