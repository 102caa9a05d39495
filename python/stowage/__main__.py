"""`python -m stowage` is the `stowage` program. Its `run` gives a script to this Python."""

import os
import signal
import sys

from ._library import NATIVE


def main() -> None:
    arguments = sys.argv[1:]
    if arguments[:1] == ["run"]:
        # What came before `-m stowage`, such as `-u`.
        flags = sys.orig_argv[1 : -len(arguments)]
        flags = flags[: -2 if flags[-2:-1] == ["-m"] else -1]
        arguments[1:1] = [f"--python={word}" for word in [sys.executable, *flags]]
    # Python ignores this one, and so would the command.
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execv(NATIVE / "stowage", ["stowage", *arguments])


if __name__ == "__main__":
    main()
