"""Compiles a C++ shim against the installed engine, whose binary interface differs by release."""

import hashlib
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

from ._library import LIBRARY, NATIVE, StowageError


def ready_name(source: Path, engine_version: str) -> str:
    return f"{source.stem}-{engine_version}.so"


def build(source: Path, engine_version: str, flags: list[str]) -> Path:
    """Returns the shim's library: the wheel's own if it has one, or else from the user's cache."""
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
    try:
        cache.mkdir(parents=True, exist_ok=True)
        # Moved into place whole, since several processes may start at once.
        with tempfile.TemporaryDirectory(dir=cache) as folder:
            built = Path(folder) / shim.name
            subprocess.run([*command, "-o", built], check=True, capture_output=True, text=True)
            built.replace(shim)
    except OSError as error:
        needs = f"a C++ compiler (set CXX) and to write in {cache} (set XDG_CACHE_HOME)"
        adaptor = f"the adaptor for version {engine_version}"
        raise StowageError(f"{adaptor} needs {needs}: {error}") from error
    except subprocess.CalledProcessError as error:
        raise StowageError(f"could not compile {source.name}:\n{error.stderr}") from error
    return shim
