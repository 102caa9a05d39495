"""Offloaded weights, as the C library has them. It knows nothing of PyTorch."""

import ctypes
import dataclasses
import weakref
from collections.abc import Sequence
from ctypes import POINTER, byref, c_char_p, c_size_t, c_uint64, c_void_p

from ._library import c, check, count_of_bytes

_UNPINNED = 1

c.stowage_weights_create.argtypes = [c_void_p, c_char_p, c_void_p, c_size_t, c_uint64, c_void_p]
c.stowage_weights_offset.argtypes = [c_void_p, c_size_t, c_size_t, POINTER(c_size_t)]
c.stowage_weights_pin.argtypes = [c_void_p, c_size_t, POINTER(c_void_p)]
c.stowage_weights_acquire.argtypes = [c_void_p, c_size_t, c_void_p, c_void_p, c_void_p]
c.stowage_weights_release.argtypes = [c_void_p]
c.stowage_weights_trim.argtypes = [c_void_p, c_uint64]
c.stowage_weights_forget_graphs.argtypes = [c_void_p]
c.stowage_weights_stats.argtypes = [c_void_p, c_void_p]
c.stowage_weights_destroy.argtypes = [c_void_p]


@dataclasses.dataclass(frozen=True, kw_only=True)
class WeightsStats:
    """One model's counters. They are those of `StowageWeightsStats` in stowage.h, in its order."""

    bytes: int
    resident_bytes: int
    held_bytes: int
    pinned_bytes: int
    uploaded_bytes: int


class _RawStats(ctypes.Structure):
    _fields_ = [
        ("struct_size", c_size_t),
        *((field.name, c_uint64) for field in dataclasses.fields(WeightsStats)),
    ]


class _Part(ctypes.Structure):
    _fields_ = [
        ("unit", c_size_t),
        ("size", c_size_t),
        ("data", c_void_p),
        ("path", c_char_p),
        ("offset", c_uint64),
    ]


class Hold:
    """Keeps a unit on the device until it is released, or collected."""

    __slots__ = ("address", "_held")
    _release = c.stowage_weights_release

    def __init__(self, weights: "Weights", unit: int, stream: int) -> None:
        address, self._held = c_void_p(), c_void_p()
        held = byref(self._held)
        check(c.stowage_weights_acquire(weights.handle, unit, stream, byref(address), held))
        self.address = address.value or 0

    def release(self) -> None:
        held, self._held = self._held, c_void_p()
        if held:
            self._release(held)

    __del__ = release


class Weights:
    """Each unit is the address and size of each of its parts, which the caller keeps valid."""

    def __init__(
        self, device: c_void_p, name: str, units: Sequence[Sequence[tuple[int, int]]]
    ) -> None:
        parts = [_Part(unit, size, at) for unit, own in enumerate(units) for at, size in own]
        array, self.handle = (_Part * len(parts))(*parts), c_void_p()
        made = byref(self.handle)
        check(c.stowage_weights_create(device, name.encode(), array, len(parts), _UNPINNED, made))
        weakref.finalize(self, c.stowage_weights_destroy, self.handle).atexit = False

    def offset(self, unit: int, part: int) -> int:
        offset = c_size_t()
        check(c.stowage_weights_offset(self.handle, unit, part, byref(offset)))
        return offset.value

    def pin(self, unit: int) -> int | None:
        """The address of the unit's pinned copy, if there was room for one."""
        copy = c_void_p()
        check(c.stowage_weights_pin(self.handle, unit, byref(copy)))
        return copy.value

    def memory_at(self, address: int, size: int) -> memoryview:
        """A part of a pinned copy, which keeps the weights alive."""
        memory = (ctypes.c_char * size).from_address(address)
        vars(memory)["owner"] = self
        return memoryview(memory)

    def trim(self, target: int) -> None:
        check(c.stowage_weights_trim(self.handle, count_of_bytes(target)))

    def forget_graphs(self) -> None:
        check(c.stowage_weights_forget_graphs(self.handle))

    def stats(self) -> WeightsStats:
        raw = _RawStats(ctypes.sizeof(_RawStats))
        check(c.stowage_weights_stats(self.handle, byref(raw)))
        names = (field.name for field in dataclasses.fields(WeightsStats))
        return WeightsStats(**{name: getattr(raw, name) for name in names})
