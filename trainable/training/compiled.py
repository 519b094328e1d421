"""The network's training passes under `torch.compile`, which fuses their kernels."""

from contextlib import nullcontext

import torch
from torch import Tensor

from blacksmith.trainable.models.network import Network, weights_frozen


class CompiledNetwork:
    """Runs those training passes through `torch.compile` that it can serve."""

    def __init__(self, network: Network, batch_size: int) -> None:
        # A worker's earlier runs would use up the limit on recompiling, and leave this one eager.
        torch.compiler.reset()
        self._network = network
        self._batch_size = batch_size
        self._forward = torch.compile(network.forward, dynamic=False)
        self._is_paused = False

    def serves(self, images: Tensor, is_used_once: bool) -> bool:
        """Return whether a pass can be compiled, which takes one size and one backward pass."""
        return not self._is_paused and len(images) == self._batch_size and is_used_once

    def pause(self) -> None:
        """Stop compiling for this step, since its BatchNorm updates would spoil an eager graph."""
        self._is_paused = True

    def start_step(self) -> None:
        self._is_paused = False

    def __call__(self, images: Tensor, depth: int | None, input_only: bool) -> Tensor:
        images = images.contiguous(memory_format=torch.channels_last)
        # A compiled backward pass computes every gradient that it can, asked for or not.
        with weights_frozen(self._network) if input_only else nullcontext():
            return self._forward(images, depth).clone()
