"""tinygrad and small programs under the OpenCL and Vulkan layers."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

TINYGRAD = """
import numpy as np
from tinygrad import Device, Tensor

def check():
    a, b = np.random.default_rng(1).integers(-9, 9, (2, 64, 64)).astype(np.float32)
    assert np.array_equal((Tensor(a) @ Tensor(b)).relu().numpy(), np.maximum(a @ b, 0))

assert Device.DEFAULT == "CL"
check()
kept = []
try:
    while len(kept) < 9:
        kept.append(Tensor.full((4 << 20,), float(len(kept))).contiguous().realize())
except MemoryError:
    print("refused after", len(kept))
assert [one[-1].item() for one in kept] == [0, 1, 2]
kept.clear()
# tinygrad empties its cache when it is refused, and asks again.
assert Tensor.full((10 << 20,), 7.0).contiguous().realize()[-1].item() == 7
check()
print("went on")
"""


def run(
    folder: Path, options: str, *command: object, **more: str
) -> subprocess.CompletedProcess[str]:
    words = [os.environ["STOWAGE"], "run", *options.split(), "--", *map(str, command)]
    variables = {**os.environ, "DEV": "CL", "CACHEDB": str(folder / "cache.db"), **more}
    result = subprocess.run(
        words, cwd=folder, env=variables, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr
    return result


def test_tinygrad_is_right_is_refused_at_the_limit_and_goes_on(tmp_path: Path) -> None:
    result = run(tmp_path, "--limit opencl=60MiB", sys.executable, "-c", TINYGRAD)
    assert result.stdout == "refused after 3\nwent on\n"
    assert "out of memory on opencl:0" in result.stderr
    assert "served numpy, OpenCL" in result.stderr and "of 60 MiB" in result.stderr


def build(folder: Path, name: str, library: str) -> Path:
    source, headers = Path(__file__).with_name(f"{name}.c"), os.environ["GPU_HEADERS"]
    flags = ["-Wall", "-Wextra", "-Werror", f"-isystem{headers}", f"-l:{library}"]
    subprocess.run(["cc", source, *flags, "-o", folder / name], check=True)
    return folder / name


def test_images_and_shared_virtual_memory_count_too(tmp_path: Path) -> None:
    program = build(tmp_path, "opencl_kinds", "libOpenCL.so.1")
    result = run(tmp_path, "--limit 24MiB --settings retry_timeout=300ms", program)
    assert "0.0 MiB at the end" in result.stderr


def test_all_of_a_programs_vulkan_devices_share_the_limit_and_see_it(tmp_path: Path) -> None:
    program, driver = (
        build(tmp_path, "vulkan_heaps", "libvulkan.so.1"),
        "STOWAGE_TEST_SPARSE_VULKAN",
    )
    for options in ["--limit 24MiB", "--settings limit=24MiB,debug=true,preallocate=20MiB"]:
        result = run(tmp_path, options, program, VK_DRIVER_FILES=os.environ[driver])
        assert result.stdout == "size 24, budget 24, usage 16\n" * 2
        assert "out of memory on vulkan:0" in result.stderr


@pytest.mark.parametrize("backend", ["vulkan", "opencl"])
def test_a_program_that_uses_stowage_itself_is_counted_once(backend: str, tmp_path: Path) -> None:
    (tmp_path / "trace.csv").write_text(f"op,id,bytes\nalloc,w,{12 << 20}\n")
    replay = [
        os.environ["STOWAGE"],
        "replay",
        "trace.csv",
        "--backend",
        backend,
        "--pool",
        "direct",
    ]
    assert f"{backend}:0: at least 12" in run(tmp_path, "--limit 20MiB", *replay).stderr
