"""A whole data set as bytes, and its division into training, validation and test images."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trainable.data.settings import DataSettings
from trainable.errors import InputError
from trainable.storage.record import DataShape


class Labelled(NamedTuple):
    images: np.ndarray  # uint8, N×H×W×C
    labels: np.ndarray  # int64, N

    def take(self, rows: np.ndarray | slice) -> "Labelled":
        return Labelled(self.images[rows], self.labels[rows])


class Splits(NamedTuple):
    train: Labelled
    validation: Labelled
    test: Labelled


@dataclass(frozen=True)
class Source:
    """Plain arrays, so that Ray's object store shares them between workers without copies."""

    train: Labelled
    test: Labelled
    shape: DataShape
    mean: tuple[float, ...]  # of each channel of the training images, in [0,1]
    std: tuple[float, ...]
    content: str | None  # a digest of local files; None for a published data set

    def sizes(self, settings: DataSettings) -> tuple[int, int, int]:
        """How many training, validation and test images these settings take."""
        total, test_total = len(self.train.labels), len(self.test.labels)
        validation = settings.val_size or max(1, min(1000, total // 10))
        train = settings.train_size or total - validation
        if train < 2 or train + validation > total:
            raise InputError(
                f"data: too few images. There are {total} to train and validate on, but "
                f"data.val_size is {validation} and training needs {max(train, 2)} more"
            )
        if (settings.test_size or 0) > test_total:
            raise InputError(
                f"data.test_size = {settings.test_size}: there are only {test_total} test images"
            )
        return train, validation, settings.test_size or test_total

    def split(self, settings: DataSettings, seed: int) -> Splits:
        train, validation, test = self.sizes(settings)
        pool = self.train
        if settings.val_split == "seeded":
            # RandomState's stream is frozen, so the split is the same under every NumPy.
            pool = pool.take(np.random.RandomState(seed).permutation(len(pool.labels)))
        return Splits(
            pool.take(slice(train)),
            pool.take(slice(-validation, None)),
            self.test.take(slice(test)),
        )


def make_source(
    train: Labelled, test: Labelled | None, class_names: list[str], content: str | None = None
) -> Source:
    """Without `test`, the last tenth of `train` is set aside for it."""
    if len(class_names) < 2:
        raise InputError(f"data: a classifier needs 2 classes or more; found {class_names}")
    counts = np.bincount(train.labels, minlength=len(class_names))
    if not counts.all():
        raise InputError(f"data: class '{class_names[counts.argmin()]}' has no training images")
    train = _mixed(train)
    if test is None:
        held_out = max(1, len(train.labels) // 10)
        train, test = train.take(slice(-held_out)), train.take(slice(-held_out, None))
    _, side, _, channels = train.images.shape
    mean, std = zip(*(_statistics(train.images[..., c]) for c in range(channels)), strict=True)
    shape = DataShape(class_names=class_names, channels=channels, side=side)
    return Source(train, _mixed(test), shape, mean, std, content)


def content_digest(parts: Iterable[bytes]) -> str:
    whole = hashlib.sha256()
    for part in parts:
        whole.update(hashlib.sha256(part).digest())
    return whole.hexdigest()[:16]


def _mixed(split: Labelled) -> Labelled:
    """Deal a split that is sorted by class into turns, so that any first n hold every class."""
    labels = split.labels
    counts = np.bincount(labels)
    if np.count_nonzero(np.diff(labels)) >= np.count_nonzero(counts):
        return split
    place_in_class = np.empty(len(labels))
    for label in np.flatnonzero(counts):
        place_in_class[labels == label] = (np.arange(counts[label]) + 0.5) / counts[label]
    return split.take(np.argsort(place_in_class, kind="stable"))


def _statistics(channel: np.ndarray) -> tuple[float, float]:
    # A histogram by pieces, because a float copy of the images would be eight times their size.
    pieces = np.array_split(channel, max(1, channel.size // 2**22))
    counts = np.sum([np.bincount(piece.ravel(), minlength=256) for piece in pieces], axis=0)
    levels = np.arange(256) / 255
    mean = np.average(levels, weights=counts)
    std = np.sqrt(np.average((levels - mean) ** 2, weights=counts))
    return round(float(mean), 4), round(float(std), 4) or 1.0
