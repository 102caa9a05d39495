"""Runs a generated program on PyTorch, with whichever allocator it has, on the stand-in driver."""

import contextlib
import ctypes
from ctypes import c_int, c_uint64, c_void_p
from typing import Any, NamedTuple

import torch
from programs import STREAMS, Program

DEVICE_BYTES = 4 << 30

driver = ctypes.CDLL("libcuda.so.1")
driver.stand_in_set_memory.argtypes = [c_uint64]
driver.stand_in_used_bytes.restype = c_uint64
driver.stand_in_stall.argtypes = [c_void_p, c_int]
driver.stand_in_digest.argtypes = [c_uint64, c_uint64, c_void_p, c_void_p]
driver.cuMemsetD8Async.argtypes = [c_uint64, c_int, c_uint64, c_void_p]


class Outcome(NamedTuple):
    # For each step up to the one that ran out of memory, if any: a hash of what it read, or zero.
    reads: list[int]
    # The first step in which the host waited for a stalled stream, or the number of steps.
    waited_at: int
    # Likewise, the first in which PyTorch's own allocator emptied its cache to make room.
    retried_at: int
    violations: int
    leaked_bytes: int


def _retries() -> int:
    if torch.cuda.get_allocator_backend() != "native":
        return 0
    return int(torch.cuda.memory_stats_as_nested_dict()["num_alloc_retries"])


class Interpreter:
    """Its public methods, but for `run`, are the steps of a program."""

    def __init__(self) -> None:
        driver.stand_in_set_memory(DEVICE_BYTES)
        driver.stand_in_give_way(1)
        *own, self.capturing = [torch.cuda.Stream() for _ in range(STREAMS - 1)]
        external = c_void_p()
        assert driver.cuStreamCreate(ctypes.byref(external), 1) == 0
        self.streams = [
            torch.cuda.default_stream(),
            *own,
            torch.cuda.ExternalStream(external.value),
        ]
        self.handles = [stream.cuda_stream for stream in self.streams]
        self.tensors: dict[int, Any] = {}
        self.graphs: dict[int, Any] = {}
        self.pools: dict[int, Any] = {}
        self.events: list[Any] = []
        self.open_graph: Any = None
        self.result = 0
        # Each allocator learns the device's size at its first request.
        torch.empty(1, device="cuda")
        torch.cuda.empty_cache()

    def run(self, program: Program) -> Outcome:
        violations, waits = driver.stand_in_violations(), driver.stand_in_tick()
        results, waited_at = (c_uint64 * len(program.steps))(), len(program.steps)
        self._bound(program.bound, program.room)
        done, retries, retried_at = 0, _retries(), len(program.steps)
        for name, *arguments in program.steps:
            self.result = ctypes.addressof(results) + 8 * done
            try:
                getattr(self, name)(*arguments)
            except torch.OutOfMemoryError:
                break
            finally:
                if driver.stand_in_tick() != waits:
                    waited_at = min(waited_at, done)
            if name == "allocate" and done < retried_at and _retries() != retries:
                retried_at = done
            done += 1
        self._finish(program)
        violations = driver.stand_in_violations() - violations
        leaked_bytes = driver.stand_in_used_bytes(0)
        return Outcome(results[:done], waited_at, retried_at, violations, leaked_bytes)

    def _bound(self, bound: str, room: int) -> None:
        if bound == "device":
            driver.stand_in_set_memory(room)
        elif bound == "fraction":
            torch.cuda.set_per_process_memory_fraction(room / DEVICE_BYTES)

    def _finish(self, program: Program) -> None:
        if self.open_graph:
            self.end_capture()
        for stream in program.last_order:
            self.resume(stream)
        for stream in program.last_order:
            self.synchronize(stream)
        for owned in self.tensors, self.graphs, self.pools, self.events:
            owned.clear()
        torch.cuda.empty_cache()
        self._bound(program.bound, DEVICE_BYTES)

    def allocate(self, number: int, size: int, stream: int, pool: int | None) -> None:
        torch.cuda.set_stream(self.streams[stream])
        if pool is not None and pool not in self.pools:
            self.pools[pool] = torch.cuda.MemPool()
        with (
            contextlib.nullcontext() if pool is None else torch.cuda.use_mem_pool(self.pools[pool])
        ):
            self.tensors[number] = torch.empty(size, dtype=torch.uint8, device="cuda")

    def fill(self, number: int, stream: int, value: int) -> None:
        tensor = self.tensors[number]
        driver.cuMemsetD8Async(tensor.data_ptr(), value, tensor.numel(), self.handles[stream])

    def read(self, number: int, stream: int) -> None:
        tensor = self.tensors[number]
        driver.stand_in_digest(tensor.data_ptr(), tensor.numel(), self.result, self.handles[stream])

    def copy(self, to: int, number: int, stream: int) -> None:
        target, source = self.tensors[to], self.tensors[number]
        size = min(target.numel(), source.numel())
        torch.cuda.set_stream(self.streams[stream])
        target[:size].copy_(source[-size:])

    def record_stream(self, number: int, stream: int) -> None:
        self.tensors[number].record_stream(self.streams[stream])

    def drop(self, number: int) -> None:
        del self.tensors[number]

    def wait_stream(self, stream: int, other: int) -> None:
        self.streams[stream].wait_stream(self.streams[other])

    def record_event(self, stream: int) -> None:
        self.events.append(self.streams[stream].record_event())

    def wait_event(self, stream: int, event: int) -> None:
        self.streams[stream].wait_event(self.events[event])

    def synchronize(self, stream: int) -> None:
        self.streams[stream].synchronize()

    def stall(self, stream: int) -> None:
        """As a receive does that has been posted, and whose sender is late."""
        driver.stand_in_stall(self.handles[stream], 1)
        torch.cuda.set_stream(self.streams[stream])
        torch.cuda._sleep(1)

    def resume(self, stream: int) -> None:
        driver.stand_in_stall(self.handles[stream], 0)

    def empty_cache(self) -> None:
        torch.cuda.empty_cache()

    def replace_pool(self, pool: int) -> None:
        self.pools.pop(pool, None)

    def begin_capture(self, output: int, source: int) -> None:
        torch.cuda.set_stream(self.capturing)
        graph = self.graphs[output] = torch.cuda.CUDAGraph()
        try:
            graph.capture_begin(capture_error_mode="relaxed")
        finally:
            # PyTorch 2.13 allocates once the capture has begun, and leaves it open if that fails.
            self.open_graph = graph if torch.cuda.is_current_stream_capturing() else None
        torch.cuda._sleep(1)
        self.tensors[output] = self.tensors[source].clone().clone()

    def end_capture(self) -> None:
        torch.cuda.set_stream(self.capturing)
        self.open_graph.capture_end()
        self.open_graph = None

    def replay(self, graph: int, stream: int) -> None:
        torch.cuda.set_stream(self.streams[stream])
        self.graphs[graph].replay()

    def drop_graph(self, graph: int) -> None:
        del self.graphs[graph]
