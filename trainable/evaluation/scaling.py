"""Finds out from its clean accuracy whether a model gets its pixels on the wrong scale."""

import math

import torch
from torch import Tensor, nn

from trainable.models.settings import Normalization

CHECKED_IMAGES = 256
_IMAGENET = Normalization(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
_NOTABLE_GAIN = 0.02  # of the images
_NEAR_CHANCE = 1.5  # times chance


@torch.no_grad()
def normalization_warning(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    *,
    used: Normalization,
    of_data: Normalization,
    batch_size: int,
) -> str | None:
    """`model` takes pixels and applies `used`. Is it right more often under a common other one?"""
    channels = images.shape[1]
    classes = model(images[:2]).shape[1]

    def is_right(statistics: Normalization) -> Tensor:
        mean, std = _as_tensors(statistics, images)
        used_mean, used_std = _as_tensors(used, images)
        inputs = (images - mean) / std * used_std + used_mean
        return torch.cat([model(batch).argmax(1) for batch in inputs.split(batch_size)]) == labels

    common = [
        Normalization(mean=(mean,) * channels, std=(std,) * channels)
        for mean, std in ((0.0, 1.0), (0.5, 0.5), (0.0, round(1 / 255, 8)))
    ]
    common.append(of_data)
    if channels == 3:
        common.append(_IMAGENET)
    right = is_right(used)
    tried = [(is_right(statistics), statistics) for statistics in common]
    right_under_best, best = max(tried, key=lambda pair: int(pair[0].sum()))
    gain = int(right_under_best.sum() - right.sum())
    changed = int((right_under_best != right).sum())
    accuracy = float(right.float().mean())
    seen = f"clean accuracy is {accuracy:.1%} on the first {len(labels)} images"
    if gain > _NOTABLE_GAIN * len(labels) and gain > 2.5 * math.sqrt(changed):
        return (
            f"{seen}, but {right_under_best.float().mean():.1%} when they are normalised with "
            f"{{mean: {list(best.mean)}, std: {list(best.std)}}}. The normalisation is probably "
            "wrong, and then so is every figure"
        )
    if accuracy <= min(_NEAR_CHANCE / classes, 0.6):
        return (
            f"{seen}, which is near chance. Check the normalisation, the images' size, and the "
            "order of the classes and of the colour channels"
        )
    return None


def _as_tensors(statistics: Normalization, like: Tensor) -> tuple[Tensor, Tensor]:
    mean = like.new_tensor(statistics.mean).view(-1, 1, 1)
    return mean, like.new_tensor(statistics.std).view(-1, 1, 1)
