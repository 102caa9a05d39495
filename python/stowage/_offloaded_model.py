"""Replaces a PyTorch model's weights with offloaded ones, and back."""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from . import _torch
from ._library import StowageError, device
from ._offloaded_tensor import Model, OffloadedTensor, Part, enter, leave, refuse_training
from ._units import Attribute, attributes, check, find_units, is_weight
from ._weights import Weights


class _Hook:
    """Runs `work` for a unit. In a model that has been pickled, it does nothing."""

    def __init__(self, work: Callable[[Model, int], None], model: Model, unit: int) -> None:
        self._work, self._model, self._unit = work, model, unit

    @torch._disable_dynamo  # type: ignore[untyped-decorator]
    def __call__(self, *_: object) -> None:
        self._work(self._model, self._unit)

    def __deepcopy__(self, memo: object) -> "_Hook":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial, (_nothing,)


def _nothing(*_: object) -> None:
    pass


def _save_copies(module: nn.Module, state: dict[str, Any], prefix: str, *_: object) -> None:
    """A state dict has the copies on the host, which anything can save."""
    for name in (prefix + name for name in (*module._parameters, *module._buffers)):
        # With `keep_vars`, the caller wants the parameters themselves.
        tensor = state.get(name)
        if isinstance(tensor, OffloadedTensor) and not isinstance(tensor, nn.Parameter):
            state[name] = tensor.on_host()


def _use_stowage(target: torch.device) -> torch.device:
    if target.type == "cpu":
        if "cpu" not in _torch.served:
            _torch.use_torch_cpu()
        return torch.device("cpu")
    if target.type != "cuda":
        raise StowageError(f'a model can be offloaded to "cuda" or "cpu", not to "{target}"')
    if torch.version.cuda is None:
        raise StowageError("this PyTorch is not a build for CUDA")
    if "cuda" not in _torch.served:
        _torch.use_torch_cuda()
    # This also starts CUDA.
    return torch.empty(0, device=target).device


def _compact(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor on the CPU, with no gaps and in the same order."""
    tensor = tensor.detach().cpu().resolve_conj().resolve_neg()
    order = sorted(range(tensor.dim()), key=tensor.stride, reverse=True)
    return tensor if tensor.permute(order).is_contiguous() else tensor.contiguous()


def _bytes_of(tensor: torch.Tensor, may_be_counted: bool) -> torch.Tensor:
    """A compact tensor's memory, as a tensor with a storage and a count of writes of its own."""
    memory = (ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())
    # Otherwise it would count against the limit of the very device that it is offloaded from.
    if may_be_counted and tensor.untyped_storage().resizable():
        return torch.frombuffer(bytearray(memory), dtype=torch.uint8)
    vars(memory)["owner"] = tensor
    return torch.frombuffer(memory, dtype=torch.uint8)


def _like(old: torch.Tensor, new: torch.Tensor) -> torch.Tensor:
    """Gives the new tensor the old one's part as a parameter, and its attributes."""
    if isinstance(new, OffloadedTensor):
        new._is_param = isinstance(old, nn.Parameter)
        refuse_training(new.requires_grad_(old.requires_grad))
    elif isinstance(old, nn.Parameter):
        new = nn.Parameter(new, old.requires_grad)
    kept = {name: value for name, value in vars(old).items() if name not in ("_part", "_is_param")}
    vars(new).update(kept)
    return new


def _replace(tied: list[Attribute], make: Callable[[torch.Tensor], torch.Tensor]) -> None:
    """Attributes that were one object stay so."""
    olds = [attribute.get() for attribute in tied]
    made = {key: _like(old, make(old)) for key, old in {id(old): old for old in olds}.items()}
    for attribute, old in zip(tied, olds, strict=True):
        attribute.set(made[id(old)])


def _move_others(model: nn.Module, target: torch.device) -> None:
    """Moves what is not offloaded. Nothing has moved if that fails."""
    others = [one for one in attributes(model) if not is_weight(one)]
    olds = {id(one.get()): one.get() for one in others if one.get().device != target}
    moved = {key: old.detach().to(target) for key, old in olds.items()}
    for attribute in others:
        if id(old := attribute.get()) in moved and not isinstance(old, nn.Parameter):
            attribute.set(moved[id(old)])
    for key, old in olds.items():
        if isinstance(old, nn.Parameter):
            old.data = moved[key]
    for module in model.modules():
        if isinstance(module, nn.RNNBase):
            module.flatten_parameters()


@torch.inference_mode(False)  # type: ignore[untyped-decorator]
def convert(model: nn.Module, target: Any) -> tuple[Weights, Callable[[], None]]:  # noqa: ANN401
    """Returns the weights, and a function that undoes it all."""
    if not isinstance(model, nn.Module):
        raise StowageError(f"only a torch.nn.Module can be offloaded, not {type(model).__name__}")
    for attribute in attributes(model):
        if isinstance(attribute.get(), OffloadedTensor):
            raise StowageError(f"{attribute.path} is offloaded already")
        check(attribute)
    if isinstance(model, torch.jit.ScriptModule):
        raise StowageError("a TorchScript module cannot be offloaded")
    if not (units := find_units(model)):
        raise StowageError("the model has no weights to offload")
    may_be_counted = torch.device(target).type == "cpu" and "cpu" in _torch.served
    target = _use_stowage(torch.device(target))

    copies, shapes = {}, {}
    for number, unit in enumerate(units):
        for index, tied in enumerate(unit.weights):
            compact = _compact(tied[0].get())
            copies[number, index] = _bytes_of(compact, may_be_counted)
            shapes[number, index] = torch.empty_like(compact, device="meta")
    del compact
    handle = device("cuda", target.index) if target.type == "cuda" else device("host", 0)
    places = [
        [(copies[number, index].data_ptr(), copies[number, index].nbytes) for index in indices]
        for number, indices in enumerate(range(len(unit.weights)) for unit in units)
    ]
    shared = Model(Weights(handle, type(model).__name__, places), target)
    shared.copies = copies
    _move_others(model, target)

    # One unit at a time, so that the host never has two copies of the whole model.
    hooks, owners = [], set()
    encoders = (one for one in model.modules() if isinstance(one, nn.TransformerEncoderLayer))
    fused = {module for encoder in encoders for module in encoder.modules()}
    for number, unit in enumerate(units):
        pinned = shared.weights.pin(number)
        for index, tied in enumerate(unit.weights):
            if pinned:
                start = pinned + shared.weights.offset(number, index)
                memory = shared.weights.memory_at(start, copies[number, index].nbytes)
                copies[number, index] = torch.frombuffer(memory, dtype=torch.uint8)
            part, shape = Part(shared, number, index, tied[0].path), shapes[number, index]
            _replace(tied, lambda _: OffloadedTensor(part, shape))  # noqa: B023
            owners |= {attribute.module for attribute in tied}
        # A hook would turn off the fused path of PyTorch's own layers, and change their results.
        if unit.module not in fused:
            before, after = (_Hook(work, shared, number) for work in (enter, leave))
            hooks.append(unit.module.register_forward_pre_hook(before))
            hooks.append(unit.module.register_forward_hook(after, always_call=True))
    hooks += [module._register_state_dict_hook(_save_copies) for module in owners]

    def restore() -> None:
        for hook in hooks:
            hook.remove()
        with torch.inference_mode(False):
            for tied in (tied for unit in units for tied in unit.weights):
                if tied := [one for one in tied if isinstance(one.get(), OffloadedTensor)]:
                    values = tied[0].get().on_host().clone()
                    _replace(tied, lambda _: values)  # noqa: B023
            _move_others(model, torch.device("cpu"))
        shared.weights.trim(0)

    return shared.weights, restore
