"""Pretrained weights, adapted to small images as the Blacksmith paper does."""

import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from blacksmith.common.errors import InputError
from blacksmith.common.settings.identity import names_a_repository
from blacksmith.common.storage.store import cache_folder
from blacksmith.common.words import first_line
from blacksmith.trainable.models.checkpoints import State, read_checkpoint, weights_of
from blacksmith.trainable.models.settings import ModelSettings
from blacksmith.trainable.models.spellings import refuse_other_twin

# What checkpoints hold that has no part in a classifier's logits: layers that only training uses,
# and tables that a model computes for itself. TRADES's WideResNets hold an unused `sub_block1`.
# Stored statistics do count, but through `model.normalize`.
_UNUSED = re.compile(
    r"(classifier|pooler|AuxLogits|aux\d|sub_block1)\..*"
    r"|(\w+\.)?(mean|std|mu|sigma)|(embeddings\.)?mask_token"
    r"|.*\.(num_batches_tracked|relative_position_index|relative_coords_table|attn_mask)"
)
_OF_THE_HEAD = re.compile(r"(head|head_dist|pre_logits)\..*")  # a fresh head replaces these too


def fetch_weights(settings: ModelSettings, body: nn.Module) -> State:
    """Return the weights for `body` as they were published, under timm's names."""
    if settings.pretrained is True:
        return _published_by_timm(settings.name)
    checkpoint = checkpoint_of(settings)
    refuse_other_twin(checkpoint, settings)
    needed = _body_tensors(body) or body.state_dict()  # a model may be only a head
    return weights_of(checkpoint, list(needed), settings.checkpoint_key)


def _published_by_timm(name: str) -> State:
    """Download timm's weights, unless the user has put their file into the cache by hand."""
    import timm

    by_hand = cache_folder() / "models" / f"{name}.safetensors"
    overlay = {"file": str(by_hand)} if by_hand.is_file() else None
    try:
        model = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay)
    except Exception as error:  # the hub, safetensors and torch each raise their own kinds
        message = f"model.pretrained: cannot load weights for {name}: {first_line(error)}"
        if published := getattr(timm.models.get_pretrained_cfg(name), "hf_hub_id", None):
            message += (
                f"\nWithout a network, fetch https://huggingface.co/{published}/resolve/main/"
                f"model.safetensors elsewhere, and save it as {by_hand}"
            )
        raise InputError(message) from None
    return model.state_dict()


def checkpoint_of(settings: ModelSettings) -> State:
    """Return every tensor in the file that `model.pretrained` names."""
    with _loading(str(settings.pretrained)):
        return read_checkpoint(weights_file(settings))


@contextmanager
def _loading(origin: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # the hub, safetensors and torch each raise their own kinds
        cause = first_line(error)
        raise InputError(f"model.pretrained: cannot load weights from {origin}: {cause}") from None


def weights_file(settings: ModelSettings) -> Path:
    """Return the local file that `model.pretrained` names, or download its repository's."""
    name = str(settings.pretrained)
    file = Path(name).expanduser()
    if file.is_file():
        return file
    if not names_a_repository(name):
        raise InputError(f"model.pretrained: there is no file {file}")
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(name, "model.safetensors"))
    except Exception as error:  # the hub and its HTTP client each raise their own kinds
        cause = first_line(error)
        raise InputError(
            f"model.pretrained: there is no file {name}, and the Hugging Face hub does not give a "
            f"model.safetensors for that name: {cause}"
        ) from None


def first_blocks(published: State, settings: ModelSettings) -> State:
    """Leave out the blocks of a ViT that lie past a stated `model.args.depth`."""
    depth = settings.args.get("depth", math.inf)
    numbers = {key: re.match(r"blocks\.(\d+)\.", key) for key in published}
    return {key: published[key] for key, n in numbers.items() if not n or int(n[1]) < depth}


def adapted(published: State, body: nn.Module) -> State:
    """Return a value for every weight of `body` but its classifier, which is trained afresh.

    Weights that are missing or left over show another architecture, and are refused.
    """
    targets = _body_tensors(body)
    state = {}
    for key, target in targets.items():
        if key in published:
            state[key] = _fitted(key, published[key].float(), target.shape, body)
            if state[key].shape != target.shape:
                raise InputError(
                    f"model.pretrained: '{key}' is {tuple(published[key].shape)}, which cannot be "
                    f"adapted to this model's {tuple(target.shape)}{_size_hint(key, body)}"
                )
    loaded = {targets[key] for key in state}  # a file may hold a shared tensor only once
    for key, target in targets.items():
        if target not in loaded:
            raise _lacking(key)
    known = {*targets, *dict(body.named_buffers())}
    heads = _classifier_prefixes(body)
    for key, value in published.items():
        is_head = key.startswith(heads) or _OF_THE_HEAD.fullmatch(key)
        if not (key in known or is_head or _UNUSED.fullmatch(key)) and value.ndim > 0:
            raise _left_over(key)
    return state


def load_whole(settings: ModelSettings, body: nn.Module) -> None:
    """Give `body` all of its weights, the classifier's too. Nothing is adapted or left random."""
    state = fetch_weights(settings, body)
    if "head.weight" not in state and "head.weight" in body.state_dict():
        state |= _transformers_classifier(settings)
    for key, target in body.state_dict().items():
        if key in state and state[key].shape != target.shape:
            raise InputError(
                f"model.pretrained: '{key}' is {tuple(state[key].shape)}, but "
                f"{tuple(target.shape)} in this model on this data. Check the classes, "
                "data.image_size, model.patch_size and model.args"
            )
    missing, left_over = body.load_state_dict(state, strict=False)
    for key in missing:
        if not key.endswith("num_batches_tracked"):
            raise _lacking(key)
    for key in left_over:
        if state[key].ndim > 0 and not _UNUSED.fullmatch(key):
            raise _left_over(key)


def _lacking(key: str) -> InputError:
    return InputError(f"model.pretrained: the weights lack '{key}'. Are they another model's?")


def _left_over(key: str) -> InputError:
    return InputError(
        f"model.pretrained: this model has no place for '{key}'. Are the weights another "
        "model's? Check its name and model.args"
    )


def summed_kernel(kernel: Tensor, side: int) -> Tensor:
    """Sum each tile: the result sees a small image as the original sees it enlarged."""
    old = kernel.shape[-1]
    if old % side == 0:
        return functional.avg_pool2d(kernel, old // side, divisor_override=1)
    # The share of each old pixel that lies in each tile, on a grid that is fine enough for both.
    shares = torch.eye(side).repeat_interleave(old, 0).view(old, side, side).mean(1)
    return shares.T @ kernel @ shares


def resized_positions(positions: Tensor, prefix: int, count: int) -> Tensor:
    """Interpolate the grid to `count` tokens in all. timm's own way is bicubic and antialiased."""
    old = math.isqrt(positions.shape[1] - prefix)
    new = math.isqrt(count - prefix)
    grid = positions[:, prefix:].unflatten(1, (old, old)).permute(0, 3, 1, 2)
    grid = functional.interpolate(grid, (new, new), mode="bilinear", align_corners=False)
    return torch.cat([positions[:, :prefix], grid.flatten(2).transpose(1, 2)], dim=1)


def _transformers_classifier(settings: ModelSettings) -> State:
    """Return a ViT's classifier from `transformers`, which keeps it beside the body."""
    checkpoint = {} if settings.pretrained is True else checkpoint_of(settings)
    return {
        f"head.{part}": checkpoint[f"classifier.{part}"]
        for part in ("weight", "bias")
        if f"classifier.{part}" in checkpoint
    }


def _fitted(key: str, value: Tensor, shape: torch.Size, body: nn.Module) -> Tensor:
    if value.shape == shape:
        return value
    from timm.layers import resize_rel_pos_bias_table
    from timm.models import adapt_input_conv

    if key == "pos_embed" and value.ndim == 3:
        prefix = 0 if getattr(body, "no_embed_class", True) else int(body.num_prefix_tokens)  # type: ignore[arg-type]
        return resized_positions(value, prefix, shape[1])
    if key.endswith("relative_position_bias_table") and value.shape[1:] == shape[1:]:
        attention: Any = body.get_submodule(key.rpartition(".")[0])
        if isinstance(getattr(attention, "window_size", None), tuple):  # as in Swin and BEiT
            with suppress(RuntimeError, AssertionError), warnings.catch_warnings(action="ignore"):
                return resize_rel_pos_bias_table(value, attention.window_size, shape)
    if value.ndim == 4 and value.shape[1] == 3 and shape[1] == 1:
        value = adapt_input_conv(1, value)
    if key == "patch_embed.proj.weight" and value.ndim == 4:
        value = summed_kernel(value, shape[-1])
    return value


def _classifier_prefixes(body: nn.Module) -> tuple[str, ...]:
    names = getattr(body, "pretrained_cfg", {}).get("classifier") or "head"
    return tuple(f"{name}." for name in ([names] if isinstance(names, str) else names))


def _body_tensors(body: nn.Module) -> State:
    heads = _classifier_prefixes(body)
    return {
        key: tensor
        for key, tensor in body.state_dict(keep_vars=True).items()
        if not (key.startswith(heads) or key.endswith("num_batches_tracked"))
    }


def _size_hint(key: str, body: nn.Module) -> str:
    size = getattr(body, "pretrained_cfg", {}).get("input_size")
    if size and re.search("pos|bias_table|biases|tokens", key):
        return f". The published weights fit data.image_size={size[-1]}"
    return ". Are the weights another model's?"
