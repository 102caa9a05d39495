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

c = ctypes.CDLL(str(LIBRARY))
c.stowage_last_error.restype = c_char_p
c.stowage_device_count.argtypes = [c_char_p, POINTER(c_int)]
c.stowage_open_shared.argtypes = [c_char_p, c_int, c_char_p, POINTER(c_void_p)]
c.stowage_allocate.argtypes = [c_void_p, c_size_t, c_void_p, POINTER(c_void_p)]
c.stowage_free.argtypes = [c_void_p, c_void_p]
c.stowage_retire_stream.argtypes = [c_void_p, c_void_p]
c.stowage_trim.argtypes = [c_void_p, c_uint64]
c.stowage_stats.argtypes = [c_void_p, c_void_p]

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


class _RawStats(ctypes.Structure):
    _fields_ = [
        ("struct_size", c_size_t),
        *((field.name, c_uint64) for field in dataclasses.fields(Stats)),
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
    if backend == "host":
        _open(backend, 0, settings)
    else:
        # Opening would make a context, on a GPU that the program may never use.
        check(c.stowage_device_count(backend.encode(), byref(c_int())))
    first = _settings.setdefault(backend, settings)
    if settings not in ("", first):
        raise StowageError(f"{backend} is already in use, with the settings {first!r}")
    return first


def device(backend: Backend, ordinal: int) -> c_void_p:
    if backend not in _settings:
        raise StowageError(f"no adaptor is on for {backend!r}; call a use_ function first")
    return _open(backend, ordinal, _settings[backend])


def stats(backend: Backend, ordinal: int = 0) -> Stats:
    """Reads the counters of a device of `"host"` or `"cuda"`."""
    raw = _RawStats(ctypes.sizeof(_RawStats))
    check(c.stowage_stats(device(backend, ordinal), byref(raw)))
    return Stats(**{field.name: getattr(raw, field.name) for field in dataclasses.fields(Stats)})


def trim(backend: Backend, ordinal: int = 0) -> None:
    """Gives a device's idle memory back to the driver."""
    check(c.stowage_trim(device(backend, ordinal), 0))


def retire_stream(handle: int, ordinal: int = 0) -> None:
    """Call this before destroying a raw CUDA stream that an engine used as an `ExternalStream`."""
    check(c.stowage_retire_stream(device("cuda", ordinal), handle))
