"""A whole data set as bytes, and its division into training, validation and test images."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from PIL import Image

from blacksmith.common.errors import InputError
from blacksmith.common.settings.blocks import Count, Named
from blacksmith.common.settings.identity import digest
from blacksmith.common.storage.record import DataShape
from blacksmith.trainable.data.cache import Cache
from blacksmith.trainable.data.cache_files import CachedImages
from blacksmith.trainable.data.pieces import Images, marks_of, pieces_of, sha256_of, with_progress

_MOST_CLASSES_NAMED = 10
_MOST_VALIDATION_IMAGES = 1000  # unless `val_size` says otherwise
_FEW_CLASSES = 0.6  # of those that a random sample of the split's size would hold


class Labelled(NamedTuple):
    """Images with their class numbers."""

    images: Images
    labels: np.ndarray  # int64, N

    def take(self, rows: np.ndarray | slice) -> "Labelled":
        if isinstance(self.images, CachedImages):
            return Labelled(self.images.take(rows), self.labels[rows])
        return Labelled(self.images[rows], self.labels[rows])

    def joined(self, other: "Labelled") -> "Labelled":
        """Put together two parts that were taken from one split."""
        labels = np.concatenate([self.labels, other.labels])
        ours, theirs = self.images, other.images
        if isinstance(ours, CachedImages) and isinstance(theirs, CachedImages):
            rows = np.concatenate([ours.places(slice(None)), theirs.places(slice(None))])
            return Labelled(replace(ours, rows=rows), labels)
        return Labelled(np.concatenate([ours[:], theirs[:]]), labels)

    def pieces(self, doing: str) -> Iterator[np.ndarray]:
        return with_progress(pieces_of(self.images), doing, len(self.labels))

    def content(self) -> list[Iterable[Any]]:
        """Return the parts that a digest covers, whatever file they came from, each in blocks."""
        shape = str(self.images.shape).encode()
        return [[shape], self.pieces("taking a digest"), [self.labels.tobytes()]]

    def marks(self) -> np.ndarray:
        """Return a number for each image, which only images with the same pixels share."""
        if isinstance(self.images, CachedImages):
            return self.images.marks()
        return marks_of(self.images[:])


def content_of(*splits: Labelled | None) -> str:
    """Return one digest of the splits' shapes, pixels and labels."""
    parts = (part for split in splits if split for part in split.content())
    return sha256_of(chain.from_iterable(parts)).hex()


class SplitSettings(Named):
    """The keys of `data` that say which images a run takes."""

    train_size: Count | None = None  # the first n of what validation leaves
    val_size: Count | None = None  # by default a tenth of the training split, at most 1,000
    test_size: Count | None = None  # the first n
    val_split: Literal["last", "seeded"] = "last"  # "seeded" draws it from the training split


class Splits(NamedTuple):
    """The three disjoint parts of a data set that one run sees."""

    train: Labelled
    validation: Labelled
    test: Labelled


@dataclass(frozen=True)
class Source:
    """A data set. Ray's object store shares its arrays, and the cache its larger images."""

    train: Labelled
    test: Labelled
    shape: DataShape
    mean: tuple[float, ...]  # of each channel of the training images, in [0,1]
    std: tuple[float, ...]
    digest: str  # of all pixels and labels
    content: str | None = None  # a digest of local files; None for a published data set
    notes: tuple[str, ...] = ()  # what the user should know of how the files were read
    is_test_held_out: bool = False  # of the training images, for lack of a test split
    validation: Labelled | None = None  # the user's own split
    marks: np.ndarray | None = None  # of the training images, where none may repeat a held-out one
    former_marks: np.ndarray | None = None  # of those and the repeats, which release 0.2 kept
    division: str | None = None  # a digest of how its division differs from that of release 0.2

    @classmethod
    def of(
        cls,
        class_names: list[str],
        cache: Cache,
        train: Labelled,
        test: Labelled,
        validation: Labelled | None = None,
        **details: Any,
    ) -> Self:
        """Make a source of these splits as they are, and measure their images."""
        _, side, _, channels = test.images.shape
        shape = DataShape(class_names=class_names, channels=channels, side=side)
        measured = train if len(train.labels) else test
        statistics = cache.remembered("statistics", lambda: _statistics(measured))
        mean, std = zip(*statistics, strict=True)
        whole = cache.remembered("digest", lambda: _digest(train, validation, test))
        return cls(train, test, shape, mean, std, whole, validation=validation, **details)

    @property
    def majority(self) -> float:
        """The commonest class's share of the training images."""
        return float(np.bincount(self.train.labels).max() / len(self.train.labels))

    def sizes(self, settings: SplitSettings, seed: int = 0) -> tuple[int, int, int]:
        """Return how many training, validation and test images these settings take."""
        test = _test_size(settings, len(self.test.labels))
        if not len(self.train.labels):
            return 0, 0, test
        rows, validation = self._divided(settings, seed)
        return len(rows), len(validation.labels), test

    def split(self, settings: SplitSettings, seed: int) -> Splits:
        self.check(settings, seed)
        rows, validation = self._divided(settings, seed)
        test = self.test.take(slice(_test_size(settings, len(self.test.labels))))
        return Splits(self._take(rows), validation, test)

    def training_rows(self, settings: SplitSettings, seed: int) -> np.ndarray:
        """Return the places in `train` of the images that a run trains on."""
        return self._divided(settings, seed)[0]

    def validation_rows(self, settings: SplitSettings, seed: int) -> np.ndarray:
        """Return the places in `train` of the validation images. The user's own split has none."""
        if self._own_validation(settings) is not None:
            return np.arange(0)
        total = len(self.train.labels)
        count = split_sizes(settings, total, len(self.test.labels))[1]
        return self._pool_order(settings, seed)[-count:]

    def division_of(self, settings: SplitSettings) -> str | None:
        """Return what an id must cover beyond `content`, or None if release 0.2 divided alike."""
        if self.marks is None or self._own_validation(settings) is not None:
            return self.division
        if settings.val_split == "seeded":
            has_repeats = len(np.unique(self.marks)) < len(self.marks)
        else:
            count = split_sizes(settings, len(self.marks), len(self.test.labels))[0]
            held_out = self.marks[self.validation_rows(settings, 0)]
            has_repeats = bool(np.isin(self.marks[:count], held_out).any())
        return digest([self.division, "validation repeats"]) if has_repeats else self.division

    def check(self, settings: SplitSettings, seed: int) -> None:
        """Refuse sizes that do not fit, and a split of the user's own that lacks most classes."""
        test = self.sizes(settings, seed)[2]
        if self.content is None or not len(self.train.labels):
            return
        rows, validation = self._divided(settings, seed)
        self._check_classes("training", self.train.labels[rows], "Raise data.train_size")
        self._check_classes("validation", validation.labels, "Raise data.val_size")
        advice = "Add the others to it, or set data.splits={test: null} to test on held-out images"
        if test < len(self.test.labels):
            advice = "Raise data.test_size"
        self._check_classes("test", self.test.labels[:test], advice)

    def summary(self, settings: SplitSettings) -> list[str]:
        """Say in sentences what the data holds."""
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

    def _own_validation(self, settings: SplitSettings) -> Labelled | None:
        return self.validation if settings.val_split == "last" else None

    def _divided(self, settings: SplitSettings, seed: int) -> tuple[np.ndarray, Labelled]:
        """Return the rows to train on, and the validation images."""
        rows = self._pool_order(settings, seed)
        if (own := self._own_validation(settings)) is not None:
            if (settings.val_size or 0) > len(own.labels):
                raise InputError(
                    f"data.val_size = {settings.val_size}: the validation split has only "
                    f"{len(own.labels)} images"
                )
            validation = own.take(slice(settings.val_size or _MOST_VALIDATION_IMAGES))
        else:
            held_out = self.validation_rows(settings, seed)
            validation = self._take(held_out)
            rows = rows[: -len(held_out)]
            if self.marks is not None:
                rows = rows[~np.isin(self.marks[rows], self.marks[held_out])]
        if len(rows) < (needed := max(2, settings.train_size or 0)):
            raise InputError(
                f"data: too few images. Training needs {needed}, but only {len(rows)} are neither "
                "validation nor test images"
            )
        return rows[: settings.train_size], validation

    def _take(self, rows: np.ndarray) -> Labelled:
        # Consecutive rows are a view, so that workers go on sharing the images.
        is_consecutive = bool((np.diff(rows) == 1).all())
        return self.train.take(slice(rows[0], rows[-1] + 1) if is_consecutive else rows)

    def _pool_order(self, settings: SplitSettings, seed: int) -> np.ndarray:
        if settings.val_split == "last":
            return np.arange(len(self.train.labels))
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


def split_sizes(settings: SplitSettings, total: int, test_total: int) -> tuple[int, int, int]:
    """Count the training, validation and test images that are taken from splits of these sizes."""
    validation = settings.val_size or default_validation_size(total)
    train = settings.train_size or total - validation
    if train < 2 or train + validation > total:
        raise InputError(
            f"data: too few images. There are {total} to train and validate on, but "
            f"data.val_size is {validation} and training needs {max(train, 2)} more"
        )
    return train, validation, _test_size(settings, test_total)


def default_validation_size(total: int) -> int:
    """Return how many of so many training images are held out for validation."""
    return max(1, min(_MOST_VALIDATION_IMAGES, total // 10))


def _test_size(settings: SplitSettings, total: int) -> int:
    if (settings.test_size or 0) > total:
        raise InputError(
            f"data.test_size = {settings.test_size}: there are only {total} test images"
        )
    return settings.test_size or total


def _digest(*splits: Labelled | None) -> str:
    parts = (part for split in splits if split for part in split.content()[1:])
    return sha256_of(chain.from_iterable(parts)).hex()[:16]


def _statistics(split: Labelled) -> list[tuple[float, float]]:
    """Return each channel's mean and deviation."""
    channels = split.images.shape[3]
    counts = np.zeros(channels * 256, np.int64)
    for piece in split.pieces("measuring the colours"):
        strip = piece.reshape(1, -1, channels)
        counts += Image.fromarray(strip[..., 0] if channels == 1 else strip).histogram()
    levels = np.arange(256) / 255
    statistics = []
    for weights in counts.reshape(channels, 256):
        mean = np.average(levels, weights=weights)
        std = np.sqrt(np.average((levels - mean) ** 2, weights=weights))
        statistics.append((round(float(mean), 4), round(float(std), 4) or 1.0))
    return statistics
