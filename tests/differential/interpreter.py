"""Runs a generated program on PyTorch, with whichever allocator it has, on the stand-in driver."""

import ctypes
from ctypes import c_int, c_uint64, c_void_p
from typing import NamedTuple

import torch
from programs import Program
from steps import Steps, driver

DEVICE_BYTES = 4 << 30

driver.stand_in_set_memory.argtypes = [c_uint64]
driver.stand_in_used_bytes.restype = c_uint64
driver.stand_in_stall.argtypes = [c_void_p, c_int]
driver.stand_in_digest.argtypes = [c_uint64, c_uint64, c_void_p, c_void_p]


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


class Interpreter(Steps):
    def __init__(self) -> None:
        driver.stand_in_set_memory(DEVICE_BYTES)
        driver.stand_in_give_way(1)
        super().__init__()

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
        self.finish(program)
        self._bound(program.bound, DEVICE_BYTES)
        violations = driver.stand_in_violations() - violations
        leaked_bytes = driver.stand_in_used_bytes(0)
        return Outcome(results[:done], waited_at, retried_at, violations, leaked_bytes)

    def _bound(self, bound: str, room: int) -> None:
        if bound == "device":
            driver.stand_in_set_memory(room)
        elif bound == "fraction":
            torch.cuda.set_per_process_memory_fraction(room / DEVICE_BYTES)

    def read(self, number: int, stream: int) -> None:
        tensor = self.tensors[number]
        driver.stand_in_digest(tensor.data_ptr(), tensor.numel(), self.result, self.handles[stream])

    def stall(self, stream: int) -> None:
        driver.stand_in_stall(self.handles[stream], 1)
        torch.cuda.set_stream(self.streams[stream])
        torch.cuda._sleep(1)

    def resume(self, stream: int) -> None:
        driver.stand_in_stall(self.handles[stream], 0)
