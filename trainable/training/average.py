"""An exponential average of the weights and of BatchNorm's running statistics."""

import copy

import torch
from torch import Tensor

from blacksmith.trainable.models.network import Network

_CIFAR_BATCHES = 383  # in an epoch of the FastAT Benchmark, whose decay is 0.9995 at 100 epochs


def automatic_decay(epochs: float, batches: int) -> float:
    """Return a decay whose horizon is about 5% of the run."""
    return max(0.0, 1 - 0.05 / (epochs * min(1.0, batches / _CIFAR_BATCHES)))


class Average:
    """A copy of the network that follows its weights slowly."""

    def __init__(self, network: Network, decay: float) -> None:
        self.network = copy.deepcopy(network).requires_grad_(False).eval()
        self.started = False
        self._decay = decay
        self._raw = _floats(network)
        self.tensors = _floats(self.network)

    @torch.no_grad()
    def update(self) -> None:
        # The first update copies, so the initial weights never enter.
        torch._foreach_lerp_(self.tensors, self._raw, 1 - self._decay if self.started else 1.0)
        self.started = True


def _floats(network: Network) -> list[Tensor]:
    """Return each tensor once, though layers may share it."""
    tensors = dict.fromkeys(network.state_dict(keep_vars=True).values())
    return [tensor.detach() for tensor in tensors if tensor.is_floating_point()]
