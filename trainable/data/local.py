"""A user's own images as a data set whose splits are fair samples, and share no image."""

from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from blacksmith.common.errors import InputError
from blacksmith.common.settings.identity import digest
from blacksmith.trainable.data.cache import Cache
from blacksmith.trainable.data.ordering import dealt, fair_order
from blacksmith.trainable.data.pieces import sha256_of
from blacksmith.trainable.data.source import (
    Labelled,
    Source,
    content_of,
    default_validation_size,
)


class Found(NamedTuple):
    """The labelled images under a `data.path`, by the split that the user has put them in."""

    class_names: list[str]
    train: Labelled | None
    test: Labelled | None
    validation: Labelled | None = None
    origins: np.ndarray | None = None  # numbers the file or folder of each training image
    notes: Sequence[str] = ()


def local_source(
    found: Found, content: Iterable[Iterable[Any]], cache: Cache, may_repeat: bool = False
) -> Source:
    """Make a source of the user's images. `content` is what they were read from, in parts.

    Only published splits `may_repeat` an image, since they must stay as others have used them.
    """
    if len(found.class_names) < 2:
        raise InputError(f"data: a classifier needs 2 classes or more; found {found.class_names}")
    corrections = []
    notes = list(found.notes)
    division = []
    train, test = found.train, found.test
    is_reordered = False
    if train is not None:
        _check_classes(train, found.class_names, "has no training images")
        if found.origins is not None and len(np.unique(found.origins)) > 1:
            train = train.take(dealt(found.origins))
            division.append("files take turns")
            if test is None:  # then the test images are others too
                corrections.append(b"files take turns")
        train, test, is_reordered = _in_fair_order(train, test, notes)
    assert test is not None
    test_order = fair_order(test.labels)
    test = test.take(test_order.rows)
    if is_reordered or test_order.is_corrected:
        corrections.append(b"classes dealt into turns")
    parts = chain(map(sha256_of, content), corrections)
    content_digest = cache.remembered("content", lambda: sha256_of(parts).hex()[:16])
    if train is None:
        no_images = test.take(slice(0))
        return Source.of(
            found.class_names, cache, no_images, test, content=content_digest, notes=(*notes,)
        )

    validation = found.validation
    marks = former_marks = None
    if validation is not None:
        validation = validation.take(fair_order(validation.labels).rows)
        division.append(cache.remembered("validation", lambda: content_of(validation)))
    if not may_repeat:
        former_marks = train.marks()
        train = _without(train, "training", test, "test", notes)
        if validation is not None:
            validation = _without(validation, "validation", test, "test", notes)
            train = _without(train, "training", validation, "validation", notes)
        if len(train.labels) < len(former_marks):
            division.append("repeats left out")
            cause = "has no training image that is not also a test or validation image"
            _check_classes(train, found.class_names, cause)
        marks = train.marks()
    return Source.of(
        found.class_names,
        cache,
        train,
        test,
        validation,
        is_test_held_out=found.test is None,
        marks=marks,
        former_marks=former_marks,
        content=content_digest,
        division=digest(division) if division else None,
        notes=(*notes,),
    )


def _in_fair_order(
    train: Labelled, test: Labelled | None, notes: list[str]
) -> tuple[Labelled, Labelled, bool]:
    """Order the images, hold out a tenth if there is no `test`, and say if release 0.1 differed."""
    total = len(train.labels)
    held_out = max(1, total // 10) if test is None else 0
    order = fair_order(train.labels, [held_out, default_validation_size(total - held_out)])
    train = train.take(order.rows)
    if test is None:
        notes.append("There is no labelled test split, so a tenth of the images is held out as one")
        train, test = train.take(slice(-held_out)), train.take(slice(-held_out, None))
    return train, test, order.is_corrected


def _without(
    split: Labelled, name: str, other: Labelled, other_name: str, notes: list[str]
) -> Labelled:
    is_repeat = np.isin(split.marks(), other.marks())
    if not is_repeat.any():
        return split
    if is_repeat.all():
        raise InputError(
            f"data: every {name} image is also a {other_name} image. Remove one of the two splits"
        )
    notes.append(
        f"{is_repeat.sum()} {name} images are left out, since they are {other_name} images"
    )
    return split.take(np.flatnonzero(~is_repeat))


def _check_classes(train: Labelled, class_names: list[str], cause: str) -> None:
    counts = np.bincount(train.labels, minlength=len(class_names))
    if not counts.all():
        raise InputError(f"data: class '{class_names[counts.argmin()]}' {cause}")
