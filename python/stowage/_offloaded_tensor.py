"""The tensor that stands for an offloaded weight.

It has no memory. Each operator that reads it gets its unit first, wherever the call comes from, and
a view of it is another such tensor. So no tensor over the device's memory outlives its operator.
"""

import contextlib
import copy
import threading
import weakref
from collections.abc import Callable
from typing import Any, NoReturn, TypeAlias, cast

import torch

from ._library import StowageError
from ._weights import Hold, Weights

Operator: TypeAlias = Any
_aten = torch.ops.aten
# An operator that reads more units, such as a `cat` of all biases, gets copies of the rest.
_MOST_UNITS = 2
_WAY_OUT = "call restore() on the result of stowage.offload first"


class Model:
    """What the weights of one model share."""

    def __init__(self, weights: Weights, device: torch.device) -> None:
        self.weights, self.device = weights, device
        # The library reads these until their units are pinned, even if the model has lost them.
        self.copies: dict[tuple[int, int], torch.Tensor] = {}
        self._graphs: weakref.WeakSet[Any] = weakref.WeakSet()
        self._has_graphs = self._has_unknown_graphs = False

    def stream(self) -> int:
        index = self.device.index
        return 0 if index is None else int(torch._C._cuda_getCurrentRawStream(index))

    def hold(self, unit: int, stream: int) -> Hold:
        if stream and torch.cuda.is_current_stream_capturing():
            self._note_graph()
        elif self._has_graphs:
            self._forget_graphs()
        return Hold(self.weights, unit, stream)

    def _note_graph(self) -> None:
        self._has_graphs = True
        try:
            graph = torch.cuda.CUDAGraph.get_currently_capturing_graph()
        except (AttributeError, RuntimeError):
            self._has_unknown_graphs = True
            return
        if graph not in self._graphs:
            self._graphs.add(graph)
            weakref.finalize(graph, _after_graph, weakref.ref(self)).atexit = False

    def _forget_graphs(self) -> None:
        if not self._has_unknown_graphs and not list(self._graphs):
            # During another graph's capture that is refused, and the next use tries again.
            with contextlib.suppress(StowageError):
                self.weights.forget_graphs()
                self._has_graphs = False


def _after_graph(reference: "weakref.ref[Model]") -> None:
    if model := reference():
        model._forget_graphs()


class Part:
    """One weight's bytes: where they lie in their unit, and their copy on the host."""

    def __init__(self, model: Model, unit: int, index: int, path: str) -> None:
        self.model, self.unit, self.path = model, unit, path
        self.offset = model.weights.offset(unit, index)
        self.copy = model.copies[unit, index]
        self._storage: tuple[int, Any] = (0, None)

    def check_copy(self) -> torch.Tensor:
        if self.copy._version:
            raise StowageError(
                f"{self.path} is offloaded, and was changed through state_dict(); {_WAY_OUT}"
            )
        return self.copy

    def storage(self, hold: Hold) -> Any:  # noqa: ANN401
        address, (known, storage) = hold.address + self.offset, self._storage
        if known != address:
            make = torch._C._construct_storage_from_data_pointer
            storage = make(address, self.model.device, self.copy.nbytes)
            self._storage = address, storage
        return storage


class _Call:
    """The forward pass of a unit's module, which keeps the unit from its first use to the end."""

    def __init__(self, model: Model, unit: int) -> None:
        self.model, self.unit = model, unit
        self.holds: dict[tuple[Model, int, int], Hold] = {}


class _Calls(threading.local):
    def __init__(self) -> None:
        self.open: list[_Call] = []


_calls = _Calls()


def enter(model: Model, unit: int) -> None:
    # An interrupt skips the hook that would have ended the last call.
    leave(model, unit)
    _calls.open.append(_Call(model, unit))


def leave(model: Model, unit: int) -> None:
    for depth, call in enumerate(_calls.open):
        if (call.model, call.unit) == (model, unit):
            ended, _calls.open = _calls.open[depth:], _calls.open[:depth]
            for hold in (hold for one in ended for hold in one.holds.values()):
                hold.release()
            return


def _hold(part: Part, holds: dict[tuple[Model, int, int], Hold]) -> Hold:
    """A new hold goes in `holds`, unless the module that is running is the unit's own."""
    model, unit = part.model, part.unit
    key = model, unit, model.stream()
    part.check_copy()
    if _calls.open and (call := _calls.open[-1]).model is model and call.unit == unit:
        holds = call.holds
    if key not in holds:
        holds[key] = model.hold(unit, key[2])
    return holds[key]


def _shaped(storage: Any, like: torch.Tensor) -> torch.Tensor:  # noqa: ANN401
    tensor = torch.empty(0, dtype=like.dtype, device=storage.device)
    tensor.set_(storage, like.storage_offset(), like.shape, like.stride())
    torch._C._set_conj(tensor, like.is_conj())
    torch._C._set_neg(tensor, like.is_neg())
    return tensor


def _map(change: Callable[[Any], Any], value: Any) -> Any:  # noqa: ANN401
    if type(value) in (list, tuple):
        return type(value)([_map(change, item) for item in value])
    return change(value) if isinstance(value, torch.Tensor) else value


def _refuse_write(tensor: torch.Tensor) -> torch.Tensor:
    if isinstance(tensor, OffloadedTensor):
        path = tensor._part.path
        raise StowageError(f"{path} is offloaded, and so cannot be changed or trained; {_WAY_OUT}")
    return tensor


class OffloadedTensor(torch.Tensor):  # type: ignore[misc]
    _part: Part
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls: Any, part: Part, like: torch.Tensor) -> "OffloadedTensor":  # noqa: ANN401
        # A view of an ordinary tensor must not be an inference tensor.
        with torch.inference_mode(False):
            self: OffloadedTensor = torch.Tensor._make_wrapper_subclass(
                cls,
                like.shape,
                strides=like.stride(),
                storage_offset=like.storage_offset(),
                dtype=like.dtype,
                device=part.model.device,
            )
        torch._C._set_conj(self, like.is_conj())
        torch._C._set_neg(self, like.is_neg())
        self._part = part
        return self

    def on_host(self) -> torch.Tensor:
        """It shares the copy's memory, and its count of writes."""
        flat = self._part.copy
        with torch.inference_mode(False):
            whole = flat[: len(flat) - len(flat) % self.element_size()].view(self.dtype)
            view = whole.as_strided(self.shape, self.stride(), self.storage_offset())
            view = view.conj() if self.is_conj() else view
            return torch._neg_view(view) if self.is_neg() else view

    @classmethod
    def __torch_dispatch__(
        cls,
        operator: Operator,
        types: object,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> object:
        return _dispatch(operator, args, kwargs or {})

    def data_ptr(self) -> int:
        """For a kernel of the model's own. The unit stays until the running module returns."""
        if not _calls.open:
            raise StowageError(
                f"{self._part.path} is offloaded, and has an address only while its module runs"
            )
        start = _hold(self._part, _calls.open[-1].holds).address + self._part.offset
        return int(start + self.storage_offset() * self.element_size())

    @property
    def data(self) -> torch.Tensor:
        return self.detach()

    @data.setter
    def data(self, value: torch.Tensor) -> None:
        # `Module.to` assigns each parameter to itself when it has nothing to do.
        if value is not self:
            _refuse_write(self)

    def tolist(self) -> Any:  # noqa: ANN401
        return self.on_host().tolist()

    def numpy(self, *, force: bool = False) -> Any:  # noqa: ANN401
        return self.clone().numpy(force=force)

    def untyped_storage(self) -> NoReturn:
        # PyTorch's own answer has a size and no memory, and a tensor set over it would crash.
        raise StowageError(f"{self._part.path} is offloaded, and has no storage; clone it")

    def __dlpack__(self, **_: object) -> NoReturn:
        raise StowageError(f"{self._part.path} is offloaded, and cannot be shared; clone it")

    def _ordinary(self) -> torch.Tensor:
        tensor = self.on_host().clone()
        if isinstance(self, torch.nn.Parameter):
            return torch.nn.Parameter(tensor, self.requires_grad)
        return tensor

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return copy.copy(self)

    def __copy__(self) -> torch.Tensor:
        """It is read-only, so a copy is the same weight."""
        same = OffloadedTensor(self._part, self).requires_grad_(self.requires_grad)
        vars(same).update(vars(self))
        return refuse_training(same)

    def __reduce_ex__(self, protocol: Any) -> Any:  # noqa: ANN401
        return self._ordinary().__reduce_ex__(protocol)

    def __repr__(self, **_: object) -> str:
        return f"offloaded to {self.device}: {self.on_host()!r}"


@torch._disable_dynamo  # type: ignore[untyped-decorator]
def _dispatch(operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    # A slot already waits for the stream of each operator.
    if operator is _aten.record_stream.default:
        return None
    if operator._schema.is_mutable:
        for at, argument in enumerate(operator._schema.arguments):
            if argument.alias_info and argument.alias_info.is_write:
                _map(_refuse_write, args[at] if at < len(args) else kwargs.get(argument.name))
        if operator.overloadpacket in (_aten.set_, _aten.set_data):
            _map(_refuse_write, args)
    if args and isinstance(first := args[0], OffloadedTensor):
        if operator in _VIEWS:
            views = operator(
                _shaped(first._part.copy.untyped_storage(), first), *args[1:], **kwargs
            )
            return _map(lambda view: OffloadedTensor(first._part, view), views)
        if _is_copy_to_host(operator, first, kwargs):
            first._part.check_copy()
            return operator(first.on_host(), **kwargs)
    return _run(operator, args, kwargs)


def _run(operator: Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object:
    holds: dict[tuple[Model, int, int], Hold] = {}
    parts: dict[int, Part] = {}

    def on_device(tensor: torch.Tensor) -> torch.Tensor:
        if not isinstance(tensor, OffloadedTensor):
            return tensor
        part = tensor._part
        if len(holds) >= _MOST_UNITS and (part.model, part.unit, part.model.stream()) not in holds:
            real = _run(_aten.clone.default, (tensor,), {})
        else:
            storage = part.storage(_hold(part, holds))
            real, parts[storage._cdata] = _shaped(storage, tensor), part
        # Some operators choose their kernel by this.
        return cast(torch.Tensor, real).requires_grad_(tensor.requires_grad)

    def without_memory(tensor: torch.Tensor) -> torch.Tensor:
        # A sparse tensor may have been made over the weight's memory.
        if not torch._C._has_storage(tensor):
            return tensor.clone()
        part = parts.get(tensor.untyped_storage()._cdata)
        return OffloadedTensor(part, tensor) if part else tensor

    try:
        named = {name: _map(on_device, value) for name, value in kwargs.items()}
        return _map(without_memory, operator(*_map(on_device, args), **named))
    finally:
        for hold in holds.values():
            hold.release()


def refuse_training(tensor: OffloadedTensor) -> OffloadedTensor:
    """The weight keeps `requires_grad`, so that a backward pass reaches it and is told why not."""
    path, wanted = tensor._part.path, tensor.requires_grad

    def refuse(_: object) -> NoReturn:
        raise StowageError(
            f"{path} is offloaded, and so cannot be trained. To train other tensors, call "
            f"requires_grad_(False) on it; to train it, {_WAY_OUT}"
        )

    if tensor.is_floating_point() or tensor.is_complex():
        tensor.requires_grad_(True).register_hook(torch.utils.hooks.unserializable_hook(refuse))
    return tensor.requires_grad_(wanted)  # type: ignore[no-any-return]


def _is_copy_to_host(operator: Operator, source: torch.Tensor, kwargs: dict[str, Any]) -> bool:
    target = kwargs.get("device") or source.device
    return operator is _aten._to_copy.default and target.type == "cpu" and source.is_cuda


# These always give views, and read nothing, so they need no upload. Any other that gives one is
# found out by its result.
_VIEWS = {
    *(getattr(_aten, name).default for name in ["alias", "detach", "t", "permute", "expand"]),
    *(getattr(_aten, name).default for name in ["view", "unsqueeze", "split_with_sizes"]),
    *(_aten.transpose.int, _aten.select.int, _aten.slice.Tensor, _aten.split.Tensor),
}
