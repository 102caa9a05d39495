"""Runs llama.cpp on lavapipe. `cargo xtask embed` names it in LLAMA, and the models in SMOLLM2."""

import contextlib
import functools
import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

MIB = 1 << 20
LLAMA = Path(os.environ["LLAMA"])
WHOLE, CUT = (Path(os.environ["SMOLLM2"]) / f"{layers}-layers.gguf" for layers in (30, 2))
ENVIRONMENT = {
    **os.environ,
    "VK_DRIVER_FILES": os.environ["STOWAGE_TEST_SPARSE_VULKAN"],
    # ggml leaves out a driver that runs on the CPU, unless it is named.
    "GGML_VK_VISIBLE_DEVICES": "0",
}
VALIDATED = {
    "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
    "VK_LAYER_DEBUG_ACTION": "VK_DBG_LAYER_ACTION_LOG_MSG",
    "VK_LAYER_LOG_FILENAME": "validation.txt",
    "VK_LAYER_REPORT_FLAGS": "error,warn,info",
    "VK_LAYER_VALIDATE_SYNC": "1",
    # ggml's shaders are no concern here, and take seconds to check.
    "VK_LAYER_CHECK_SHADERS": "0",
}
_BUILT = tempfile.TemporaryDirectory()


def under_stowage(options: str) -> list[str]:
    return [os.environ["STOWAGE"], "run", *options.split(), "--"]


def live_buffers(trace: Path) -> list[tuple[str, int]]:
    """The name and size of each. A recording is whole after every event."""
    live: dict[str, tuple[str, int]] = {}
    header, *rows = (line.split(",") for line in trace.read_text().strip("\0\n").splitlines())
    for row in (dict(zip(header, row, strict=False)) for row in rows):
        if row["op"] == "alloc":
            live[row["id"]] = (row["name"], int(row["bytes"]))
        elif row["op"] == "free":
            del live[row["id"]]
    return list(live.values())


def cache_bytes(trace: Path) -> int:
    return sum(size for name, size in live_buffers(trace) if name == "KV cache")


@contextlib.contextmanager
def started(
    words: Sequence[object], folder: Path, **variables: str
) -> Iterator[subprocess.Popen[str]]:
    """Its errors go to errors.txt in the folder, which is also where it runs."""
    folder.mkdir(exist_ok=True)
    with (folder / "errors.txt").open("w") as errors:
        pipe, environment = subprocess.PIPE, {**ENVIRONMENT, **variables}
        process = subprocess.Popen(
            list(map(str, words)),
            cwd=folder,
            env=environment,
            stdin=pipe,
            stdout=pipe,
            stderr=errors,
            text=True,
        )
    with process:
        try:
            yield process
        finally:
            process.terminate()


def errors(folder: Path) -> str:
    return (folder / "errors.txt").read_text(errors="replace")


@functools.cache
def compiled(name: str) -> Path:
    program, source = Path(_BUILT.name) / name, Path(__file__).with_name(f"{name}.c")
    flags = ["-O1", "-Wall", "-Wextra", "-Werror", f"-isystem{LLAMA}/include", f"-L{LLAMA}/lib"]
    flags += ["-lllama", "-lggml", "-lggml-base", f"-Wl,-rpath,{LLAMA}/lib,--allow-shlib-undefined"]
    subprocess.run(["cc", source, *flags, "-o", program], check=True)
    return program


@contextlib.contextmanager
def shell(
    folder: Path, options: str | None, context: str, model: Path = CUT, **variables: str
) -> Iterator[Callable[[str], str]]:
    """Gives a function that asks llama_shell.c. With options, that is under `stowage run`."""
    launcher = under_stowage(options) if options else []
    words = [*launcher, compiled("llama_shell"), model, *context.split()]
    with started(words, folder, **variables) as it:
        assert it.stdin and it.stdout
        requests, answers = it.stdin, it.stdout

        def ask(line: str) -> str:
            print(line, file=requests, flush=True)
            return answers.readline().strip()

        assert "ready\n" in iter(answers.readline, ""), errors(folder)
        yield ask
        requests.close()
        assert it.wait(60) == 0, errors(folder)
