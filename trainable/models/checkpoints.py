"""Finds one model's weights in a checkpoint file, however a training script wrapped them."""

import argparse
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from blacksmith.common.errors import InputError
from blacksmith.trainable.models.spellings import FIRST_NAMES, in_our_names

State = dict[str, Tensor]

# What DistributedDataParallel and torch.compile put into the names of what they wrap.
_WRAPPERS = re.compile(r"(?<![^.])(module|_orig_mod)\.")
# Where timm's own checkpoints hold several sets of weights, timm takes the first of these.
_TIMM_ORDER = ("state_dict_ema.", "model_ema.", "state_dict.", "model.")
_NUMPY_SCALAR: Any = np.float64().__reduce__()[0]
# Plain data that scripts save beside their weights, such as their arguments and an accuracy.
_HARMLESS: list[Any] = [
    argparse.Namespace,
    np.dtype,
    _NUMPY_SCALAR,
    (_NUMPY_SCALAR, "numpy.core.multiarray.scalar"),  # as NumPy 1 named it
    *(
        type(np.dtype(kind))
        for kind in (np.float16, np.float32, np.float64, np.int32, np.int64, np.bool_)
    ),
]


def read_checkpoint(file: Path) -> State:
    """Read every tensor in the file, under its dotted path. No pickled code is run."""
    with file.open("rb") as stream:
        # By content, since the Hugging Face cache keeps its files without a suffix.
        is_safetensors = stream.read(9).endswith(b"{")
        stream.seek(0)
        if is_safetensors:
            content = safetensors.torch.load_file(file)
        else:
            with torch.serialization.safe_globals(_HARMLESS):
                content = torch.load(stream, map_location="cpu", weights_only=True)
    return {_WRAPPERS.sub("", key): value for key, value in _tensors(content, "")}


def weights_of(checkpoint: State, needed: Collection[str], key: str | None) -> State:
    """Return the part of the checkpoint with the most `needed` names, within any `key`."""
    if key is not None:
        checkpoint = _under(_WRAPPERS.sub("", f"{key.rstrip('.')}."), checkpoint)
        if not checkpoint:
            raise InputError(f"model.checkpoint_key = '{key}': the file has no weights under it")
    parts = {
        prefix: in_our_names(_under(prefix, checkpoint), needed)
        for prefix in _prefixes(checkpoint, needed)
    }
    found = {prefix: sum(name in part for name in needed) for prefix, part in parts.items()}
    best = [prefix for prefix, count in found.items() if count == max(found.values())]
    if len(best) > 1 and found[best[0]] > len(needed) / 2:
        if not set(best) <= set(_TIMM_ORDER):
            listed = ", ".join(f"'{prefix.rstrip('.')}'" for prefix in best)
            raise InputError(
                f"model.pretrained: the file holds this model's weights more than once, under "
                f"{listed}. Choose with model.checkpoint_key"
            )
        best.sort(key=_TIMM_ORDER.index)
    return parts[best[0]]


def _tensors(content: Any, prefix: str) -> Iterator[tuple[str, Tensor]]:
    for key, value in content.items() if isinstance(content, Mapping) else ():
        if isinstance(value, Tensor):
            yield f"{prefix}{key}", value
        else:
            yield from _tensors(value, f"{prefix}{key}.")


def _prefixes(checkpoint: State, needed: Collection[str]) -> list[str]:
    """Return whatever stands before the model's first name, in any of its spellings."""
    prefixes = [""]
    for name in (next(iter(needed)), *FIRST_NAMES):
        prefixes += [key.removesuffix(name) for key in checkpoint if key.endswith(f".{name}")]
    return list(dict.fromkeys(prefixes))


def _under(prefix: str, state: State) -> State:
    return {key.removeprefix(prefix): v for key, v in state.items() if key.startswith(prefix)}
