"""`python -m stowage` is the `stowage` program. Its `run` gives a script to this Python."""

import importlib.metadata
import os
import signal
import sys
from pathlib import Path


def program() -> Path:
    """Finds the copy that was installed with this package, whose folder may not be on the PATH."""
    packages = Path(__file__).parent.parent
    # `pip install --target` puts it here, and records another place.
    places = [packages / "bin" / "stowage"]
    for installed in importlib.metadata.distributions(name="stowage", path=[str(packages)]):
        places += [packages / file for file in installed.files or [] if file.name == "stowage"]
    if found := next(filter(Path.is_file, places), None):
        return found
    sys.exit(f"error: the package in {packages} has lost its `stowage` program; install it again")


def python_flags() -> list[str]:
    """What came before `-m stowage`. The `m` may end another option, as in `-um stowage`."""
    flags = sys.orig_argv[1 : 1 - len(sys.argv)]
    option = flags.pop().partition("stowage")[0] or flags.pop()
    return flags if option == "-m" else [*flags, option.removesuffix("m")]


def main() -> None:
    arguments = sys.argv[1:]
    if arguments[:1] == ["run"]:
        arguments[1:1] = [f"--python={word}" for word in [sys.executable, *python_flags()]]
    # Python ignores this one, and so would the command.
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execv(program(), ["stowage", *arguments])


if __name__ == "__main__":
    main()
