"""Turns each engine's adaptor on when the engine is imported, and leaves notes for the summary.

It imports next to nothing until then, and runs in any Python from 3.8, even one without Stowage.
"""

from __future__ import annotations

import atexit
import importlib
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType

# TensorFlow's adaptor is left out: it adds a device on which no model computes.
ENGINES = ["numpy", "torch", "cupy", "tvm"]
OTHER_ENGINES = ["tensorflow", "jax", "onnxruntime"]
FOLDER = os.environ.get("STOWAGE_RUN", "")
# Under `--explain`, the folder for PyTorch's snapshots. No adaptor is turned on then.
RECORDINGS = os.environ.get("STOWAGE_EXPLAIN", "")


class Notes:
    """A file for each process, with a line for each fact. summary.rs reads it."""

    def __init__(self) -> None:
        self.is_fork = False
        self.inheritable: list[tuple[str, str]] = []
        self.begin()
        self.add("command", " ".join(command_line()))

    def begin(self) -> None:
        self.path = os.path.join(FOLDER, f"{time.time_ns()}-{os.getpid()}.notes")

    def begin_in_fork(self) -> None:
        self.is_fork = True
        self.begin()
        self.write([("fork", str(os.getppid())), *self.inheritable])

    def add(self, key: str, text: str) -> None:
        self.inheritable.append((key, text))
        self.write([(key, text)])

    def write(self, facts: list[tuple[str, str]]) -> None:
        lines = "".join(f"{key} {' '.join(text.split())}\n" for key, text in facts)
        try:
            with open(self.path, "ab") as file:
                file.write(lines.encode(errors="replace"))
        except OSError:
            # The process has outlived the run.
            return


def command_line() -> list[str]:
    words = getattr(sys, "orig_argv", None) or [sys.executable]
    return [os.path.basename(words[0]), *words[1:]]


def from_package(module: str, loss: str) -> ModuleType | None:
    try:
        return importlib.import_module(f"stowage.{module}")
    except (ImportError, SyntaxError, OSError) as error:
        note_unserved(f"{loss}, since {sys.executable} cannot import stowage: {error}")
        return None


def note_unserved(what: str) -> None:
    """It is said at once too, since a long job would otherwise run to its end with no limit."""
    notes.add("unserved", what)
    if sys.stderr:
        print(f"stowage: not served in process {os.getpid()}: {what}", file=sys.stderr)


def serve(engine: str) -> None:
    package = from_package("_run", engine)
    try:
        parts = package.turn_on(engine) if package else []
    except RuntimeError as error:
        notes.add("unserved", f"{engine}: {error}")
        raise
    for part, obstacle in parts:
        if obstacle:
            note_unserved(f"{part}: {obstacle}")
        else:
            notes.add("served", part)


def record(_engine: str) -> None:
    if package := from_package("_explain", "the recording"):
        package.start(RECORDINGS)


class AfterImport:
    """A finder that leaves the finding to the others, and acts when an engine's import ends."""

    def __init__(self, engines: list[str], action: Callable[[str], None]) -> None:
        self.engines, self.action = engines, action
        self.awaited = set(engines)
        self.being_found: set[str] = set()

    def install(self) -> None:
        sys.meta_path.insert(0, self)
        for engine in self.engines:
            if engine in sys.modules:
                self.act_once(engine)

    def act_once(self, engine: str) -> None:
        if engine not in self.awaited:
            return
        self.awaited.remove(engine)
        try:
            self.action(engine)
        except RuntimeError:
            # The import fails, and may be tried again.
            self.awaited.add(engine)
            raise

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.awaited or name in self.being_found:
            return None
        # Another finder may ask all the others too.
        self.being_found.add(name)
        try:
            finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
            specs = (finder.find_spec(name, path, target) for finder in finders)
            spec = next(filter(None, specs), None)
        finally:
            self.being_found.discard(name)
        # A folder that only has the engine's name has no origin.
        if spec and spec.loader and spec.origin:
            execute = spec.loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                execute(module)
                # One loader may serve many modules.
                if module.__name__ == name:
                    self.act_once(name)

            spec.loader.exec_module = execute_and_act  # type: ignore[method-assign]
        return spec


def note_the_end() -> None:
    others = [engine for engine in OTHER_ENGINES if engine in sys.modules]
    notes.write([("unserved", f"{engine}, which `run` has no adaptor for") for engine in others])
    # A fork's counters start from its parent's.
    if (package := sys.modules.get("stowage._run")) and not notes.is_fork:
        notes.write([("device", line) for line in package.figures()])


def start() -> None:
    if RECORDINGS:
        AfterImport(["torch"], record).install()
        return
    os.register_at_fork(after_in_child=notes.begin_in_fork)
    atexit.register(note_the_end)
    AfterImport(ENGINES, serve).install()


if FOLDER:
    notes = Notes()
    start()
