"""Which statistics a network's first layer normalises with."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from torch import nn

from blacksmith.common.errors import InputError
from blacksmith.trainable.models.pretrained import checkpoint_of
from blacksmith.trainable.models.settings import ModelSettings, Normalization

_STORED_MEAN = re.compile(r"(?P<module>(.*\.)?)(?P<mean>mean|mu)")


def normalization_of(
    settings: ModelSettings, channels: int, of_data: Normalization | None
) -> Normalization:
    """Return what `model.normalize` asks for. Without `of_data`, true leaves pixels alone."""
    asked = settings.normalize
    if isinstance(asked, Normalization):
        if not len(asked.mean) == len(asked.std) == channels:
            raise InputError(f"model.normalize: mean and std need {channels} numbers each")
        return asked
    if asked == "pretrained":
        published = published_normalization(settings, channels)
        if published is None:
            raise InputError(
                f"model.normalize = 'pretrained': timm lists no statistics for {settings.name}. "
                "Give them as {mean: [...], std: [...]}"
            )
        return published
    if asked and of_data is not None:
        return of_data
    return Normalization(mean=(0.0,) * channels, std=(1.0,) * channels)


def published_normalization(settings: ModelSettings, channels: int) -> Normalization | None:
    """Return what timm's weights of that name were trained with, averaged for grey images."""
    import timm

    if settings.own or not timm.is_model(settings.name):
        return None
    config = timm.models.get_pretrained_cfg(settings.name)
    return None if config is None else _for_channels(config.mean, config.std, channels)


def statistics_of_weights(settings: ModelSettings, channels: int) -> Normalization | None:
    """Return what the weights' repository states, or for a local file what timm lists."""
    name = settings.pretrained
    if isinstance(name, bool) or Path(name).expanduser().is_file():
        return published_normalization(settings, channels)
    from huggingface_hub import hf_hub_download

    for file, prefix in (("config.json", ""), ("preprocessor_config.json", "image_")):
        with suppress(Exception):  # it is absent, or lacks them; the hub has its own kinds of error
            config = json.loads(Path(hf_hub_download(name, file)).read_bytes())
            stated = config.get("pretrained_cfg", config)
            if stated.get("do_normalize") is False:
                return _for_channels([0.0], [1.0], channels)
            return _for_channels(stated[f"{prefix}mean"], stated[f"{prefix}std"], channels)
    raise InputError(
        f"model.normalize: the repository {name} does not say how its images were normalised. "
        "Give {mean: [...], std: [...]}, or true for the data's own statistics"
    )


def stored_statistics(
    settings: ModelSettings, body: nn.Module, channels: int
) -> dict[str, Normalization]:
    """Return the statistics in a checkpoint by their names, unless `body` applies them itself."""
    checkpoint = checkpoint_of(settings)
    own = tuple(f".{key}" for key in body.state_dict())
    for match in filter(None, map(_STORED_MEAN.fullmatch, checkpoint)):
        std_key = match["module"] + {"mean": "std", "mu": "sigma"}[match["mean"]]
        mean, std = checkpoint[match[0]], checkpoint.get(std_key)
        if std is None or not mean.ndim or mean.numel() not in (1, 3) or std.shape != mean.shape:
            continue
        if not f".{match[0]}".endswith(own) and (std > 0).all():
            scale = 255 if mean.max() > 1 else 1  # of pixels that were left as bytes
            means, stds = ((values.double() / scale).flatten().tolist() for values in (mean, std))
            return {f"'{match[0]}' and '{std_key}'": _for_channels(means, stds, channels)}
    return {}


def are_close(first: Normalization, second: Normalization) -> bool:
    """Return whether two normalisations differ by no more than rounding to four digits."""
    return np.allclose([first.mean, first.std], [second.mean, second.std], atol=1e-4)


def _for_channels(mean: Sequence[float], std: Sequence[float], channels: int) -> Normalization:
    if len(mean) != channels:
        mean, std = ([round(sum(values) / len(values), 4)] * channels for values in (mean, std))
    return Normalization(mean=mean, std=std)
