"""Layer-wise decay of the learning rate, as BEiT and MAE fine-tune with it."""

import re

from torch import nn

from blacksmith.common.errors import InputError

# A weight carries its own number, so that a method's further optimisers decay it alike.
_LAYERS_ABOVE = "layers_above"


def number_layers(body: nn.Module, name: str = "this model") -> None:
    """Note on each weight how many layers lie between it and the head.

    The layers are what comes before the blocks, each block, and what comes after them.
    """
    blocks = getattr(body, "blocks", None)
    if not isinstance(blocks, nn.ModuleList | nn.Sequential):
        raise InputError(
            f"optimizer.layer_decay: needs a model with a list of `blocks`, such as a ViT, and "
            f"{name} has none"
        )
    layer = 0
    for key, weight in body.named_parameters():
        if block := re.match(r"blocks\.(\d+)\.", key):
            layer = int(block[1]) + 1
        elif layer:
            layer = len(blocks) + 1
        setattr(weight, _LAYERS_ABOVE, len(blocks) + 1 - layer)


def by_rate(weights: list[nn.Parameter], decay: float | None) -> dict[float, list[nn.Parameter]]:
    """Group weights by their share of the learning rate."""
    groups: dict[float, list[nn.Parameter]] = {}
    for weight in weights:
        share = decay ** getattr(weight, _LAYERS_ABOVE, 0) if decay else 1.0
        groups.setdefault(share, []).append(weight)
    return groups
