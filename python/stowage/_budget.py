"""A share of a device, with a limit of its own."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from ctypes import POINTER, byref, c_bool, c_char_p, c_int, c_uint64, c_void_p
from typing import Self

from ._library import (
    Backend,
    OutOfMemoryError,
    Stats,
    StowageError,
    allocate,
    c,
    check,
    configure,
    count_of_bytes,
    device,
    stats_of,
)

c.stowage_open_sleepable_budget.argtypes = [c_void_p, c_char_p, c_uint64, POINTER(c_void_p)]
c.stowage_sleep.argtypes = [c_void_p, c_int]
c.stowage_wake.argtypes = [c_void_p]
c.stowage_adaptor_enter.argtypes = [c_void_p]
c.stowage_adaptor_leave.argtypes = [c_void_p]
c.stowage_adaptor_synchronize.argtypes = [c_void_p]
c.stowage_adaptor_hide_budgets.argtypes = [c_bool]
c.stowage_adaptor_budget_id.argtypes = [c_void_p]
c.stowage_adaptor_budget_id.restype = c_uint64

# By backend, ordinal and id. The id 0 stands for no budget.
open_budgets: dict[tuple[Backend, int, int], "Budget"] = {}
# An adaptor's checks, which get a device and a budget's id, and raise if that must not sleep.
sleep_checks: list[Callable[[c_void_p, int], None]] = []
_waiting: list[tuple[Callable[[Backend, bool], bool], Callable[[], None]]] = []


def prepare_for_budgets(wanted: Callable[[Backend, bool], bool], work: Callable[[], None]) -> None:
    """Runs `work` for each budget whose backend and `can_sleep` are `wanted`, or now if one exists.

    `work` does nothing the second time.
    """
    if any(wanted(one._backend, one._can_sleep) for one in list(open_budgets.values())):
        work()
    elif all(work is not other for _, other in _waiting):
        _waiting.append((wanted, work))


def entered_budget(handle: c_void_p) -> int:
    """The id of this thread's budget on a device."""
    return int(c.stowage_adaptor_budget_id(handle))


def _current_gpu() -> int:
    torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
    if torch and torch.cuda.is_initialized():
        return int(torch.cuda.current_device())
    return int(cupy.cuda.runtime.getDevice()) if cupy else 0


@contextlib.contextmanager
def no_budget() -> Iterator[None]:
    """What this thread allocates inside belongs to none of the budgets that it has entered."""
    check(c.stowage_adaptor_hide_budgets(True))
    try:
        yield
    finally:
        check(c.stowage_adaptor_hide_budgets(False))


class Budget:
    """At most `limit` bytes of a device, with that device's settings.

    Within `with budget:`, what the engines allocate on this thread and device comes from it.
    On CUDA, the device is the current one unless `ordinal` says otherwise.
    Call any `use_` function first: a budget that comes before them fixes the default settings.
    """

    def __init__(
        self,
        backend: Backend,
        name: str,
        limit: int,
        ordinal: int | None = None,
        *,
        can_sleep: bool = False,
    ) -> None:
        configure(backend, "")
        if ordinal is None:
            ordinal = _current_gpu() if backend == "cuda" else 0
        for wanted, work in _waiting:
            if wanted(backend, can_sleep):
                work()
        opened, whole = c_void_p(), device(backend, ordinal)
        open_budget = c.stowage_open_sleepable_budget if can_sleep else c.stowage_open_budget
        check(open_budget(whole, name.encode(), count_of_bytes(limit), byref(opened)))
        self._handle: c_void_p | None = opened
        self._backend, self._can_sleep = backend, can_sleep
        # One item for each `with` that is open, on any thread.
        self._entries: list[None] = []
        self._device, self._key = whole, (backend, ordinal, entered_budget(opened))
        open_budgets[self._key] = self

    def __enter__(self) -> Self:
        check(c.stowage_adaptor_enter(self._handle))
        self._entries.append(None)
        return self

    def __exit__(self, *_: object) -> None:
        check(c.stowage_adaptor_leave(self._handle))
        self._entries.pop()

    def sleep(self, *, keep: bool = True) -> None:
        """Waits for the device, and gives the memory back. Nothing may touch it until `wake`.

        With `keep`, the contents are first copied to the host. Without, they are lost.
        """
        if not self._can_sleep:
            raise StowageError("only a budget that was made with can_sleep=True sleeps")
        for check_sleep in sleep_checks:
            check_sleep(self._device, self._key[2])
        # A graph may have been replayed on a stream that Stowage has never seen.
        if self._backend == "cuda":
            check(c.stowage_adaptor_synchronize(self._handle))
        check(c.stowage_sleep(self._handle, keep))

    def wake(self) -> None:
        """Brings the memory back at the same addresses. If it fails, the budget sleeps on."""
        if not self._can_sleep:
            return
        try:
            check(c.stowage_wake(self._handle))
        except OutOfMemoryError:
            # PyTorch keeps the memory of a deleted graph or MemPool until it is asked for it.
            torch = sys.modules.get("torch")
            if not (torch and torch.cuda.is_initialized()):
                raise
            torch.cuda.empty_cache()
            check(c.stowage_wake(self._handle))

    def allocate(self, size: int, stream: int = 0) -> int:
        """Returns the address of `size` bytes, for work on a raw CUDA stream."""
        return allocate(self._handle, size, stream)

    def free(self, address: int) -> None:
        check(c.stowage_free(self._handle, address))

    def set_limit(self, limit: int | None) -> None:
        """Changes the limit in bytes, or lifts it. It fails if more is live."""
        check(c.stowage_set_limit(self._handle, count_of_bytes(limit)))

    def stats(self) -> Stats:
        return stats_of(self._handle)

    def close(self) -> None:
        """Gives its memory back, unless a buffer is live. No other thread may be using it."""
        if self._entries:
            raise StowageError("the budget stays open: a `with` block is still using it")
        if self._handle and (live := self.stats().live_buffers):
            raise StowageError(f"the budget stays open: {live} of its buffers have not been freed")
        check(c.stowage_close(self._handle))
        self._handle = None
        open_budgets.pop(self._key, None)
