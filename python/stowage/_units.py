"""Finds the weights of a PyTorch model, and groups them in units."""

import dataclasses
from collections.abc import Hashable, Iterator

import torch
from torch import nn

from ._library import StowageError

# A smaller buffer may well be written, as running statistics are, and is not worth a copy.
_SMALLEST_BUFFER = 1 << 20
# A block with more than this share of the model is split, since a unit must fit all at once.
_LARGEST_SHARE = 4


@dataclasses.dataclass
class Attribute:
    """A parameter or buffer of one module."""

    module: nn.Module
    name: str
    path: str

    def get(self) -> torch.Tensor:
        return {**self.module._parameters, **self.module._buffers}[self.name]

    def set(self, tensor: torch.Tensor) -> None:
        is_parameter = self.name in self.module._parameters
        (self.module._parameters if is_parameter else self.module._buffers)[self.name] = tensor


@dataclasses.dataclass
class Unit:
    module: nn.Module
    # For each weight, the attributes that are tied to it.
    weights: list[list[Attribute]]


def attributes(model: nn.Module, path: str = "", *, recurse: bool = True) -> Iterator[Attribute]:
    for prefix, module in model.named_modules(prefix=path) if recurse else [(path, model)]:
        for name, tensor in {**module._parameters, **module._buffers}.items():
            if tensor is not None:
                yield Attribute(module, name, f"{prefix}.{name}".lstrip("."))


def is_weight(attribute: Attribute) -> bool:
    tensor, module = attribute.get(), attribute.module
    if attribute.name in module._buffers:
        is_saved = attribute.name not in module._non_persistent_buffers_set
        # A norm's kernel writes its statistics without saying so.
        is_saved &= not isinstance(module, nn.modules.batchnorm._NormBase)
        if not is_saved or tensor.numel() * tensor.element_size() < _SMALLEST_BUFFER:
            return False
    is_dense = tensor.layout == torch.strided and not tensor.is_quantized and not tensor.is_nested
    # cuDNN moves the weights of a recurrent layer into one buffer of its own.
    return is_dense and tensor.numel() != 0 and not isinstance(module, nn.RNNBase)


def check(attribute: Attribute) -> None:
    tensor = attribute.get()
    if isinstance(tensor, nn.parameter.UninitializedTensorMixin) or tensor.is_meta:
        raise StowageError(f"{attribute.path} has no values yet; load the model on the CPU first")
    if type(tensor) not in (torch.Tensor, nn.Parameter) and is_weight(attribute):
        kind = type(tensor).__name__
        raise StowageError(f"{attribute.path} cannot be offloaded: its type is {kind}")


def _identity(tensor: torch.Tensor) -> Hashable:
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def _size(module: nn.Module) -> int:
    weights = (one.get() for one in attributes(module) if is_weight(one))
    return sum({_identity(tensor): tensor.nbytes for tensor in weights}.values())


def find_units(model: nn.Module) -> list[Unit]:
    """Each block in a list or sequence is a unit, unless it is large or has a list of its own, as
    a layer of experts does. Outside those, each module's own weights are one."""
    units: list[Unit] = []
    tied: dict[Hashable, list[Attribute]] = {}
    seen: set[nn.Module] = set()
    largest = _size(model) / _LARGEST_SHARE

    def visit(module: nn.Module, path: str, is_listed: bool) -> None:
        if module in seen:
            return
        seen.add(module)
        has_list = any(isinstance(one, nn.ModuleList | nn.ModuleDict) for one in module.modules())
        is_block = is_listed and not has_list and _size(module) <= largest
        unit = Unit(module, [])
        for attribute in filter(is_weight, attributes(module, path, recurse=is_block)):
            same = tied.setdefault(_identity(attribute.get()), [])
            if not same:
                unit.weights.append(same)
            if not any(
                (one.module, one.name) == (attribute.module, attribute.name) for one in same
            ):
                same.append(attribute)
        if unit.weights:
            units.append(unit)
        is_list = isinstance(module, nn.ModuleList | nn.ModuleDict | nn.Sequential)
        for name, child in () if is_block else module.named_children():
            visit(child, f"{path}.{name}".lstrip("."), is_list)

    visit(model, "", False)
    return units
