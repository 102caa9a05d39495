"""Keeps each gradient in the budget of its parameter.

A backward pass allocates on other threads, and does not say which parameter a tensor is for. So a
new gradient is copied, if need be, as soon as it has been assigned to its parameter.
"""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from ctypes import c_void_p
from typing import Any, TypeAlias

from ._budget import no_budget, open_budgets, prepare_for_budgets
from ._library import Backend, device

Tensor: TypeAlias = Any
_BACKENDS: dict[str, Backend] = {"cpu": "host", "cuda": "cuda"}
# For each backend on which Stowage serves PyTorch: from a device and an address to a budget's id.
_finders: dict[Backend, Callable[[c_void_p, int], int]] = {}
_device = functools.cache(device)


def follow_parameters(backend: Backend, budget_at: Callable[[c_void_p, int], int]) -> None:
    """PyTorch stays as it is until there is a budget."""
    _finders[backend] = budget_at
    prepare_for_budgets(lambda backend, _: backend in _finders, _wrap_backward)


def _address(tensor: Tensor) -> int:
    """That of the storage with its values, or 0 if it has none, as when it is being traced."""
    if hasattr(tensor, "__tensor_flatten__"):
        return _address(getattr(tensor, tensor.__tensor_flatten__()[0][0]))
    try:
        storage = (tensor._values() if tensor.is_sparse else tensor).untyped_storage()
        return int(storage.data_ptr()) if storage.device.type in _BACKENDS else 0
    except RuntimeError:
        return 0


def _place(tensor: Tensor) -> tuple[Backend, int] | None:
    backend = _BACKENDS.get(tensor.device.type)
    return (backend, tensor.device.index or 0) if backend and backend in _finders else None


def _settle(earlier: int, parameter: Tensor) -> None:
    """A gradient that is still at its `earlier` address stays: a graph or a view may rely on it."""
    gradient, place = parameter.grad, _place(parameter)
    if gradient is None or not place or (address := _address(gradient)) in (0, earlier):
        return
    budget_at = functools.partial(_finders[place[0]], _device(*place))
    wanted = budget_at(_address(parameter))
    if budget_at(address) != wanted:
        with open_budgets.get((*place, wanted)) or no_budget():
            parameter.grad = gradient.clone()


def _parameters(outputs: Sequence[Any]) -> Iterator[Tensor]:
    """The leaves that these tensors or edges lead to."""
    import torch

    with torch.enable_grad():
        roots = (one for one in outputs if getattr(one, "requires_grad", True))
        seen = {torch.autograd.graph._get_grad_fn_or_grad_acc(root) for root in roots}
    nodes = list(seen)
    while nodes:
        node = nodes.pop()
        if isinstance(node, torch._C._functions.AccumulateGrad):
            yield node.variable
        for following, _ in node.next_functions:
            if following is not None and following not in seen:
                seen.add(following)
                nodes.append(following)


@functools.cache
def _wrap_backward() -> None:
    import torch

    run, settle = torch.autograd.graph._engine_run_backward, torch._disable_dynamo(_settle)

    def watch(outputs: Sequence[Any], afterwards: contextlib.ExitStack) -> None:
        places = {key[:2] for key in list(open_budgets)}
        # Compiled autograd would trace a hook, so there the copies wait for the end of the pass.
        compiler = sys.modules.get("torch._dynamo.compiled_autograd")
        is_compiled = compiler and compiler.compiled_autograd_enabled
        for parameter in _parameters(outputs):
            if _place(parameter) not in places or not parameter.requires_grad:
                continue
            earlier = 0 if parameter.grad is None else _address(parameter.grad)
            if is_compiled:
                afterwards.callback(settle, earlier, parameter)
            else:
                hook = functools.partial(settle, earlier)
                afterwards.callback(parameter.register_post_accumulate_grad_hook(hook).remove)

    untraced_watch = torch._disable_dynamo(watch)

    @functools.wraps(run)
    def run_backward(outputs: Sequence[Any], *args: object, **options: object) -> object:
        with contextlib.ExitStack() as afterwards:
            if open_budgets and options.get("accumulate_grad"):
                untraced_watch(outputs, afterwards)
            return run(outputs, *args, **options)

    wrapped = torch._disable_dynamo(run_backward, recursive=False)
    torch.autograd._engine_run_backward = torch.autograd.graph._engine_run_backward = wrapped
