"""Builds the stand-in for libcudart: `python build.py DRIVER FOLDER`.

Run it with a Python that has the CUDA build of PyTorch, whose wheels have NVIDIA's headers. DRIVER
is the built stand-in driver. A program then needs FOLDER on LD_LIBRARY_PATH, and its
libcudart.so.13 in LD_PRELOAD, since PyTorch's own search path leads to the real one.
"""

import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

RUNTIME = "libcudart.so.13"
# PyTorch's Python looks these up, and NVML's library is this one under another name.
NVML = ["nvmlDeviceGetNvLinkRemoteDeviceType", "nvmlDeviceGetNvLinkRemotePciInfo_v2"]
NVML += ["nvmlSystemGetCudaDriverVersion_v2", "nvmlDeviceGetGpuFabricInfoV"]


def functions(library: Path) -> list[str]:
    table = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    return re.findall(r" T (\w+)", table)


def main(driver: Path, folder: Path) -> None:
    packages = Path(sysconfig.get_path("purelib"))
    toolkit = packages / "nvidia" / "cu13"
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(driver, folder / "libcuda.so.1")
    # PyTorch does not load unless every function that it names exists.
    lacking = "int stand_in_lacks(const char *);\n" + "".join(
        f'__attribute__((weak)) int {name}(void) {{ return stand_in_lacks("{name}"); }}\n'
        for name in [*functions(toolkit / "lib" / RUNTIME), *NVML]
    )
    (folder / "lacking.c").write_text(lacking)
    versions = {"libcublas.so.13": "cublas*", "libcudnn.so.9": "cudnn*", RUNTIME: "*"}
    nodes = (f"{library} {{ global: {names}; }};\n" for library, names in versions.items())
    (folder / "versions").write_text("".join(nodes))
    subprocess.run(["cc", "-fPIC", "-c", "lacking.c"], cwd=folder, check=True)
    command = ["c++", "-std=c++20", "-O1", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
    command += [
        f"-isystem{toolkit}/include",
        f"-idirafter{packages}/triton/backends/nvidia/include",
    ]
    command += [*map(str, Path(__file__).resolve().parent.glob("*.cpp")), "lacking.o"]
    command += ["libcuda.so.1", f"-Wl,-z,defs,--version-script=versions,-soname,{RUNTIME}"]
    subprocess.run([*command, "-o", RUNTIME], cwd=folder, check=True)
    for alias, library in [("libnvidia-ml.so.1", RUNTIME), ("libcuda.so", "libcuda.so.1")]:
        (folder / alias).unlink(missing_ok=True)
        (folder / alias).symlink_to(library)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
