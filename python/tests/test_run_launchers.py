"""PyTorch's launchers and loaders under `stowage run`. No job here knows of Stowage."""

import subprocess
import sys
from pathlib import Path

import pytest

# Each of two processes tries for 40 MiB, and keeps what it got until the other has tried.
TRY = """
import os, pathlib, time, torch
def try_for_memory(*_):
    try:
        kept, outcome = torch.ones(40 << 20, dtype=torch.uint8), "served"
    except RuntimeError as error:
        outcome = "refused" if "group:   process" in str(error) else str(error)
    folder, deadline = pathlib.Path(__file__).parent, time.time() + 300
    (folder / f"{os.getpid()}.outcome").write_text(outcome)
    while len(list(folder.glob("*.outcome"))) < 2 and time.time() < deadline:
        time.sleep(0.01)
    return 0
"""
RANKS = """
torch.distributed.init_process_group("gloo")
try_for_memory()
torch.distributed.barrier()
torch.distributed.destroy_process_group()
"""
# The workers are forked while their parent has that much idle.
LOADER = """
torch.ones(40 << 20, dtype=torch.uint8)
list(torch.utils.data.DataLoader([0, 1], num_workers=2, collate_fn=try_for_memory))
"""
SPAWN = "if __name__ == '__main__': torch.multiprocessing.spawn(try_for_memory, nprocs=2)"
TORCHRUN = "-m torch.distributed.run --standalone --local-addr 127.0.0.1 --nproc-per-node 2"
ACCELERATE = (
    "-m accelerate.commands.accelerate_cli launch --multi_gpu --num_processes 2 "
    "--main_process_port 0"
)
JOBS = {
    "torchrun": (TORCHRUN, RANKS),
    "accelerate": (ACCELERATE, "try_for_memory()"),
    "DataLoader": ("", LOADER),
    "spawn": ("", SPAWN),
}


@pytest.mark.parametrize("job", JOBS)
def test_one_limit_holds_over_all_the_processes(tmp_path: Path, job: str) -> None:
    launcher, ending = JOBS[job]
    (script := tmp_path / "job.py").write_text(TRY + ending)
    command = [sys.executable, *launcher.split(), str(script)]
    ours = [sys.executable, "-m", "stowage", "run", "--limit", "64MiB", "--"]
    done = subprocess.run([*ours, *command], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    outcomes = sorted((file.read_text(), file.stem) for file in tmp_path.glob("*.outcome"))
    assert [outcome for outcome, _ in outcomes] == ["refused", "served"]
    summary = "".join(line for line in done.stderr.splitlines(True) if line.startswith("stowage:"))
    print(summary)
    parts = {part.split(",")[0]: part for part in summary.split("stowage: process ")}
    assert all("torch\n" in parts[pid] for _, pid in outcomes) and "NOT" not in summary
    assert "host:0" in parts[outcomes[1][1]]
