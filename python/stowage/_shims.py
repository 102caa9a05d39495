"""Compiles a C++ shim against the installed engine, whose binary interface differs by release."""

import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from ._library import LIBRARY, NATIVE, StowageError


def ready_name(source: Path, engine_version: str) -> str:
    return f"{source.stem}-{engine_version}.so"


def gist(error: Exception) -> str:
    """One line of an error that may hold a compiler's whole output."""
    lines = str(error).splitlines() or [type(error).__name__]
    return next((line for line in lines if "error:" in line), lines[0])


def _no_compiler(source: Path, engine: str, compiler: str) -> StowageError:
    start = ready_name(source, "").removesuffix(".so")
    ready = sorted(path.stem.removeprefix(start) for path in NATIVE.glob(f"ready/{start}*"))
    return StowageError(
        f"the adaptor for {engine} needs a C++ compiler, and there is no {compiler!r}. "
        "Install g++, or name another compiler in CXX"
        + (f". This wheel needs none for {' and '.join(ready)}" if ready else "")
    )


def build(source: Path, engine: str, engine_version: str, flags: list[str]) -> Path:
    """Returns the shim's library: the wheel's own if it has one, or else from the user's cache.

    `engine` is only for messages, and `engine_version` only tells one build from another.
    """
    ready = NATIVE / "ready" / ready_name(source, engine_version)
    if source.is_relative_to(NATIVE) and ready.exists():
        return ready
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    command = [*compiler, "-std=c++20", "-O2", "-shared", "-fPIC", f"-I{NATIVE}"]
    command += [str(source), str(LIBRARY), *flags]
    key = hashlib.sha256(repr((command, engine_version)).encode())
    for file in [source, *sorted(NATIVE.rglob("*.h"))]:
        key.update(file.read_bytes())
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "stowage" / "shims"
    shim = cache / f"{source.stem}-{key.hexdigest()[:16]}.so"
    if shim.exists():
        return shim
    if not shutil.which(compiler[0]):
        raise _no_compiler(source, engine, compiler[0])
    try:
        cache.mkdir(parents=True, exist_ok=True)
        # Moved into place whole, since several processes may start at once.
        with tempfile.TemporaryDirectory(dir=cache) as folder:
            built = Path(folder) / shim.name
            subprocess.run([*command, "-o", built], check=True, capture_output=True, text=True)
            built.replace(shim)
    except OSError as error:
        raise StowageError(
            f"cannot build the adaptor for {engine} in {cache} (set XDG_CACHE_HOME): {error}"
        ) from error
    except subprocess.CalledProcessError as error:
        failure = f"could not compile {source.name} for {engine}"
        raise StowageError(f"{failure}:\n{error.stderr}") from error
    return shim
