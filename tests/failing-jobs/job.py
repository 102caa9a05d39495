"""What a failing job is, and how one is run on the stand-in, each time in a process of its own."""

import atexit
import ctypes
import dataclasses
import json
import multiprocessing
import os
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, Literal

import torch

import stowage
from stowage import _explain

MIB = 1 << 20
DEVICE_MIB = 512
Json = dict[str, Any]
driver = ctypes.CDLL(os.environ["STAND_IN"])


class Run:
    """One run of a job: the change to its code that is being tried, and how far it has come."""

    def __init__(self, change: str | None) -> None:
        self.change, self.steps_begun, self.knows_change = change, 0, False

    def tries(self, change: str) -> bool:
        self.knows_change |= change == self.change
        return change == self.change

    def steps(self, count: int) -> Iterator[int]:
        for step in range(count):
            self.steps_begun += 1
            yield step

    def neighbour_takes(self, mib: int) -> None:
        """To PyTorch, memory taken straight from the driver is as good as another process's."""
        if not self.tries("stop_others"):
            address = ctypes.c_uint64()
            assert driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(mib * MIB)) == 0

    def limit_mib(self, mib: int) -> int:
        return DEVICE_MIB if self.tries("raise_limit") else mib


@dataclasses.dataclass(frozen=True)
class Job:
    code: Callable[[Run], object]
    # The fields that `stowage explain --json` must give.
    truth: dict[str, object]
    # PYTORCH_CUDA_ALLOC_CONF, or Stowage's settings if they name a pool.
    settings: str = ""
    # By the job's own `except`, by the same with the old call that keeps one entry, or as
    # `stowage run --explain` does.
    recording: Literal["except", "one entry", "run"] = "except"


@dataclasses.dataclass(frozen=True)
class Outcome:
    error: str | None
    steps_begun: int
    allocations: int
    knows_change: bool


class Jobs(list[Job]):
    def add(
        self,
        cause: str | None,
        settings: str = "",
        recording: Literal["except", "one entry", "run"] = "except",
        **truth: object,
    ) -> Callable[[Callable[[Run], object]], Callable[[Run], object]]:
        def keep(code: Callable[[Run], object]) -> Callable[[Run], object]:
            fields = {"cause": cause, "survived": False if cause else None, **truth}
            self.append(Job(code, fields, settings, recording))
            return code

        return keep


def empty(mib: float) -> Any:  # noqa: ANN401
    """A tensor that is named after the caller's line, as one of PyTorch's own functions is."""
    return torch.empty(int(mib * MIB), dtype=torch.uint8, device="cuda")


empty.__code__ = empty.__code__.replace(co_filename="torch/empty.py")


def capturing(graph: torch.cuda.CUDAGraph) -> torch.cuda.graph:
    """The stand-in lets expandable segments grow during a capture only in the relaxed mode."""
    return torch.cuda.graph(graph, capture_error_mode="relaxed")


def run_here(job: Job, settings: str, change: str | None, folder: Path | None) -> Outcome:
    driver.stand_in_set_memory(ctypes.c_uint64(DEVICE_MIB * MIB))
    if change == "offload" and not settings.startswith("pool="):
        stowage.use_torch_cuda()
    elif settings.startswith("pool="):
        stowage.use_torch_cuda(f"{settings},retry_timeout=20ms")
    elif settings:
        torch._C._accelerator_setAllocatorSettings(settings)
    if folder and job.recording == "run":
        atexit._clear()
        _explain.start(folder)
    elif folder and job.recording == "one entry":
        torch.cuda.memory._record_memory_history(True)
    elif folder:
        torch.cuda.memory._record_memory_history(stacks="python")

    # Expandable segments need a context before their first request.
    torch.cuda.mem_get_info()

    def save() -> None:
        if folder and job.recording == "run":
            atexit._run_exitfuncs()
        elif folder:
            torch.cuda.memory._dump_snapshot(folder / "job.pickle")

    run, message = Run(change), None
    try:
        _kept = job.code(run)
        save()
    except torch.OutOfMemoryError as error:
        message = str(error)
        save()
    allocations = torch.cuda.memory_stats()["allocation.all.allocated"]
    return Outcome(message, run.steps_begun, allocations, run.knows_change)


def run(job: Job, settings: str, change: str | None = None, folder: Path | None = None) -> Outcome:
    """With a `folder`, the job leaves a snapshot there. A fork spares importing PyTorch again."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(run_here, job, settings, change, folder).result()


def explain(file: Path) -> Json:
    command = [os.environ["STOWAGE_PROGRAM"], "explain", "--json", str(file)]
    (answer,) = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    return dict(answer)
