"""The steps of a generated program, on PyTorch with whichever allocator and driver it has."""

import abc
import contextlib
import ctypes
from ctypes import c_int, c_uint64, c_void_p
from typing import Any

import torch
from programs import STREAMS, Program

driver = ctypes.CDLL("libcuda.so.1")
driver.cuMemsetD8Async.argtypes = [c_uint64, c_int, c_uint64, c_void_p]


class Steps(abc.ABC):
    """Its methods from `read` on are the steps."""

    def __init__(self) -> None:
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
        # The address of the eight bytes that the next read sums up its tensor in.
        self.result = 0
        # Each allocator learns the device's size at its first request.
        torch.empty(1, device="cuda")
        torch.cuda.empty_cache()

    def finish(self, program: Program) -> None:
        if self.open_graph:
            self.end_capture()
        for stream in program.last_order:
            self.resume(stream)
        for stream in program.last_order:
            self.synchronize(stream)
        for owned in self.tensors, self.graphs, self.pools, self.events:
            owned.clear()
        torch.cuda.empty_cache()

    @abc.abstractmethod
    def read(self, number: int, stream: int) -> None: ...

    @abc.abstractmethod
    def stall(self, stream: int) -> None:
        """As a receive does that has been posted, and whose sender is late."""

    @abc.abstractmethod
    def resume(self, stream: int) -> None: ...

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
