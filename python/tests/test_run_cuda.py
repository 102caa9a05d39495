"""PyTorch for CUDA under `stowage run`, on the stand-in driver."""

import subprocess
import sys
from pathlib import Path

JOB = """
import subprocess, sys, torch
def take(mebibytes):
    return torch.empty(mebibytes << 20, dtype=torch.uint8, device="cuda")
if sys.argv[1:]:
    on_the_host = torch.empty(100 << 20, dtype=torch.uint8)
    kept = take(24)
    free, total = torch.cuda.mem_get_info()
    print(free <= 20 << 20, total >> 20)
    try:
        take(24)
    except torch.OutOfMemoryError as error:
        print(error)
else:
    kept = take(20)
    take(40)
    subprocess.run([sys.executable, __file__, "child"], check=True)
"""


def test_a_process_gets_its_parents_cache_and_then_meets_the_limit_of_both(tmp_path: Path) -> None:
    (script := tmp_path / "job.py").write_text(JOB)
    command = [sys.executable, "-m", "stowage", "run", "--limit", "cuda=64MiB", str(script)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0 and done.stdout.startswith("True 64\n"), done.stdout + done.stderr
    assert "another process" in done.stdout and "group:   process" in done.stdout
    assert done.stderr.count("cuda:0: ") == 2 and "NOT" not in done.stderr
