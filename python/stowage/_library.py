"""The C library, and the devices that the adaptors share."""

import ctypes
import dataclasses
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path
from typing import Literal

Backend = Literal["host", "cuda"]

NATIVE = Path(__file__).parent / "native"
LIBRARY = NATIVE / "libstowage.so.0"
_OUT_OF_MEMORY, _TOO_LARGE, DEVICE_LOST = 1, 2, 3
_NO_WAIT_FOR_THREADS = 8
_NO_LIMIT = 2**64 - 1
# PyTorch's device index is a signed byte.
_MOST_GPUS = 128

c = ctypes.CDLL(str(LIBRARY))
c.stowage_last_error.restype = c_char_p
c.stowage_open_shared.argtypes = [c_char_p, c_int, c_char_p, POINTER(c_void_p)]
c.stowage_open_budget.argtypes = [c_void_p, c_char_p, c_uint64, POINTER(c_void_p)]
c.stowage_set_limit.argtypes = [c_void_p, c_uint64]
c.stowage_close.argtypes = [c_void_p]
c.stowage_allocate_with.argtypes = [c_void_p, c_void_p, POINTER(c_void_p)]
c.stowage_free.argtypes = [c_void_p, c_void_p]
c.stowage_retire_stream.argtypes = [c_void_p, c_void_p]
c.stowage_trim.argtypes = [c_void_p, c_uint64]
c.stowage_stats.argtypes = [c_void_p, c_void_p]
c.stowage_adaptor_is_open.restype = ctypes.c_bool

# The backends that an adaptor is on for.
_settings: dict[Backend, str] = {}


class StowageError(RuntimeError):
    """A failed call, with its cause."""


class OutOfMemoryError(StowageError, MemoryError):
    """A request that did not fit, with a report of what holds the memory."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class Stats:
    """A device's counters. They are those of `StowageStats` in stowage.h, in its order."""

    live_bytes: int
    peak_live_bytes: int
    live_buffers: int
    allocations: int
    held_bytes: int
    peak_held_bytes: int
    pending_bytes: int
    largest_free_range: int
    driver_calls: int
    limit_bytes: int
    refused_frees: int
    offloaded_bytes: int
    resident_bytes: int
    uploaded_bytes: int


class _RawStats(ctypes.Structure):
    _fields_ = [
        ("struct_size", c_size_t),
        *((field.name, c_uint64) for field in dataclasses.fields(Stats)),
    ]


class _Request(ctypes.Structure):
    _fields_ = [
        ("struct_size", c_size_t),
        ("size", c_size_t),
        ("alignment", c_size_t),
        ("stream", c_void_p),
        ("flags", c_uint64),
        ("name", c_char_p),
    ]


def check(status: int) -> None:
    if status:
        kind = OutOfMemoryError if status in (_OUT_OF_MEMORY, _TOO_LARGE) else StowageError
        raise kind(c.stowage_last_error().decode())


def _open(backend: Backend, ordinal: int, settings: str) -> c_void_p:
    handle = c_void_p()
    check(c.stowage_open_shared(backend.encode(), ordinal, settings.encode(), byref(handle)))
    return handle


def configure(backend: Backend, settings: str) -> str:
    """Fixes a backend's settings and returns them. Giving none joins those already fixed."""
    # CUDA waits for its first allocation. Starting it would keep forked workers from using it, and
    # fix the visible devices before the program has chosen them.
    if backend != "cuda":
        _open(backend, 0, settings)
    first = _settings.setdefault(backend, settings)
    if settings not in ("", first):
        raise StowageError(f"{backend} is already in use, with the settings {first!r}")
    return first


def device(backend: Backend, ordinal: int) -> c_void_p:
    if backend not in _settings:
        raise StowageError(f"no adaptor is on for {backend!r}; call a use_ function first")
    return _open(backend, ordinal, _settings[backend])


def devices_in_use() -> list[tuple[Backend, int]]:
    """Asking starts no driver."""
    gpus = filter(c.stowage_adaptor_is_open, range(_MOST_GPUS))
    ordinals = {"host": [0], "cuda": list(gpus)}
    return [(backend, ordinal) for backend in _settings for ordinal in ordinals[backend]]


def count_of_bytes(value: int | None) -> int:
    """Refuses what C would silently wrap. `None` is no limit."""
    if value is not None and not 0 <= value <= _NO_LIMIT:
        raise StowageError(f"{value} is not a number of bytes")
    return _NO_LIMIT if value is None else value


def allocate(handle: c_void_p | None, size: int, stream: int, alignment: int = 0) -> int:
    """Never waits for another thread's free, as Python's engines do not."""
    address = c_void_p()
    request = _Request(
        ctypes.sizeof(_Request), count_of_bytes(size), alignment, stream, _NO_WAIT_FOR_THREADS
    )
    check(c.stowage_allocate_with(handle, byref(request), byref(address)))
    return address.value or 0


def stats_of(handle: c_void_p | None) -> Stats:
    raw = _RawStats(ctypes.sizeof(_RawStats))
    check(c.stowage_stats(handle, byref(raw)))
    return Stats(**{field.name: getattr(raw, field.name) for field in dataclasses.fields(Stats)})


def stats(backend: Backend, ordinal: int = 0) -> Stats:
    """Reads the counters of a device of `"host"` or `"cuda"`."""
    return stats_of(device(backend, ordinal))


def set_limit(backend: Backend, limit: int | None, ordinal: int = 0) -> None:
    """Changes a device's limit in bytes, or lifts it. It fails if more is live."""
    check(c.stowage_set_limit(device(backend, ordinal), count_of_bytes(limit)))


def trim(backend: Backend, ordinal: int = 0) -> None:
    """Gives a device's idle memory back to the driver."""
    check(c.stowage_trim(device(backend, ordinal), 0))


def retire_stream(handle: int, ordinal: int = 0) -> None:
    """Call this before destroying a raw CUDA stream that you gave to `Budget.allocate`."""
    check(c.stowage_retire_stream(device("cuda", ordinal), handle))
