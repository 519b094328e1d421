"""A whole data set as bytes, and its division into training, validation and test images."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from trainable.data.ordering import fair_order
from trainable.data.settings import DataSettings
from trainable.errors import InputError
from trainable.storage.record import DataShape

_MOST_CLASSES_NAMED = 10
_FEW_CLASSES = 0.6  # of those that a random sample of the split's size would hold


class Labelled(NamedTuple):
    """Images with their class numbers."""

    images: np.ndarray  # uint8, N×H×W×C
    labels: np.ndarray  # int64, N

    def take(self, rows: np.ndarray | slice) -> "Labelled":
        return Labelled(self.images[rows], self.labels[rows])

    def content(self) -> list[bytes]:
        """What a digest of the arrays covers, whatever file they came from."""
        return [str(self.images.shape).encode(), self.images.tobytes(), self.labels.tobytes()]


class Splits(NamedTuple):
    """The three disjoint parts of a data set that one run sees."""

    train: Labelled
    validation: Labelled
    test: Labelled


@dataclass(frozen=True)
class Source:
    """A data set in plain arrays, which Ray's object store shares between workers as they are."""

    train: Labelled
    test: Labelled
    shape: DataShape
    mean: tuple[float, ...]  # of each channel of the training images, in [0,1]
    std: tuple[float, ...]
    content: str | None  # a digest of local files; None for a published data set
    notes: tuple[str, ...] = ()  # what the user should know of how the files were read

    @property
    def majority(self) -> float:
        """The commonest class's share of the training images."""
        return float(np.bincount(self.train.labels).max() / len(self.train.labels))

    def sizes(self, settings: DataSettings) -> tuple[int, int, int]:
        """How many training, validation and test images these settings take."""
        return split_sizes(settings, len(self.train.labels), len(self.test.labels))

    def split(self, settings: DataSettings, seed: int) -> Splits:
        self.check(settings, seed)
        train, validation, test = self.sizes(settings)
        pool = self.train.take(self._pool_order(settings, seed))
        return Splits(
            pool.take(slice(train)),
            pool.take(slice(-validation, None)),
            self.test.take(slice(test)),
        )

    def check(self, settings: DataSettings, seed: int) -> None:
        """Refuse sizes that do not fit, and a split of the user's own that lacks most classes."""
        train, validation, test = self.sizes(settings)
        if self.content is None:
            return
        labels = self.train.labels[self._pool_order(settings, seed)]
        self._check_classes("training", labels[:train], "Raise data.train_size")
        self._check_classes("validation", labels[-validation:], "Raise data.val_size")
        advice = "Add the others to it, or set data.splits={test: null} to test on held-out images"
        if test < len(self.test.labels):
            advice = "Raise data.test_size"
        self._check_classes("test", self.test.labels[:test], advice)

    def summary(self, settings: DataSettings) -> list[str]:
        """What was found, in sentences."""
        names = self.shape.class_names
        shown = ", ".join(names[:_MOST_CLASSES_NAMED])
        if len(names) > _MOST_CLASSES_NAMED:
            shown += ", …"
        train, validation, test = self.sizes(settings)
        side = self.shape.side
        found = (
            f"{getattr(settings, 'path', None) or settings.name} has {len(names)} classes "
            f"({shown}), with {train} training, {validation} validation and {test} test images "
            f"of {side}×{side}"
        )
        return [found, *self.notes]

    def _pool_order(self, settings: DataSettings, seed: int) -> np.ndarray | slice:
        if settings.val_split == "last":
            return slice(None)
        # RandomState's stream is frozen, so the split is the same under every NumPy.
        return np.random.RandomState(seed).permutation(len(self.train.labels))

    def _check_classes(self, split: str, labels: np.ndarray, advice: str) -> None:
        present = len(np.unique(labels))
        classes = self.shape.classes
        shares = np.bincount(self.train.labels) / len(self.train.labels)
        expected = (1 - (1 - shares) ** len(labels)).sum()
        if 2 * present <= classes and present <= _FEW_CLASSES * expected:
            raise InputError(
                f"data: the {len(labels)} {split} images hold only {present} of the {classes} "
                f"classes. {advice}"
            )


def published_source(train: Labelled, test: Labelled, class_names: list[str]) -> Source:
    """A data set in its publishers' own splits and order."""
    return _source(train, test, class_names, content=None, notes=())


def local_source(
    train: Labelled,
    test: Labelled | None,
    class_names: list[str],
    content: Iterable[bytes],
    notes: Sequence[str] = (),
) -> Source:
    """A user's data. `content` is what it was read from. Without `test`, a tenth is held out."""
    if len(class_names) < 2:
        raise InputError(f"data: a classifier needs 2 classes or more; found {class_names}")
    counts = np.bincount(train.labels, minlength=len(class_names))
    if not counts.all():
        raise InputError(f"data: class '{class_names[counts.argmin()]}' has no training images")
    total = len(train.labels)
    held_out = max(1, total // 10) if test is None else 0
    order = fair_order(train.labels, [held_out, _default_validation_size(total - held_out)])
    train = train.take(order.rows)
    notes = list(notes)
    if test is None:
        notes.append("There is no labelled test split, so a tenth of the images is held out as one")
        train, test = train.take(slice(-held_out)), train.take(slice(-held_out, None))
    test_order = fair_order(test.labels)
    test = test.take(test_order.rows)
    if repeated := _count_repeated(test, train):
        notes.append(f"{repeated} of the {len(test.labels)} test images equal a training image")

    whole = hashlib.sha256()
    for part in content:
        whole.update(hashlib.sha256(part).digest())
    if order.is_corrected or test_order.is_corrected:
        whole.update(b"classes dealt into turns")
    return _source(train, test, class_names, whole.hexdigest()[:16], tuple(notes))


def _source(
    train: Labelled,
    test: Labelled,
    class_names: list[str],
    content: str | None,
    notes: tuple[str, ...],
) -> Source:
    _, side, _, channels = train.images.shape
    statistics = [_statistics(train.images[..., channel]) for channel in range(channels)]
    mean, std = zip(*statistics, strict=True)
    shape = DataShape(class_names=class_names, channels=channels, side=side)
    return Source(train, test, shape, mean, std, content, notes)


def split_sizes(settings: DataSettings, total: int, test_total: int) -> tuple[int, int, int]:
    """The training, validation and test images that are taken from splits of these sizes."""
    validation = settings.val_size or _default_validation_size(total)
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


def _default_validation_size(total: int) -> int:
    return max(1, min(1000, total // 10))


def _count_repeated(split: Labelled, other: Labelled) -> int:
    known = {hash(image.tobytes()) for image in other.images}
    return sum(hash(image.tobytes()) in known for image in split.images)


def _statistics(channel: np.ndarray) -> tuple[float, float]:
    # A histogram by pieces, because a float copy of the images would be eight times their size.
    pieces = np.array_split(channel, max(1, channel.size // 2**22))
    counts = np.sum([np.bincount(piece.ravel(), minlength=256) for piece in pieces], axis=0)
    levels = np.arange(256) / 255
    mean = np.average(levels, weights=counts)
    std = np.sqrt(np.average((levels - mean) ** 2, weights=counts))
    return round(float(mean), 4), round(float(std), 4) or 1.0
