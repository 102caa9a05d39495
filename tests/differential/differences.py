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
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait

import torch
from interpreter import Interpreter, Outcome
from programs import Program, generate

import stowage
from stowage._torch import _pluggable, _whole_allocator

PYTORCH = ["default", "expandable"]
# Stowage's pools under the whole adaptor, and its default pool under the pluggable hooks.
OURS = ["paged", "bfc", "free-list", "direct", "hooks"]
# Each allocator runs this many programs in one process, so later ones find it as others left it.
BATCH = 1000
# Only a deadlock takes this long over a batch.
SECONDS_FOR_A_BATCH = 300
# PyTorch's allocator may wait for the device in these, whatever it holds.
MAY_WAIT = {"empty_cache", "replace_pool"}

batch: list[Program] = []


def hooks_can_run(program: Program) -> bool:
    def is_private(step: tuple[object, ...]) -> bool:
        return step[0] == "begin_capture" or (step[0] == "allocate" and step[-1] is not None)

    return program.bound != "fraction" and not any(map(is_private, program.steps))


def run_batch(allocator: str) -> list[Outcome | None]:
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
    return [run(one) if allocator != "hooks" or hooks_can_run(one) else None for one in batch]


def run_on_each(allocators: list[str]) -> list[list[Outcome | None]]:
    """Each gets a fork of this process, which has not used CUDA. Two run at a time."""
    runs: list[tuple[ProcessPoolExecutor, Future[list[Outcome | None]]]] = []
    for allocator in allocators:
        if len(running := [run for _, run in runs if not run.done()]) == 2:
            wait(running, return_when=FIRST_COMPLETED)
        process = ProcessPoolExecutor(1, multiprocessing.get_context("fork"))
        runs.append((process, process.submit(run_batch, allocator)))
    for allocator, (process, run) in zip(allocators, runs, strict=True):
        process.shutdown()
        if error := run.exception():
            raise RuntimeError(f"{allocator} failed on the seeds from {batch[0].seed}") from error
    return [run.result() for _, run in runs]


def differences(
    program: Program, ours: Outcome, theirs: list[Outcome]
) -> Iterator[tuple[str, int]]:
    """Gives each kind of failure, with its step. PyTorch's default allocator is the first."""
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
    if len(ours.reads) < failed_at:
        yield "out of memory", len(ours.reads)
    waited_at = min(failed_at, *(one.waited_at for one in theirs))
    if ours.waited_at < waited_at and program.steps[ours.waited_at][0] not in MAY_WAIT:
        yield "hang", ours.waited_at


def check_is_free_of_races(program: Program, default: Outcome, expandable: Outcome) -> None:
    """Expandable segments may unmap memory that another stream is using."""
    agree = all(a == b for a, b in zip(default.reads, expandable.reads, strict=False))
    if default.violations or not (agree or expandable.violations):
        sys.exit(f"the program of seed {program.seed} has a race under PyTorch's own allocator")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=BATCH)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--allocators", nargs="+", choices=OURS, default=OURS)
    parser.add_argument("--show", action="store_true", help="print the programs that fail")
    options = parser.parse_args()
    if isinstance(reason := _whole_allocator(), str):
        sys.exit(f"the adaptor does not build: {reason}")
    seeds = range(options.first_seed, options.first_seed + options.programs)
    failures, seen = Counter[tuple[str, str]](), Counter[str]()
    for start in range(0, len(seeds), BATCH):
        batch[:] = map(generate, seeds[start : start + BATCH])
        outcomes = run_on_each(PYTORCH + options.allocators)
        for program, default, expandable, *ours in zip(batch, *outcomes, strict=True):
            check_is_free_of_races(program, default, expandable)
            seen["steps"] += len(program.steps)
            seen["full"] += len(default.reads) < len(program.steps)
            seen["waits"] += default.waited_at < len(program.steps)
            for name, outcome in zip(options.allocators, ours, strict=True):
                for kind, step in (
                    differences(program, outcome, [default, expandable]) if outcome else ()
                ):
                    failures[name, kind] += 1
                    if failures[name, kind] <= 3:
                        print(f"{name}: {kind} at step {step} of seed {program.seed}", flush=True)
                        if options.show:
                            print(program._replace(steps=[]), *enumerate(program.steps), sep="\n")
    print(
        f"PyTorch {torch.__version__}: {len(seeds)} programs of {seen['steps']} steps. Its default "
        f"allocator ran out of memory in {seen['full']}, and waited for a stall in {seen['waits']}."
    )
    for name in options.allocators:
        found = [f"{count} {kind}" for (own, kind), count in failures.items() if own == name]
        print(f"{name}: {', '.join(found) or 'no difference'}")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
