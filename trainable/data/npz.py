"""Images and labels as NumPy arrays in one .npz file."""

import re
import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from blacksmith.common.errors import InputError
from blacksmith.trainable.data.arrays import at_size, source_of
from blacksmith.trainable.data.augmentation import Augment
from blacksmith.trainable.data.cache import Cache
from blacksmith.trainable.data.local import Found
from blacksmith.trainable.data.npz_members import Member, explaining_npz_errors
from blacksmith.trainable.data.pieces import pieces_of, with_progress
from blacksmith.trainable.data.settings import DataSettings, PixelRange, existing
from blacksmith.trainable.data.source import Labelled, Source

_ARRAY = re.compile(r"([xy])_(train|test|val)(?:id|idation)?", re.IGNORECASE)
_OF_GENERATED_DATA = {"x_train": "image", "y_train": "label"}  # as DeepMind and Wang et al. publish
_CHANNELS = (1, 3)
_ROUNDING = 1e-4  # by which arithmetic may have left a pixel outside its range
_DARKEST_BYTES = 16  # whole numbers that never exceed this are levels of some other scale


class Npz(DataSettings):
    """NumPy arrays named x_train, y_train, x_test and y_test."""

    path: str
    pixel_range: PixelRange | None = None  # black and white, unless bytes or floats in [0,1]
    augment: Augment = False

    def read(self) -> Source:
        found, cache = self._found()
        return source_of(found, self.image_size, cache)

    def training_images(self) -> tuple[Labelled, list[str]]:
        # Without the passes that a division takes, since such files hold millions of images.
        found, cache = self._found()
        if (train := at_size(found, self.image_size, cache).train) is None:
            raise InputError(f"data: {self.path} has no training split")
        return train, found.class_names

    def _found(self) -> tuple[Found, Cache]:
        file = only_npz_in(existing(self.path, may_be_file=True))
        cache = Cache.of_files(self.origin, [file])
        stored = members_of(file)
        shapes = [_shape_of(stored[name], name) for name in stored if name.startswith("x")]
        side = self.image_size or min(shapes[0][1:3])
        cache.make_room(sum(shape[0] for shape in shapes), (side, side, shapes[0][3]))
        return read_arrays(stored, self.pixel_range, cache), cache


@dataclass(frozen=True)
class _Pixels:
    """A stored array of images, whose slices are N×H×W×C bytes."""

    stored: Member
    shape: tuple[int, ...]
    low: float  # the stored values of black and white
    high: float

    @property
    def is_bytes(self) -> bool:
        return self.stored.dtype == np.uint8 and (self.low, self.high) == (0, 255)

    def __getitem__(self, rows: slice) -> np.ndarray:
        values = self.stored[rows]
        if values.ndim == 4 and values.shape[1] in _CHANNELS:
            values = values.transpose(0, 2, 3, 1)
        values = values.reshape(-1, *self.shape[1:])
        return values if self.is_bytes else np.rint(self._levels(values)).astype(np.uint8)

    def worst_rounding(self) -> float:
        """Return the most that a pixel is rounded by, in levels."""
        if self.is_bytes:
            return 0.0
        pieces = with_progress(pieces_of(self.stored), "checking images", self.shape[0])
        return max(float(abs(exact - np.rint(exact)).max()) for exact in map(self._levels, pieces))

    def _levels(self, values: np.ndarray) -> np.ndarray:
        return (values.astype(np.float64) - self.low) * (255 / (self.high - self.low))


def only_npz_in(path: Path) -> Path:
    """Return the file itself, or the one .npz file of a folder."""
    if path.is_file():
        return path
    files = [file for file in path.glob("*.npz") if not file.name.startswith(".")]
    if len(files) != 1:
        raise InputError(f"data.path: {path} holds {len(files)} .npz files. Name the one to read")
    return files[0]


def read_arrays(
    stored: dict[str, Member], pixel_range: tuple[float, float] | None, cache: Cache
) -> Found:
    """Check the arrays of an .npz file, and give its splits. Their images stay in the file."""
    names = [name for name in ("train", "val", "test") if f"x_{name}" in stored]
    images = {f"x_{name}": stored[f"x_{name}"] for name in names}
    shapes = {name: _shape_of(member, name) for name, member in images.items()}
    extremes = cache.remembered("extremes", lambda: {n: _extremes(images[n]) for n in images})
    low, high = pixel_range or _pixel_range(images, max(most for _, most in extremes.values()))
    classes = np.unique(_label_values(stored[f"y_{names[0]}"].whole, f"y_{names[0]}"))
    splits: dict[str, Labelled] = {}
    pixels = []
    for name in names:
        x, first = f"x_{name}", f"x_{names[0]}"
        _check_range(*extremes[x], low, high, x)
        labels = _class_numbers(stored[f"y_{name}"].whole, classes, f"y_{name}")
        if len(labels) != shapes[x][0]:
            raise InputError(
                f"data: {x} has {shapes[x][0]} images, but y_{name} has {len(labels)} labels"
            )
        if shapes[x][1:] != shapes[first][1:]:
            both = f"{stored[first].shape} and {stored[x].shape}"
            raise InputError(f"data: {first} and {x} hold images of different shapes: {both}")
        pixels.append(_Pixels(stored[x], shapes[x], low, high))
        splits[name] = Labelled(pixels[-1], labels)
    worst_rounding = cache.remembered("rounding", lambda: max(map(_Pixels.worst_rounding, pixels)))

    class_names = list(map(str, classes))
    notes = []
    if worst_rounding > 0.25:
        notes.append("The pixels are rounded to 256 levels")
    if classes.dtype.kind != "U" and classes.tolist() != list(range(len(classes))):
        notes.append(f"The labels {classes[0]} to {classes[-1]} are numbered again from 0")
    if "val" in splits and "test" not in splits:
        splits["test"] = splits.pop("val")
        notes.append("The runs are tested on x_val")
    return Found(
        class_names, splits.get("train"), splits.get("test"), splits.get("val"), notes=notes
    )


def members_of(file: Path) -> dict[str, Member]:
    """Open the arrays of an .npz file, under names such as x_train."""
    with explaining_npz_errors(file):
        archive = zipfile.ZipFile(file)
    with archive:
        members = {member.removesuffix(".npy"): member for member in archive.namelist()}
        found = list(members)
        if set(found) == set(_OF_GENERATED_DATA.values()):
            names = _OF_GENERATED_DATA
        else:
            matches = filter(None, map(_ARRAY.fullmatch, found))
            names = {f"{match[1]}_{match[2]}".lower(): match[0] for match in matches}
        stored = {ours: Member(file, archive, members[theirs]) for ours, theirs in names.items()}
    splits = {name.partition("_")[2] for name in stored}
    if len(found) > len(stored) or not stored:  # another array may be a split under another name
        splits |= {"train", "test"}
    wanted = [f"{kind}_{split}" for split in sorted(splits, reverse=True) for kind in "xy"]
    if missing := ", ".join(name for name in wanted if name not in stored):
        raise InputError(f"data: {file} lacks {missing}. It holds {', '.join(found) or 'nothing'}")
    for name, array in stored.items():
        if not array.shape or not all(array.shape):
            raise InputError(f"data: {name} in {file} is empty")
        if name.startswith("x") and array.dtype.kind not in "buif":
            raise InputError(f"data: {name} in {file} holds {array.dtype}, which are not pixels")
    return stored


def _extremes(images: Member) -> tuple[float, float]:
    pieces = with_progress(pieces_of(images), "checking images", images.shape[0])
    extremes = np.array([(piece.min(), piece.max()) for piece in pieces], np.float64)
    return float(extremes.min()), float(extremes.max())


def _pixel_range(images: dict[str, Member], brightest: float) -> tuple[float, float]:
    # Whole numbers are bytes, and anything else is in [0,1].
    are_whole = {array.dtype.kind in "ui" for array in images.values()}
    if len(are_whole) > 1:
        kinds = " and ".join(f"{name} holds {array.dtype}" for name, array in images.items())
        raise InputError(f"data: {kinds}. Store both alike, or set data.pixel_range=[LOW, HIGH]")
    if are_whole == {False}:
        return 0, 1
    if brightest <= _DARKEST_BYTES:
        raise InputError(
            f"data: no pixel exceeds {brightest:g}, so as bytes the images are black. Say what "
            f"black and white are, as in data.pixel_range=[0, {brightest or 1:g}]"
        )
    return 0, 255


def _shape_of(images: Member, name: str) -> tuple[int, ...]:
    """Return the shape that the images have with their channels last."""
    match images.shape:
        case count, height, width:
            return count, height, width, 1
        case count, first, middle, last if (first in _CHANNELS) != (last in _CHANNELS):
            return (count, middle, last, first) if first in _CHANNELS else images.shape
    raise InputError(
        f"data: {name} has the shape {images.shape}. Expected N×H×W, N×C×H×W or N×H×W×C, with 1 or "
        "3 channels and images that are larger than that"
    )


def _check_range(least: float, most: float, low: float, high: float, name: str) -> None:
    slack = _ROUNDING * (high - low)
    if not low - slack <= least <= most <= high + slack:
        raise InputError(
            f"data: the pixels of {name} run from {least:g} to {most:g}, outside [{low:g}, "
            f"{high:g}]. Store them without normalisation, or set data.pixel_range=[LOW, HIGH]"
        )


def _label_values(labels: np.ndarray, name: str) -> np.ndarray:
    """Return one whole number or one word for each image."""
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    elif labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        labels = labels.argmax(1)
    if labels.ndim != 1:
        raise InputError(f"data: {name} has the shape {labels.shape}. Expected one label an image")
    if labels.dtype.kind == "U":
        return labels
    if labels.dtype.kind == "S":
        return np.char.decode(labels, "utf-8", "replace")
    if labels.dtype.kind not in "buif" or not (np.isfinite(labels) & (labels % 1 == 0)).all():
        raise InputError(f"data: the labels of {name} are neither whole numbers nor names")
    return labels.astype(np.int64)


def _class_numbers(labels: np.ndarray, classes: np.ndarray, name: str) -> np.ndarray:
    values = _label_values(labels, name)
    unknown = values[~np.isin(values, classes)]
    if len(unknown):
        raise InputError(f"data: {name} has the label {unknown[0]}, which no training image has")
    return np.searchsorted(classes, values).astype(np.int64)
