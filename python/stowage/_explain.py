"""What `stowage run --explain` starts in each Python: a history that is saved on out-of-memory.

PyTorch keeps its own allocator. Nothing here imports it, or starts CUDA before the job does.
"""

import atexit
import os
import pickle
import sys
import threading
from pathlib import Path
from types import ModuleType

# Enough for several steps of a large model, and few enough to write in seconds.
MOST_ENTRIES = 300_000


class Recorder:
    """Keeps one snapshot of this process in a folder: of its last failure, or of its end."""

    def __init__(self, torch: ModuleType, folder: Path) -> None:
        self.torch, self.folder, self.process = torch, folder, os.getpid()
        self.lock = threading.Lock()
        devices = range(torch.cuda.device_count())
        self.capacities = [torch.cuda.get_device_properties(n).total_memory for n in devices]
        self.limits: list[int | None] = [None for _ in devices]
        self.failures = [0 for _ in devices]
        torch.cuda.memory._record_memory_history(
            context="alloc", stacks="python", max_entries=MOST_ENTRIES
        )
        torch._C._cuda_attach_out_of_memory_observer(self.on_failure)
        atexit.register(self.on_exit)

    def on_failure(self, device: int, _request: int, allowed: int, _free: int) -> None:
        self.failures[device] += 1
        self.limits[device] = allowed if allowed < self.capacities[device] else None
        self.write()

    def on_exit(self) -> None:
        died_of_it = isinstance(getattr(sys, "last_value", None), self.torch.cuda.OutOfMemoryError)
        if os.getpid() == self.process and not (died_of_it and any(self.failures)):
            self.write()

    def write(self) -> None:
        rank = os.environ.get("RANK", "")
        path = self.folder / f"{f'rank{rank}-' if rank.isdecimal() else ''}pid{self.process}.pickle"
        with self.lock:
            snapshot = self.torch.cuda.memory._snapshot()
            if not snapshot["segments"] and not any(snapshot["device_traces"]):
                return
            snapshot["stowage"] = {
                "capacities": self.capacities,
                "limits": self.limits,
                "failures": self.failures,
            }
            # A launcher may kill this rank halfway, and an error here would hide the job's own.
            try:
                path.with_suffix(".part").write_bytes(pickle.dumps(snapshot))
                path.with_suffix(".part").replace(path)
            except OSError as error:
                print(f"stowage: cannot write {path}: {error}", file=sys.stderr)


def start(folder: str | os.PathLike[str]) -> None:
    """Has this process write its snapshot into `folder`, if its PyTorch comes to use a GPU."""
    torch = sys.modules["torch"]

    def begin() -> None:
        # The others, such as cudaMallocAsync, keep no history.
        if (backend := torch.cuda.get_allocator_backend()) in ("native", "stowage"):
            Recorder(torch, Path(folder))
        else:
            print(f"stowage: PyTorch's {backend} allocator has no history", file=sys.stderr)

    torch.cuda._lazy_call(begin)
