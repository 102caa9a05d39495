"""`stowage run --explain`, on a job that has no line for it."""

import os
import subprocess
import sys
from pathlib import Path

# Three ranks: one leaks and dies, one ends, and one catches a failure and ends.
JOB = """
import contextlib, ctypes, os, sys
assert "torch" not in sys.modules
import torch
assert not torch.cuda.is_initialized()
ctypes.CDLL(os.environ["STAND_IN"]).stand_in_set_memory(ctypes.c_uint64(512 << 20))
rank = next((rank for rank in (10, 2) if os.fork() == 0), 0)
os.environ["RANK"], kept = str(rank), []
if rank == 0:
    os.wait(), os.wait()
if rank == 10:
    with contextlib.suppress(torch.OutOfMemoryError):
        torch.empty(600 << 20, dtype=torch.uint8, device="cuda")
for step in range(12 if rank else 100):
    torch.empty(30 << 20, dtype=torch.uint8, device="cuda")
    kept.append(torch.empty(12 << 20, dtype=torch.uint8, device="cuda"))
    assert torch.cuda.get_allocator_backend() == "native"
"""


def run(folder: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    command = [os.environ["STOWAGE_PROGRAM"], "run", "--explain", "--", sys.executable, *arguments]
    environment = {**os.environ, "TMPDIR": str(folder)}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_each_rank_gets_its_answer_and_the_job_keeps_its_status(tmp_path: Path) -> None:
    (tmp_path / "train.py").write_text(JOB)
    done = run(tmp_path, str(tmp_path / "train.py"))
    assert done.returncode == 1 and "torch.OutOfMemoryError" in done.stderr
    died, ended, survived = (part.splitlines() for part in done.stdout.split("\n== ")[1:])
    assert [part[0].split(":")[0] for part in (died, ended, survived)] == [
        "rank 0",
        "rank 2",
        "rank 10",
    ]
    assert "ran out of memory. It leaks 12 MiB a step" in died[1]
    assert "shows no failed request" in ended[1] and len(ended) == 2
    assert "survived a failed request" in survived[1] and "out of 512 MiB" in survived[1]
    assert Path(died[0].split(": ")[1]).is_file()


def test_a_job_without_pytorch_has_nothing_to_explain(tmp_path: Path) -> None:
    done = run(tmp_path, "-c", "pass")
    assert done.returncode == 0 and "nothing to explain" in done.stdout
    assert list(tmp_path.rglob("*")) == [tmp_path / f"stowage-{os.geteuid()}"]
