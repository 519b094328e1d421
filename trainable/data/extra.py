"""`data.extra`: further images, such as generated ones, that fill a share of each batch."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from blacksmith.common.errors import InputError
from blacksmith.common.settings.blocks import choose, explained
from blacksmith.common.storage.record import DataShape
from blacksmith.trainable.data.loading import DATA_BLOCKS
from blacksmith.trainable.data.pieces import sha256_of
from blacksmith.trainable.data.settings import DataSettings, ExtraSettings
from blacksmith.trainable.data.source import Labelled, Source

NO_PATH = (
    "data.extra.path: training needs the extra images. Name their file or folder, as in "
    "base.data.extra.path=1m.npz"
)
_MARKS_AT_ONCE = 2**20  # NumPy compares them by sorting a copy
_KEY_OF_DATA = re.compile(r"^data(?=:)|\bdata(?=\.(path|pixel_range|label_column)\b)")


class ExtraImages(NamedTuple):
    """Images at the real data's size, with its class numbers."""

    split: Labelled
    marks: np.ndarray
    content: str  # a digest of the pixels and the labels

    def held_out_rows(self, source: Source, validation: Labelled) -> np.ndarray:
        """Return the rows that repeat a validation image, or one of the whole test split."""
        held_out = np.concatenate([validation.marks(), source.test.marks()])
        pieces = np.array_split(self.marks, 1 + len(self.marks) // _MARKS_AT_ONCE)
        rows = np.flatnonzero(np.concatenate([np.isin(piece, held_out) for piece in pieces]))
        if len(rows) == len(self.marks):
            raise InputError("data.extra: each of its images is a validation or test image")
        return rows


def lacks_path(data: DataSettings) -> bool:
    """Return whether extra images are asked for, but not named."""
    return data.mixed_in is not None and data.mixed_in.path is None


def check_path(data: DataSettings) -> None:
    """Refuse to train without the extra images."""
    if lacks_path(data):
        raise InputError(NO_PATH)


def read_extra(settings: ExtraSettings, shape: DataShape) -> ExtraImages:
    """Read the training images under `settings.path`, for real data of this shape."""
    if settings.path is None:
        raise InputError(NO_PATH)
    keys = settings.model_dump(exclude={"share", "format"}, exclude_none=True)
    keys |= {"name": settings.format or _format_of(settings.path), "image_size": shape.side}
    with explained("data", "extra"):
        data = choose(keys, DATA_BLOCKS)
    try:
        (images, labels), class_names = data.training_images()
    except InputError as error:
        raise InputError(_KEY_OF_DATA.sub("data.extra", str(error))) from None
    if not len(labels):
        raise InputError(f"data.extra: {settings.path} has no training split")
    if images.shape[3] != shape.channels:
        raise InputError(
            f"data.extra: its images have {images.shape[3]} channels, and the real ones have "
            f"{shape.channels}"
        )
    split = Labelled(images, _class_numbers(class_names, shape.class_names)[labels])
    marks = split.marks()
    content = sha256_of([marks, split.labels]).hex()[:16]
    return ExtraImages(split, marks, content)


def _format_of(location: str) -> str:
    path = Path(location).expanduser()
    for name in ("npz", "parquet"):
        if path.suffix.lower() == f".{name}" or any(path.rglob(f"*.{name}")):
            return name
    return "folder"


def _class_numbers(names: list[str], real_names: list[str]) -> np.ndarray:
    """Match classes by name, or else take their names as numbers from 0."""
    for known in (real_names, list(map(str, range(len(real_names))))):
        if set(names) <= set(known):
            return np.array([known.index(name) for name in names])
    strangers = [name for name in names if name not in real_names]
    raise InputError(
        f"data.extra: its classes must be those of the real data, or their numbers from 0 to "
        f"{len(real_names) - 1}, but it has '{strangers[-1]}'"
    )
