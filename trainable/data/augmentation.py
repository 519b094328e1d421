"""`data.augment`: its words, and the augmentations that go beyond a crop and a flip."""

from typing import Annotated, Any, Literal, get_args

import torch
from pydantic import AfterValidator, BeforeValidator
from torch import Tensor

from blacksmith.common.errors import suggest
from blacksmith.trainable.runtime.randomness import seeded_globally

# In the order in which they are applied.
Word = Literal["randaugment", "crop", "flip", "cutout", "cutmix", "mixup"]
MIXING_LABELS = ("cutmix", "mixup")
DRAWS_PER_IMAGE = 6  # Cutout's centre, CutMix's centre and area, and mixup's share
_USUAL = ("crop", "flip")
_GREY = 0.5


def words_of(augment: Any) -> tuple[str, ...]:
    """Return the augmentations that a value of `data.augment` stands for."""
    if isinstance(augment, bool):
        return _USUAL if augment else ()
    return tuple(augment) if isinstance(augment, list | tuple) else (augment,)


def _only_known_words(given: Any) -> Any:
    for word in words_of(given):
        if word not in get_args(Word):
            advice = suggest(str(word), get_args(Word))
            raise ValueError(f"expected true, false or augmentations, and not '{word}'. {advice}")
    return given


def _in_one_spelling(given: Any) -> Any:
    """Give the same augmentations the same run id, however they are written."""
    words = tuple(word for word in get_args(Word) if word in words_of(given))
    if words in ((), _USUAL):
        return bool(words)
    return words[0] if len(words) == 1 else words


Augment = Annotated[
    bool | Word | tuple[Word, ...],
    BeforeValidator(_only_known_words),
    AfterValidator(_in_one_spelling),
]


def rand_augmented(images: Tensor, *key: object) -> Tensor:
    """Give each of N×H×W×C byte images on the host its own draw of torchvision's RandAugment."""
    from torchvision.transforms import v2  # it takes a second to import

    transform = v2.RandAugment()
    with seeded_globally(*key):
        changed = [transform(image) for image in images.permute(0, 3, 1, 2)]
    return torch.stack([image.permute(1, 2, 0) for image in changed])


def cut_and_mixed(
    images: Tensor, labels: Tensor, classes: int, words: tuple[str, ...], draws: Tensor
) -> tuple[Tensor, Tensor]:
    """Apply those of Cutout, CutMix and mixup that `words` has, to B×C×H×W pixels.

    torchvision's draw on the host in each call, which a CUDA graph would freeze. These take
    DRAWS_PER_IMAGE uniform numbers, of which one is also a draw from Beta(1, 1).
    """
    side = images.shape[-1]
    if "cutout" in words:
        images = torch.where(_squares(draws[:, 0:2], 0.5, side), _GREY, images)
    if any(word in words for word in MIXING_LABELS):
        labels = (labels[:, None] == torch.arange(classes, device=labels.device)).float()
    if "cutmix" in words:
        pasted = _squares(draws[:, 2:4], draws[:, 4:5, None].sqrt(), side)
        images = torch.where(pasted, images.roll(1, 0), images)
        labels = labels.lerp(labels.roll(1, 0), pasted.float().mean((2, 3)))
    if "mixup" in words:
        images = images.lerp(images.roll(1, 0), draws[:, 5:, None, None])
        labels = labels.lerp(labels.roll(1, 0), draws[:, 5:])
    return images.contiguous(memory_format=torch.channels_last), labels


def _squares(centres: Tensor, size: Tensor | float, side: int) -> Tensor:
    """Return a B×1×H×W mask. Centres and sizes are shares of the side, and the edge clips them."""
    pixels = (torch.arange(side, device=centres.device) + 0.5) / side
    rows, columns = ((pixels - centres[:, :, None]).abs() < size / 2).unbind(1)
    return rows[:, None, :, None] & columns[:, None, None, :]
