"""Runs a PyTorch model that is larger than its device."""

from collections.abc import Callable
from typing import Any

from ._weights import Weights, WeightsStats


class Offloaded:
    """What `offload` returns. The model works without it."""

    def __init__(self, weights: Weights, restore: Callable[[], None]) -> None:
        self._weights, self._restore = weights, restore

    def stats(self) -> WeightsStats:
        return self._weights.stats()

    def trim(self, target: int = 0) -> None:
        """Gives device memory back until `target` bytes are held. Later passes take it again."""
        self._weights.trim(target)

    def forget_graphs(self) -> None:
        """Says that no CUDA graph of the model will be replayed again, so that it can give way."""
        self._weights.forget_graphs()

    def restore(self) -> None:
        """Makes it an ordinary model on the CPU again, which can be changed or trained."""
        self._restore()


def offload(model: Any, device: Any = "cuda") -> Offloaded:  # noqa: ANN401
    """Has a `torch.nn.Module` run on `"cuda"` or `"cpu"`, in place of `model.to(device)`.

    Its weights become read-only. As many stay on the device as there is room for, and the others
    are uploaded as they are needed. Stowage becomes PyTorch's allocator for that kind of device.
    To give settings, call `use_torch_cuda` or `use_torch_cpu` first.
    """
    from ._offloaded_model import convert

    return Offloaded(*convert(model, device))
