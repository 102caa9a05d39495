"""A cache for `transformers` that grows in place. Importing it needs that package."""

import ctypes
import weakref
from ctypes import POINTER, byref, c_size_t, c_void_p

import torch
from transformers.cache_utils import Cache, DynamicLayer

from ._library import (
    OutOfMemoryError,
    StowageError,
    _Request,
    c,
    check,
    configure,
    count_of_bytes,
    device,
)

c.stowage_growable_create.argtypes = [c_void_p, c_void_p, POINTER(c_void_p)]
c.stowage_growable_address.argtypes = [c_void_p]
c.stowage_growable_address.restype = c_void_p
c.stowage_growable_resize.argtypes = [c_void_p, c_size_t]
c.stowage_growable_destroy.argtypes = [c_void_p]


class _States:
    """One layer's keys or values, laid out as `[token, batch, head, dim]`.

    It never shrinks, so that a tensor which it has given out stays valid.
    """

    def __init__(self, like: torch.Tensor, max_tokens: int) -> None:
        batch, heads, _, dim = like.shape
        self._shape, self._dtype = (batch, heads, dim), like.dtype
        self._elements_per_token, self._tokens = batch * heads * dim, 0
        capacity = count_of_bytes(max_tokens * self._elements_per_token * like.element_size())
        request = _Request(ctypes.sizeof(_Request), capacity, name=b"cache")
        self._handle = c_void_p()
        check(c.stowage_growable_create(device("host", 0), byref(request), byref(self._handle)))
        self._address = c.stowage_growable_address(self._handle)
        # Each tensor keeps this alive. Only the part under a tensor is backed.
        addresses = (ctypes.c_char * capacity).from_address(self._address)
        weakref.finalize(addresses, c.stowage_growable_destroy, self._handle).atexit = False
        self._addresses = memoryview(addresses)

    def __deepcopy__(self, memo: object) -> None:
        """A copied layer has ordinary tensors, which it moves into a buffer of its own."""

    def starts_with(self, states: torch.Tensor) -> bool:
        batch, heads, _, dim = states.shape
        return bool(states.data_ptr() == self._address and (batch, heads, dim) == self._shape)

    def write(self, start: int, states: torch.Tensor) -> torch.Tensor:
        """Returns all the tokens up to the last one written, as `[batch, head, token, dim]`."""
        tokens = start + states.shape[2]
        count = tokens * self._elements_per_token
        if tokens > self._tokens:
            try:
                check(c.stowage_growable_resize(self._handle, count * self._dtype.itemsize))
            except OutOfMemoryError as report:
                # Libraries that retry with a smaller batch look for PyTorch's words.
                words = "DefaultCPUAllocator: can't allocate memory"
                raise OutOfMemoryError(f"{words}. Stowage: {report}") from None
            self._tokens = tokens
        flat = torch.frombuffer(self._addresses, dtype=self._dtype, count=count)
        whole = flat.view(tokens, *self._shape).permute(1, 2, 0, 3)
        whole[:, :, start:] = states
        return whole


class _Layer(DynamicLayer):  # type: ignore[misc]
    keys: torch.Tensor
    values: torch.Tensor

    def __init__(self, max_tokens: int) -> None:
        super().__init__()
        self._max_tokens = max_tokens
        self._stores: list[_States | None] = [None, None]

    def update(
        self, key_states: torch.Tensor, value_states: torch.Tensor, *_: object, **__: object
    ) -> tuple[torch.Tensor, torch.Tensor]:
        if key_states.device.type != "cpu" or key_states.requires_grad:
            raise StowageError("a GrowableCache is for the CPU, under torch.no_grad()")
        if (tokens := self.get_seq_length() + key_states.shape[2]) > self._max_tokens:
            raise StowageError(f"{tokens} tokens are more than max_tokens={self._max_tokens}")
        if not self.is_initialized:
            self.lazy_initialization(key_states, value_states)
        keys = self._append(0, self.keys, key_states)
        self.keys, self.values = keys, self._append(1, self.values, value_states)
        return self.keys, self.values

    def reset(self) -> None:
        super().reset()
        self._stores = [None, None]

    def _append(self, side: int, old: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
        store, start = self._stores[side], old.shape[2] if old.numel() else 0
        # Beam search and the like replace the tensors.
        if store is None or not start or not store.starts_with(old):
            store = self._stores[side] = _States(new, self._max_tokens)
            if start:
                store.write(0, old)
        return store.write(start, new)


class GrowableCache(Cache):  # type: ignore[misc]
    """Pass it as `past_key_values`, in place of a `DynamicCache`, to a model on the CPU.

    It holds only what its tokens need, against the host device's limit, and copies nothing as it
    grows. Call any `use_` function first: a cache that comes before fixes the default settings.
    """

    def __init__(self, layers: int, max_tokens: int) -> None:
        configure("host", "")
        super().__init__(layers=[_Layer(max_tokens) for _ in range(layers)])
