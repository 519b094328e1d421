"""Finds out from its clean accuracy whether a model is used otherwise than it was built."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from blacksmith.trainable.models.settings import Normalization

CHECKED_IMAGES = 256
_IMAGENET = Normalization(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
_NOTABLE_GAIN = 0.02  # of the images
_NEAR_CHANCE = 1.5  # times chance


class Doubt(NamedTuple):
    """Why a model's figures may be wrong."""

    text: str
    is_of_normalization: bool = False


@torch.no_grad()
def doubt_about(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    *,
    used: Normalization,
    of_data: Normalization,
    batch_size: int,
) -> Doubt | None:
    """Say whether another scale or class order suits a model on pixels that applies `used`."""
    channels = images.shape[1]
    classes = model(images[:2]).shape[1]

    def answers(statistics: Normalization) -> Tensor:
        mean, std = _as_tensors(statistics, images)
        used_mean, used_std = _as_tensors(used, images)
        inputs = (images - mean) / std * used_std + used_mean
        return torch.cat([model(batch).argmax(1) for batch in inputs.split(batch_size)])

    common = [
        Normalization(mean=(mean,) * channels, std=(std,) * channels)
        for mean, std in ((0.0, 1.0), (0.5, 0.5), (0.0, round(1 / 255, 8)))
    ]
    common.append(of_data)
    if channels == 3:
        common.append(_IMAGENET)
    given = answers(used)
    right = given == labels
    tried = [(answers(statistics) == labels, statistics) for statistics in common]
    right_under_best, best = max(tried, key=lambda pair: int(pair[0].sum()))
    right_if_reordered = _reordered(given, labels, classes) == labels
    accuracy = float(right.float().mean())
    seen = f"clean accuracy is {accuracy:.1%} on the first {len(labels)} images"
    if _gains(right_if_reordered, right) and right_if_reordered.sum() > right_under_best.sum():
        return Doubt(
            f"{seen}, but another order of the classes gives "
            f"{right_if_reordered.float().mean():.1%}. The logits are probably not in the order of "
            "the data's classes, and then every figure is wrong"
        )
    if _gains(right_under_best, right):
        return Doubt(
            f"{seen}, but {right_under_best.float().mean():.1%} when they are normalised with "
            f"{{mean: {list(best.mean)}, std: {list(best.std)}}}. The normalisation is probably "
            "wrong, and then so is every figure",
            is_of_normalization=True,
        )
    if accuracy <= min(_NEAR_CHANCE / classes, 0.6):
        return Doubt(
            f"{seen}, which is near chance. Check the normalisation, the images' size, and the "
            "order of the classes and of the colour channels"
        )
    return None


def _gains(right_otherwise: Tensor, right: Tensor) -> bool:
    gain = int(right_otherwise.sum() - right.sum())
    changed = int((right_otherwise != right).sum())
    return gain > _NOTABLE_GAIN * len(right) and gain > 2.5 * math.sqrt(changed)


def _reordered(answers: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Put each half of the answers into the order of the classes that suits the other half."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and workers never need it

    is_first_half = torch.arange(len(labels), device=labels.device) < len(labels) // 2
    reordered = answers.clone()
    for half in (is_first_half, ~is_first_half):
        counts = 0.5 * np.eye(classes)  # where nothing speaks against it, a class keeps its place
        np.add.at(counts, (answers[~half].tolist(), labels[~half].tolist()), 1)
        order = linear_sum_assignment(counts, maximize=True)[1]
        reordered[half] = answers.new_tensor(order)[answers[half]]
    return reordered


def _as_tensors(statistics: Normalization, like: Tensor) -> tuple[Tensor, Tensor]:
    mean = like.new_tensor(statistics.mean).view(-1, 1, 1)
    return mean, like.new_tensor(statistics.std).view(-1, 1, 1)
