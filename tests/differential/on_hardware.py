"""Runs the generated programs on any CUDA driver, and fails if Stowage reads other bytes than
PyTorch's own allocator does. `cargo xtask gpu-report` runs it on a real one.
"""

import argparse
import ctypes
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from ctypes import c_uint64, c_void_p

import torch
from programs import Program, generate
from steps import Steps, driver

import stowage

POOLS = ["auto", "bfc"]
SAMPLES = 8
# A few milliseconds, in which the host gets through many steps.
CYCLES_OF_A_STALL = 5_000_000

driver.cuMemcpyAsync.argtypes = [c_uint64, c_uint64, c_uint64, c_void_p]


class OnHardware(Steps):
    def run(self, program: Program) -> list[int]:
        """Returns what each step read, up to the one that ran out of memory."""
        results, done = torch.zeros(len(program.steps), dtype=torch.int64).pin_memory(), 0
        _, total = torch.cuda.mem_get_info()
        room = total if program.bound == "nothing" else program.room
        torch.cuda.set_per_process_memory_fraction(room / total)
        for name, *arguments in program.steps:
            self.result = results.data_ptr() + ctypes.sizeof(c_uint64) * done
            try:
                getattr(self, name)(*arguments)
            except torch.OutOfMemoryError:
                break
            done += 1
        self.finish(program)
        return list(results[:done].tolist())

    def read(self, number: int, stream: int) -> None:
        """Copies evenly spaced bytes, since a kernel's result would need an allocation."""
        tensor = self.tensors[number]
        for at in range(SAMPLES):
            address = tensor.data_ptr() + (tensor.numel() - 1) * at // (SAMPLES - 1)
            assert driver.cuMemcpyAsync(self.result + at, address, 1, self.handles[stream]) == 0

    def stall(self, stream: int) -> None:
        torch.cuda.set_stream(self.streams[stream])
        torch.cuda._sleep(CYCLES_OF_A_STALL)

    def resume(self, stream: int) -> None:
        """The stall ends by itself."""


def run_all(pool: str | None, programs: int) -> list[list[int]]:
    if pool:
        stowage.use_torch_cuda(f"pool={pool}")
    return list(map(OnHardware().run, map(generate, range(programs))))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=300)
    programs, outcomes = parser.parse_args().programs, []
    for pool in [None, *POOLS]:
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            outcomes.append(process.submit(run_all, pool, programs).result())
    wrong = 0
    for pool, ours in zip(POOLS, outcomes[1:], strict=True):
        pairs = list(zip(outcomes[0], ours, strict=True))
        reads = [[(a, b) for a, b in zip(*pair, strict=False) if a or b] for pair in pairs]
        seeds = [seed for seed, own in enumerate(reads) if any(a != b for a, b in own)]
        sooner = sum(len(own) < len(theirs) for theirs, own in pairs)
        print(
            f"{pool}: {sum(map(len, reads))} reads in {programs} programs; out of memory sooner "
            f"than PyTorch in {sooner}; wrong bytes at the seeds {seeds}"
        )
        wrong += len(seeds) + (not any(reads))
    sys.exit(wrong != 0)


if __name__ == "__main__":
    main()
