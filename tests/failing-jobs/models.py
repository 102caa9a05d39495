"""Small models and a training loop, which ask for memory as real ones do."""

import torch
import torch._dynamo  # An optimizer imports it, which would take seconds in every fork.
from job import Run

import stowage


class Dense(torch.nn.Module):  # type: ignore[misc]
    """Has the tensors of `torch.nn.Linear`, whose product of matrices the stand-in lacks."""

    def __init__(self, in_features: int, out_features: int, device: str = "cuda") -> None:
        super().__init__()
        self.in_features = in_features
        self.weight = torch.nn.Parameter(torch.empty(out_features, in_features, device=device))

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return inputs.square().sum(1, keepdim=True) * self.weight.sum(1)


class Block(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, device: str) -> None:
        super().__init__()
        self.up = Dense(width, 4 * width, device)
        self.down = Dense(4 * width, width, device)

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        wide = torch.relu(self.up(hidden))
        return hidden + self.down(wide)


def network(width: int, depth: int, device: str = "cuda") -> torch.nn.Sequential:
    return torch.nn.Sequential(*(Block(width, device) for _ in range(depth)))


def offloaded(width: int, depth: int) -> torch.nn.Sequential:
    """A network that has run once."""
    model = network(width, depth, "cpu")
    stowage.offload(model)
    with torch.no_grad():
        model(torch.empty(1, width, device="cuda"))
    return model


def train(run: Run, model: torch.nn.Sequential, rows: int, steps: int) -> None:
    optimizer = torch.optim.Adam(model.parameters(), foreach=False)
    for _ in run.steps(steps):
        batch = torch.empty(rows, model[0].up.in_features, device="cuda")
        model(batch).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
