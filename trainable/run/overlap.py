"""Refuses a run that would be validated or tested on images that its parent was trained on."""

from collections.abc import Callable

import numpy as np

from blacksmith.common.errors import InputError
from blacksmith.common.settings.identity import DATA_DIVISION, EXTRA_DATA
from blacksmith.common.storage.description import Description
from blacksmith.trainable.data.extra import ExtraImages
from blacksmith.trainable.data.loading import data_of
from blacksmith.trainable.data.settings import DataSettings
from blacksmith.trainable.data.source import Source
from blacksmith.trainable.run.settings import RunSettings


def check_unseen(
    settings: RunSettings, ancestor: Description, source_of: Callable[[DataSettings], Source]
) -> bool:
    """Refuse images that the ancestor has seen. Return false if its own cannot be had."""
    if ancestor.is_from_elsewhere:
        return True
    data = data_of(ancestor)
    seed = ancestor.seed
    content = ancestor.contents.get("data.path")
    ours = source_of(settings.data)
    if ours.content is None and content is None:
        if data.name == settings.data.name:
            # By their places, since a published set may hold an image twice.
            validated = ours.validation_rows(settings.data, settings.seed)
            _refuse("validation", np.isin(validated, ours.training_rows(data, seed)), ancestor)
        return True

    theirs = ours
    if content != ours.content:
        try:
            theirs = source_of(data.model_copy(update={"image_size": ours.shape.side}))
        except InputError:
            return False
        if theirs.content != content:
            return False
    if theirs.division_of(data) == ancestor.contents.get(DATA_DIVISION):
        seen = theirs.train.take(theirs.training_rows(data, seed)).marks()
    else:  # it divided the images otherwise, so it may have seen any of them
        seen = theirs.train.marks() if theirs.former_marks is None else theirs.former_marks
    _, validation, test = ours.split(settings.data, settings.seed)
    _refuse("validation", np.isin(validation.marks(), seen), ancestor)
    _refuse("test", np.isin(test.marks(), seen), ancestor)
    return True


def check_extra_unseen(
    settings: RunSettings,
    ancestor: Description,
    source_of: Callable[[DataSettings], Source],
    extra_of: Callable[[DataSettings], ExtraImages],
) -> bool:
    """Refuse images of the ancestor's `data.extra`. Return false if those cannot be had."""
    data = data_of(ancestor)
    ours = source_of(settings.data)
    try:
        theirs, extra = source_of(data), extra_of(data)
    except InputError:
        return False
    if extra.content != ancestor.contents[EXTRA_DATA] or theirs.shape.side != ours.shape.side:
        return False
    barred = extra.held_out_rows(theirs, theirs.split(data, ancestor.seed).validation)
    seen = np.delete(extra.marks, barred)
    _, validation, test = ours.split(settings.data, settings.seed)
    _refuse("validation", np.isin(validation.marks(), seen), ancestor)
    _refuse("test", np.isin(test.marks(), seen), ancestor)
    return True


def _refuse(split: str, is_seen: np.ndarray, ancestor: Description) -> None:
    if is_seen.any():
        raise InputError(
            f"init: the run {ancestor.run_id[:8]} was trained on {is_seen.sum()} of this run's "
            f"{len(is_seen)} {split} images. Give both the same data, data.val_size and "
            "data.val_split, and with a seeded split the same seed"
        )
