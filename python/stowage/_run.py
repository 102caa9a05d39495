"""What `stowage run` calls in each Python of its command."""

import contextlib
import os
import sys
from collections.abc import Callable

from . import _shims
from ._cupy import use_cupy
from ._library import StowageError, configure, devices_in_use, stats, trim
from ._names import name_lines
from ._numpy import use_numpy
from ._torch import use_torch_cpu, use_torch_cuda
from ._tvm import use_tvm

MIB = 1 << 20


def drop_inherited_cache() -> None:
    """A fork that reused its parent's idle memory would copy it, without asking the group."""
    with contextlib.suppress(StowageError):
        trim("host")


os.register_at_fork(after_in_child=drop_inherited_cache)


def obstacle_to(start: Callable[[str], object]) -> str | None:
    try:
        start(os.environ.get("STOWAGE_RUN_CONF", ""))
    except (StowageError, OSError) as error:
        return _shims.gist(error)
    return None


def turn_on(engine: str) -> list[tuple[str, str | None]]:
    """Returns each part of an imported engine, with what kept Stowage from serving it."""
    # This raises, since a process that cannot join its group must not go on outside the limit.
    configure("host", os.environ.get("STOWAGE_RUN_CONF", ""))
    if engine != "torch":
        starts = {"numpy": use_numpy, "cupy": use_cupy, "tvm": use_tvm}
        parts = [(engine, obstacle_to(starts[engine]))]
    elif not sys.modules["torch"].version.cuda:
        parts = [(engine, obstacle_to(use_torch_cpu))]
    else:
        cpu, cuda = obstacle_to(use_torch_cpu), obstacle_to(use_torch_cuda)
        apart = [("torch on the CPU", cpu), ("torch on CUDA", cuda)]
        parts = [(engine, cpu)] if cpu == cuda else apart
    if os.environ.get("STOWAGE_RUN_NAME_LINES") and (why := obstacle_to(lambda _: name_lines())):
        parts.append(("--name-lines", why))
    return parts


def figures() -> list[str]:
    """Returns a line for each device that has served this process."""
    lines = []
    for backend, ordinal in devices_in_use():
        if (found := stats(backend, ordinal)).allocations:
            live, held = found.peak_live_bytes / MIB, found.peak_held_bytes / MIB
            lines.append(
                f"{backend}:{ordinal}: {found.allocations:,} allocations; at the peak, {live:,.1f} "
                f"MiB live and {held:,.1f} MiB held, of {found.limit_bytes / MIB:,.0f} MiB"
            )
    return lines
