"""The network around a user's own module."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn

from blacksmith.common.errors import InputError
from blacksmith.trainable.models.network import Network

VIT_NEEDS = (
    "Your own ViT needs `blocks` (a list of 2 modules or more), `head`, and "
    "`forward(images, depth=None)`, which runs only the first `depth` blocks"
)


class OwnNetwork(Network):
    """Assumes nothing of its body but that it maps images to logits."""

    # Users' layers often `view` their tensors, which fails for channels-last ones.
    memory_format = torch.contiguous_format

    def __init__(self, body: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__(body, mean, std)
        self._ends_early_itself = _offers_depth(body)
        if self._ends_early_itself:
            self.depth = len(self.body.blocks)
        elif not type(body).forward.__module__.startswith("timm."):
            self.depth = None  # a subclass of timm's ViT, whose own `forward` must not be skipped

    def forward(self, pixels: Tensor, depth: int | None = None) -> Tensor:
        if not self._ends_early_itself:
            return super().forward(pixels, depth)
        return self.body(self._normalized(pixels), **({} if depth is None else {"depth": depth}))

    def features(self, pixels: Tensor) -> Tensor:
        if not (hasattr(self.body, "forward_features") and hasattr(self.body, "forward_head")):
            raise InputError(
                "model: this method reads the features before the last linear layer. As timm's "
                "models do, yours must offer `forward_features(images)` and "
                "`forward_head(features, pre_logits=False)`"
            )
        features = self.body.forward_features(self._normalized(pixels))
        return self.body.forward_head(features, pre_logits=True)

    def block_outputs(self, pixels: Tensor) -> list[Tensor]:
        if not self._ends_early_itself:
            return super().block_outputs(pixels)
        with self._outputs_of_blocks() as outputs:
            self(pixels)
        return outputs

    def check_depth(self, pixels: Tensor) -> None:
        """Refuse a body that takes `depth` and ignores it, or Forging would attack all of it."""
        if self._ends_early_itself:
            with self._outputs_of_blocks() as outputs:
                self(pixels, depth=1)
            if len(outputs) != 1:
                raise InputError(f"model: with depth=1, {len(outputs)} blocks ran. {VIT_NEEDS}")
            if not isinstance(outputs[0], Tensor):
                raise InputError("model: each of `blocks` must return one tensor of tokens")

    @contextmanager
    def _outputs_of_blocks(self) -> Iterator[list[Tensor]]:
        outputs: list[Tensor] = []
        with ExitStack() as hooks:
            for block in dict.fromkeys(self.body.blocks):
                hook = block.register_forward_hook(lambda _, __, output: outputs.append(output))
                hooks.enter_context(hook)
            yield outputs

    def _normalized(self, pixels: Tensor) -> Tensor:
        # A copy, since `contiguous` leaves the strides of a single channel as they are.
        return super()._normalized(pixels).clone(memory_format=self.memory_format)


def _offers_depth(body: nn.Module) -> bool:
    blocks = getattr(body, "blocks", None)
    return (
        "depth" in inspect.signature(body.forward).parameters
        and isinstance(blocks, nn.ModuleList | nn.Sequential)
        and len(blocks) >= 2
        and isinstance(getattr(body, "head", None), nn.Module)
    )
