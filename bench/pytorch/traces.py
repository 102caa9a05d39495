"""The large and shifting traces on PyTorch's two allocators and on Stowage, in one process.

It runs on the stand-in driver, which counts what each holds. See `cargo xtask bench pytorch`.
"""

import array
import csv
import ctypes
import gzip
import multiprocessing
import statistics
import sys
from collections.abc import Callable
from ctypes import c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import NamedTuple

import chart
import torch

import stowage
from stowage._torch import _whole_allocator, build_with_cuda

MOST_HELD, MOST_TIME = 1.012, 1 / 3
MOST_OVER_EXPANDABLE = 0.01
HELD_PASSES, TIMED_PASSES = 10, 15
EVENTS_BEHIND = 2000
# In place of an event's size.
FREE, USE = -1, -2
# Two contenders share the first device, and neither must come near its end.
DEVICE_BYTES = 1 << 40

driver = ctypes.CDLL("libcuda.so.1")
driver.stand_in_take_peak.restype = driver.stand_in_used_bytes.restype = c_uint64
shim = ctypes.CDLL(build_with_cuda(Path(__file__).resolve().with_name("replay.cpp")))
shim.current_allocator.restype = c_void_p
shim.replay.argtypes, shim.replay.restype = [c_void_p, c_void_p, c_size_t], ctypes.c_double
shim.replay_on_streams.argtypes = [c_void_p, c_void_p, c_size_t, c_void_p]


class Contender(NamedTuple):
    allocator: int
    device: int
    expandable: bool


class Row(NamedTuple):
    """The lists are for the default allocator, expandable segments and Stowage."""

    trace: str
    held: list[float]
    held_in_all_passes: list[float]
    nanoseconds: list[float]
    time_over_faster: float


class Trace:
    """Each event is three numbers: a buffer, its size and a stream. Buffers' numbers are reused."""

    def __init__(self, path: Path, *, on_streams: bool) -> None:
        self.name, self.events, self.peak_live = path.name.partition(".")[0], array.array("q"), 0
        self.streams: set[int] = set()
        buffers: dict[str, tuple[int, int]] = {}
        unused: list[int] = []
        live = 0
        with gzip.open(path, "rt") if path.suffix == ".gz" else path.open() as file:
            for row in csv.DictReader(file):
                stream = int(row.get("stream") or 0)
                if row["op"] == "alloc":
                    number = unused.pop() if unused else len(buffers)
                    buffers[row["id"]] = number, int(row["bytes"])
                    self.events.extend((*buffers[row["id"]], stream))
                    self.streams.add(stream)
                    self.peak_live = max(self.peak_live, live := live + int(row["bytes"]))
                elif row["op"] == "free":
                    number, size = buffers.pop(row["id"])
                    unused.append(number)
                    self.events.extend((number, FREE, stream))
                    live -= size
                elif row["op"] == "use" and on_streams:
                    self.events.extend((buffers[row["id"]][0], USE, stream))

    def arguments_for(self, contender: Contender) -> tuple[int, int, int]:
        """Also makes the contender the one in use."""
        torch._C._accelerator_setAllocatorSettings(f"expandable_segments:{contender.expandable}")
        torch.cuda.set_device(contender.device)
        return contender.allocator, self.events.buffer_info()[0], len(self.events) // 3

    def held_after_each_pass(
        self, contender: Contender, replay: Callable[[Contender], object]
    ) -> list[float]:
        driver.stand_in_take_peak(contender.device)
        before, peaks = driver.stand_in_used_bytes(contender.device), []
        for _ in range(HELD_PASSES):
            replay(contender)
            peaks.append(driver.stand_in_take_peak(contender.device) - before)
        assert driver.stand_in_violations() == 0
        return [peak / self.peak_live for peak in peaks]


def start_contenders() -> list[Contender]:
    driver.stand_in_set_memory(c_uint64(DEVICE_BYTES))
    own = shim.current_allocator()
    stowage.use_torch_cuda()
    torch.cuda.init()
    ours = shim.current_allocator()
    assert ours != own
    return [Contender(own, 0, False), Contender(own, 1, True), Contender(ours, 0, True)]


def measure(path: Path) -> Row:
    trace, contenders = Trace(path, on_streams=False), start_contenders()

    def replay(contender: Contender) -> float:
        return float(shim.replay(*trace.arguments_for(contender)))

    held = [trace.held_after_each_pass(contender, replay) for contender in contenders]
    assert torch.cuda.max_memory_allocated(0) >= trace.peak_live
    passes = [list(map(replay, contenders)) for _ in range(TIMED_PASSES)]
    assert driver.stand_in_violations() == 0
    times = [statistics.median(column) for column in zip(*passes, strict=True)]
    faster = times.index(min(times[:2]))
    ratio = statistics.median(one[2] / one[faster] for one in passes)
    return Row(trace.name, [own[0] for own in held], [max(own) for own in held], times, ratio)


def measure_behind(path: Path) -> tuple[str, int, list[list[float]]]:
    """Returns the name, the number of streams, and each contender's memory in each pass."""
    trace, contenders = Trace(path, on_streams=True), start_contenders()
    driver.stand_in_lag(c_uint64(EVENTS_BEHIND))

    def replay(contender: Contender) -> None:
        shim.replay_on_streams(*trace.arguments_for(contender), driver.stand_in_tick)

    held = [trace.held_after_each_pass(contender, replay) for contender in contenders]
    assert driver.stand_in_tick() == 0, "the host has waited for the device"
    return trace.name, len(trace.streams), held


def compare_behind(traces: list[Path]) -> None:
    print(f"\nOn the traces' own streams, with the device {EVENTS_BEHIND} events behind\n")
    print("| Trace | Streams | Default | Expandable | Stowage |\n" + "|---" * 5 + "|")
    excesses = []
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for name, streams, held in pool.imap(measure_behind, traces):
            cells = [f"{own[0]:.3f} ({max(own):.3f})" for own in held]
            print(f"| {name} | {streams} | {' | '.join(cells)} |", flush=True)
            if streams > 1:
                excesses += [held[2][0] - held[1][0], max(held[2]) - max(held[1])]
    print()
    verdict(
        max(excesses) <= MOST_OVER_EXPANDABLE,
        f"with several streams, at most {max(excesses):.4f} above expandable segments, "
        f"of {MOST_OVER_EXPANDABLE}",
    )


def verdict(is_met: bool, text: str) -> None:
    print(f"{'met' if is_met else 'MISSED'}: {text}")


def main(picture: Path, traces: list[Path]) -> None:
    if isinstance(reason := _whole_allocator(), str):
        sys.exit(f"the adaptor does not build: {reason}")
    print(f"PyTorch {torch.__version__}: peak held over peak live in the first pass")
    print("(and in ten), and nanoseconds an event\n")
    names = "| Default | Expandable | Stowage "
    print(f"| Trace {names}{names.replace(' |', ', ns |').rstrip()}, ns | Stowage / faster |")
    print("|---" * 8 + "|")
    rows = []
    # Each trace gets a process in which no allocator has run.
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for row in pool.imap(measure, traces):
            pairs = zip(row.held, row.held_in_all_passes, strict=True)
            cells = [f"{first:.3f} ({later:.3f})" for first, later in pairs]
            cells += [f"{time:.0f}" for time in row.nanoseconds]
            print(f"| {row.trace} | {' | '.join(cells)} | {row.time_over_faster:.2f} |", flush=True)
            rows.append(row)
    means = [statistics.geometric_mean(row.held[at] for row in rows) for at in range(3)]
    times = [row.time_over_faster for row in rows]
    mean_time = statistics.geometric_mean(times)
    cells = [f"{mean:.3f}" for mean in means]
    print(f"| Geometric mean | {' | '.join(cells)} | | | | {mean_time:.2f} |\n")
    held_out = {path.name.partition(".")[0] for path in traces if path.parent.name == "held-out"}
    shown = {row.trace: row.held_in_all_passes for row in rows if row.trace in held_out}
    picture.write_text(chart.svg(shown))
    print(f"{picture} shows the held-out traces\n")
    verdict(all(row.held[2] < row.held[0] for row in rows), "less than the default on every trace")
    verdict(means[2] <= MOST_HELD, f"{means[2]:.4f}x the live bytes in the mean, of {MOST_HELD}x")
    verdict(
        max(times) <= MOST_TIME,
        f"an event takes {min(times):.2f} to {max(times):.2f} of the faster one's time, of a third",
    )
    compare_behind(traces)


if __name__ == "__main__":
    main(Path(sys.argv[1]), [Path(path) for path in sys.argv[2:]])
