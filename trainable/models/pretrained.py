"""Pretrained weights, adapted to small images as the Blacksmith paper does."""

import math
import re
from pathlib import Path

import timm
import torch
from timm.models import adapt_input_conv
from torch import Tensor, nn
from torch.nn import functional

from trainable.errors import InputError
from trainable.models.settings import ModelSettings

State = dict[str, Tensor]

# How the transformers library names a ViT's weights, and how timm does.
_TRANSFORMERS_NAMES = (
    (r"^vit\.", ""),
    (r"^embeddings\.cls_token", "cls_token"),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^encoder\.layer", "blocks"),
    (r"layernorm_before", "norm1"),
    (r"layernorm_after", "norm2"),
    (r"attention\.output\.dense", "attn.proj"),
    (r"intermediate\.dense", "mlp.fc1"),
    (r"output\.dense", "mlp.fc2"),
    (r"^layernorm", "norm"),
)


def fetch_weights(settings: ModelSettings) -> State:
    """The weights as published, under timm's names. A file is read without running pickled code."""
    try:
        if settings.pretrained is True:
            return timm.create_model(settings.name, pretrained=True).state_dict()
        state = timm.models.load_state_dict(str(weights_file(settings)), weights_only=True)
    except InputError:
        raise
    except Exception as error:  # the hub, safetensors and torch each raise their own kinds
        origin = settings.name if settings.pretrained is True else settings.pretrained
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"model.pretrained: cannot load weights from {origin}: {cause}") from None
    if any(key.endswith("embeddings.cls_token") for key in state):
        return _from_transformers(state)
    # A weights file of one of our runs.
    return {key.removeprefix("body."): value for key, value in state.items()}


def weights_file(settings: ModelSettings) -> Path:
    file = Path(str(settings.pretrained)).expanduser()
    if not file.is_file():
        raise InputError(f"model.pretrained: there is no file {file}")
    return file


def adapted(published: State, body: nn.Module) -> State:
    """A value for every weight of `body` but its classifier, which is trained afresh."""
    state = {}
    heads = _classifier_prefixes(body)
    for key, target in body.state_dict().items():
        if key.startswith(heads) or key.endswith("num_batches_tracked"):
            continue
        if key not in published:
            raise InputError(
                f"model.pretrained: the weights lack '{key}'. Are they another model's?"
            )
        state[key] = _fitted(key, published[key].float(), target.shape, body)
        if state[key].shape != target.shape:
            raise InputError(
                f"model.pretrained: '{key}' is {tuple(published[key].shape)}, "
                f"which cannot be adapted to this model's {tuple(target.shape)}"
            )
    return state


def summed_kernel(kernel: Tensor, side: int) -> Tensor:
    """Sum each tile: the result sees a small image as the original sees it enlarged."""
    tile = kernel.shape[-1] // side
    return functional.avg_pool2d(kernel, tile, divisor_override=1)


def resized_positions(positions: Tensor, prefix: int, count: int) -> Tensor:
    """Interpolate the grid to `count` tokens in all. timm's own way is bicubic and antialiased."""
    old, new = math.isqrt(positions.shape[1] - prefix), math.isqrt(count - prefix)
    grid = positions[:, prefix:].unflatten(1, (old, old)).permute(0, 3, 1, 2)
    grid = functional.interpolate(grid, (new, new), mode="bilinear", align_corners=False)
    return torch.cat([positions[:, :prefix], grid.flatten(2).transpose(1, 2)], dim=1)


def _fitted(key: str, value: Tensor, shape: torch.Size, body: nn.Module) -> Tensor:
    if value.shape == shape:
        return value
    if key == "pos_embed" and value.ndim == 3:
        prefix = 0 if getattr(body, "no_embed_class", True) else int(body.num_prefix_tokens)  # type: ignore[arg-type]
        return resized_positions(value, prefix, shape[1])
    if value.ndim == 4 and value.shape[1] == 3 and shape[1] == 1:
        value = adapt_input_conv(1, value)
    if key == "patch_embed.proj.weight" and value.ndim == 4 and value.shape[-1] % shape[-1] == 0:
        value = summed_kernel(value, shape[-1])
    return value


def _classifier_prefixes(body: nn.Module) -> tuple[str, ...]:
    names = getattr(body, "pretrained_cfg", {}).get("classifier") or "head"
    return tuple(f"{name}." for name in ([names] if isinstance(names, str) else names))


def _from_transformers(state: State) -> State:
    renamed = {}
    for key, value in state.items():
        for pattern, replacement in _TRANSFORMERS_NAMES:
            key = re.sub(pattern, replacement, key)
        renamed[key] = value
    for key in [key for key in renamed if "attention.attention.query" in key]:
        parts = [renamed.pop(key.replace("query", part)) for part in ("query", "key", "value")]
        renamed[key.replace("attention.attention.query", "attn.qkv")] = torch.cat(parts)
    return renamed
