"""Runs generated programs on PyTorch's two allocators and on Stowage, and reports what differs.

It needs the stand-in driver. See `cargo xtask differential`.
"""

import argparse
import faulthandler
import multiprocessing
import os
import sys
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat

import torch
from interpreter import Interpreter, Outcome
from programs import Program, generate

import stowage
from stowage._torch import _pluggable, _whole_allocator

PYTORCH = ["default", "expandable"]
# Stowage's pools under the whole adaptor, and its default pool under the pluggable hooks.
OURS = ["paged", "bfc", "free-list", "direct", "hooks"]
# Each allocator runs this many programs in one process, so later ones find it as others left it.
BATCH = 500
# Most of a batch's time is spent asleep, in waits for the device.
BATCHES_AT_ONCE = 4
# Only a deadlock takes this long over a batch.
SECONDS_FOR_A_BATCH = 600
# PyTorch's allocator may wait for the device in these, whatever it holds.
MAY_WAIT = {"empty_cache", "replace_pool"}
if torch.__version__ < "2.16":
    # It synchronizes the default stream there itself.
    MAY_WAIT.add("begin_capture")
# The kinds of difference that show only when memory is short.
OUT_OF_MEMORY, WAITS_FOR_ROOM, GETS_FURTHER = "out of memory", "waits for room", "gets further"
# Whoever holds less meets the limit later, and that may be a worse moment: a stream has stalled,
# or a capture is open, in which no allocator can wait. PyTorch had made its room before.
LATE_WAIT, LATE_CAPTURE = "meets the limit later, at a stall", "meets it later, in a capture"
FORK = multiprocessing.get_context("fork")


def hooks_can_run(program: Program) -> bool:
    def is_private(step: tuple[object, ...]) -> bool:
        return step[0] == "begin_capture" or (step[0] == "allocate" and step[-1] is not None)

    return program.bound != "fraction" and not any(map(is_private, program.steps))


def is_in_capture(program: Program, step: int) -> bool:
    names = [name for name, *_ in program.steps[: step + 1]]
    return names.count("begin_capture") > names.count("end_capture")


def run_batch(allocator: str, seeds: range) -> list[Outcome | None]:
    faulthandler.dump_traceback_later(SECONDS_FOR_A_BATCH, exit=True)
    if allocator == "expandable":
        torch._C._accelerator_setAllocatorSettings("expandable_segments:True")
        # They break the driver's rules in many programs, which is no news of Stowage.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())
    elif allocator == "hooks":
        torch.cuda.memory.change_current_allocator(_pluggable("", ""))
    elif allocator != "default":
        stowage.use_torch_cuda(f"pool={allocator}")
    run = Interpreter().run
    programs = map(generate, seeds)
    return [run(one) if allocator != "hooks" or hooks_can_run(one) else None for one in programs]


def run_on_each(allocators: list[str], seeds: range) -> list[list[Outcome | None]]:
    """Each gets a fork of this process, which has not used CUDA."""
    processes = [ProcessPoolExecutor(1, FORK) for _ in allocators]
    runs = [
        one.submit(run_batch, name, seeds) for one, name in zip(processes, allocators, strict=True)
    ]
    for allocator, process, run in zip(allocators, processes, runs, strict=True):
        process.shutdown()
        if error := run.exception():
            raise RuntimeError(f"{allocator} failed on the seeds from {seeds[0]}") from error
    return [run.result() for run in runs]


def differences(
    program: Program, ours: Outcome, theirs: list[Outcome]
) -> Iterator[tuple[str, int]]:
    """Gives each kind of difference, with its step. PyTorch's default allocator is the first."""
    end = len(program.steps)
    pairs = enumerate(zip(ours.reads, theirs[0].reads, strict=False))
    if wrong := [step for step, (one, other) in pairs if one != other]:
        yield "wrong bytes", wrong[0]
    if ours.violations:
        yield "violation", end
    if ours.leaked_bytes > theirs[0].leaked_bytes:
        yield "leak", end
    # A program that gets further under just one of PyTorch's allocators has luck, not a promise.
    failed_at = min(len(one.reads) for one in theirs)
    retried_at = min(one.retried_at for one in theirs)
    if (step := len(ours.reads)) < failed_at:
        is_late = retried_at < step and is_in_capture(program, step)
        yield LATE_CAPTURE if is_late else OUT_OF_MEMORY, step
    waited_at = min(failed_at, *(one.waited_at for one in theirs))
    if ours.waited_at < waited_at and program.steps[ours.waited_at][0] not in MAY_WAIT:
        kind = LATE_WAIT if retried_at < ours.waited_at else WAITS_FOR_ROOM
        yield "hang" if program.bound == "nothing" else kind, ours.waited_at
    if len(ours.reads) > (furthest := max(len(one.reads) for one in theirs)):
        yield GETS_FURTHER, furthest


def is_fault(allocator: str, kind: str) -> bool:
    if kind in (OUT_OF_MEMORY, WAITS_FOR_ROOM):
        # Where memory cannot move, any other placement than PyTorch's is sometimes the unlucky one.
        return allocator == "paged"
    if kind in (LATE_WAIT, LATE_CAPTURE, GETS_FURTHER):
        return False
    # `direct` is chosen for calling cudaFree each time, as PyTorch does with its cache off.
    return (allocator, kind) != ("direct", "hang")


def check_is_free_of_races(program: Program, default: Outcome, expandable: Outcome) -> None:
    """Expandable segments may unmap memory that another stream is using."""
    agree = all(a == b for a, b in zip(default.reads, expandable.reads, strict=False))
    if default.violations or not (agree or expandable.violations):
        sys.exit(f"the program of seed {program.seed} has a race under PyTorch's own allocator")


def compare(
    allocators: list[str], seeds: range
) -> tuple[Counter[str], list[tuple[str, str, int, int]]]:
    """Returns counts of the programs, and each difference's allocator, kind, step and seed."""
    seen, found = Counter[str](), []
    outcomes = run_on_each(PYTORCH + allocators, seeds)
    for program, default, expandable, *ours in zip(map(generate, seeds), *outcomes, strict=True):
        check_is_free_of_races(program, default, expandable)
        seen["steps"] += len(program.steps)
        seen["full"] += len(default.reads) < len(program.steps)
        seen["waits"] += default.waited_at < len(program.steps)
        for name, outcome in zip(allocators, ours, strict=True):
            kinds = differences(program, outcome, [default, expandable]) if outcome else ()
            found += [(name, kind, step, program.seed) for kind, step in kinds]
    return seen, found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=1000)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--allocators", nargs="+", choices=OURS, default=OURS)
    parser.add_argument("--show", action="store_true", help="print the programs that fail")
    options = parser.parse_args()
    if isinstance(reason := _whole_allocator(), str):
        sys.exit(f"the adaptor does not build: {reason}")
    seeds = range(options.first_seed, options.first_seed + options.programs)
    tally, seen = Counter[tuple[str, str]](), Counter[str]()
    batches = [seeds[start : start + BATCH] for start in range(0, len(seeds), BATCH)]
    with ProcessPoolExecutor(BATCHES_AT_ONCE, FORK) as pool:
        for counts, found in pool.map(compare, repeat(options.allocators), batches):
            seen += counts
            for name, kind, step, seed in found:
                tally[name, kind] += 1
                if is_fault(name, kind) and tally[name, kind] <= 3:
                    print(f"{name}: {kind} at step {step} of seed {seed}", flush=True)
                    if options.show:
                        program = generate(seed)
                        print(program._replace(steps=[]), *enumerate(program.steps), sep="\n")
    print(
        f"PyTorch {torch.__version__}: {len(seeds)} programs of {seen['steps']} steps. Its default "
        f"allocator ran out of memory in {seen['full']}, and waited for a stall in {seen['waits']}."
    )
    for name in options.allocators:
        counted = [
            f"{kind} in {count}" for (own, kind), count in sorted(tally.items()) if own == name
        ]
        print(f"{name}: {'; '.join(counted) or 'no difference'}")
    if faults := [f"{name}: {kind}" for name, kind in tally if is_fault(name, kind)]:
        sys.exit(f"failed: {'; '.join(faults)}")
    for name in options.allocators:
        if tally[name, OUT_OF_MEMORY] + tally[name, LATE_CAPTURE] > tally[name, GETS_FURTHER]:
            sys.exit(f"failed: {name} runs out sooner than PyTorch more often than later")


if __name__ == "__main__":
    main()
