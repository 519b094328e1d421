"""A classifier with normalisation as its first layer, so that everything outside sees pixels."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from blacksmith.trainable.models import vit


class Network(nn.Module):
    """Takes pixels in [0,1], normalises them, and gives the logits of its `body`."""

    mean: Tensor
    std: Tensor
    memory_format = torch.channels_last

    def __init__(
        self, body: nn.Module, mean: Sequence[float] = (0.0,), std: Sequence[float] = (1.0,)
    ) -> None:
        super().__init__()
        self.body: Any = body  # with timm's forward_features and forward_head
        dtype = next(body.parameters()).dtype
        self.register_buffer("mean", torch.tensor(mean, dtype=dtype).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std, dtype=dtype).view(-1, 1, 1))
        blocks = getattr(body, "blocks", ())
        # How many blocks a ViT with a class token has; None for any other network.
        self.depth: int | None = len(blocks) if vit.reads_class_token(body) else None

    def forward(self, pixels: Tensor, depth: int | None = None) -> Tensor:
        """Return the logits. `depth` ends a ViT after that many blocks."""
        if self.depth is None:
            return self.body(self._normalized(pixels))
        return self.body.forward_head(self._trunk(pixels, depth))

    def features(self, pixels: Tensor) -> Tensor:
        """Return what the last linear layer reads."""
        return self.body.forward_head(self._trunk(pixels), pre_logits=True)

    def block_outputs(self, pixels: Tensor) -> list[Tensor]:
        outputs = [vit.embed(self.body, self._normalized(pixels))]
        for block in self.body.blocks:
            outputs.append(block(outputs[-1]))
        return outputs[1:]

    def _trunk(self, pixels: Tensor, depth: int | None = None) -> Tensor:
        if self.depth is None:
            return self.body.forward_features(self._normalized(pixels))
        return vit.class_tokens(self.body, self._normalized(pixels), depth or self.depth)

    def _normalized(self, pixels: Tensor) -> Tensor:
        return (pixels - self.mean) / self.std


@contextmanager
def weights_frozen(model: nn.Module) -> Iterator[None]:
    """Compute no weight gradients within the block."""
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    for weight in trained:
        weight.requires_grad_(False)
    try:
        yield
    finally:
        for weight in trained:
            weight.requires_grad_(True)
