"""Images and labels as NumPy arrays in one .npz file."""

import math
import re
import zipfile
import zlib
from pathlib import Path

import numpy as np

from blacksmith.common.errors import InputError
from blacksmith.trainable.data.augmentation import Augment
from blacksmith.trainable.data.images import MOST_GIB, resized
from blacksmith.trainable.data.local import Found, local_source
from blacksmith.trainable.data.settings import DataSettings, PixelRange, existing
from blacksmith.trainable.data.source import Labelled, Source

_ARRAY = re.compile(r"([xy])_(train|test|val)(?:id|idation)?", re.IGNORECASE)
_OF_GENERATED_DATA = {"x_train": "image", "y_train": "label"}  # as DeepMind and Wang et al. publish
_CHANNELS = (1, 3)
_ROUNDING = 1e-4  # by which arithmetic may have left a pixel outside its range
_DARKEST_BYTES = 16  # whole numbers that never exceed this are levels of some other scale
_ROWS_AT_ONCE = 1024  # images; a float copy of them all could be eight times the file's size


class Npz(DataSettings):
    """NumPy arrays named x_train, y_train, x_test and y_test."""

    path: str
    pixel_range: PixelRange | None = None  # black and white, unless bytes or floats in [0,1]
    augment: Augment = False

    def read(self) -> Source:
        file = only_npz_in(existing(self.path, may_be_file=True))
        return source_of(read_arrays(file, self.pixel_range), self.image_size)

    def training_images(self) -> tuple[Labelled, list[str]]:
        # Without the copies that a division makes, since such files hold millions of images.
        found = read_arrays(only_npz_in(existing(self.path, may_be_file=True)), self.pixel_range)
        if found.train is None:
            raise InputError(f"data: {self.path} has no training split")
        return at_size(found.train, self.image_size), found.class_names


def source_of(found: Found, side: int | None) -> Source:
    """Make a source whose run ids depend on its pixels and labels, however they were stored."""
    content = [part for split in (found.train, found.test) if split for part in split.content()]
    train, validation, test = (
        split and at_size(split, side) for split in (found.train, found.validation, found.test)
    )
    return local_source(found._replace(train=train, validation=validation, test=test), content)


def at_size(split: Labelled, side: int | None) -> Labelled:
    """Return the split with square images of that side."""
    return Labelled(resized(split.images, side), split.labels)


def only_npz_in(path: Path) -> Path:
    """Return the file itself, or the one .npz file of a folder."""
    if path.is_file():
        return path
    files = [file for file in path.glob("*.npz") if not file.name.startswith(".")]
    if len(files) != 1:
        raise InputError(f"data.path: {path} holds {len(files)} .npz files. Name the one to read")
    return files[0]


def read_arrays(file: Path, pixel_range: tuple[float, float] | None = None) -> Found:
    """Read the splits of an .npz file. Nothing in it is unpickled."""
    stored = _load(file)
    names = [name for name in ("train", "val", "test") if f"x_{name}" in stored]
    low, high = pixel_range or _pixel_range({f"x_{name}": stored[f"x_{name}"] for name in names})
    classes = np.unique(_label_values(stored[f"y_{names[0]}"], f"y_{names[0]}"))
    splits: dict[str, Labelled] = {}
    worst_rounding = 0.0
    for name in names:
        pixels = _channels_last(stored[f"x_{name}"], f"x_{name}")
        images, rounding = _as_bytes(pixels, low, high, f"x_{name}")
        worst_rounding = max(worst_rounding, rounding)
        labels = _class_numbers(stored[f"y_{name}"], classes, f"y_{name}")
        if len(labels) != len(images):
            raise InputError(
                f"data: x_{name} has {len(images)} images, but y_{name} has {len(labels)} labels"
            )
        splits[name] = Labelled(images, labels)
        if images.shape[1:] != splits[names[0]].images.shape[1:]:
            shapes = f"{stored[f'x_{names[0]}'].shape} and {stored[f'x_{name}'].shape}"
            raise InputError(
                f"data: x_{names[0]} and x_{name} hold images of different shapes: {shapes}"
            )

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


def _load(file: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(file) as archive:
            gib = sum(_declared_bytes(archive, member) for member in archive.infolist()) / 2**30
        if gib > MOST_GIB:
            raise InputError(f"data: {file} holds {gib:.0f} GiB, over the limit of {MOST_GIB}")
        with np.load(file, allow_pickle=False) as arrays:
            found = list(arrays)
            if set(found) == set(_OF_GENERATED_DATA.values()):
                names = _OF_GENERATED_DATA
            else:
                matches = filter(None, map(_ARRAY.fullmatch, found))
                names = {f"{match[1]}_{match[2]}".lower(): match[0] for match in matches}
            stored = {ours: arrays[theirs] for ours, theirs in names.items()}
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise InputError(f"data: {file} is not a readable .npz of plain arrays: {error}") from None
    splits = {name.partition("_")[2] for name in stored}
    if len(found) > len(stored) or not stored:  # another array may be a split under another name
        splits |= {"train", "test"}
    wanted = [f"{kind}_{split}" for split in sorted(splits, reverse=True) for kind in "xy"]
    if missing := ", ".join(name for name in wanted if name not in stored):
        raise InputError(f"data: {file} lacks {missing}. It holds {', '.join(found) or 'nothing'}")
    for name, array in stored.items():
        if not array.size or not array.ndim:
            raise InputError(f"data: {name} in {file} is empty")
        if name.startswith("x") and array.dtype.kind not in "buif":
            raise InputError(f"data: {name} in {file} holds {array.dtype}, which are not pixels")
    return stored


def _declared_bytes(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> int:
    # NumPy allocates what an array's header declares, whatever the file holds.
    if not member.filename.endswith(".npy"):
        return member.file_size
    with archive.open(member) as stream:
        if np.lib.format.read_magic(stream) == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
        else:
            shape, _, dtype = np.lib.format.read_array_header_2_0(stream)
    return math.prod(shape) * dtype.itemsize


def _pixel_range(images: dict[str, np.ndarray]) -> tuple[float, float]:
    # Whole numbers are bytes, and anything else is in [0,1].
    are_whole = {array.dtype.kind in "ui" for array in images.values()}
    if len(are_whole) > 1:
        kinds = " and ".join(f"{name} holds {array.dtype}" for name, array in images.items())
        raise InputError(f"data: {kinds}. Store both alike, or set data.pixel_range=[LOW, HIGH]")
    if are_whole == {False}:
        return 0, 1
    brightest = max(array.max() for array in images.values())
    if brightest <= _DARKEST_BYTES:
        raise InputError(
            f"data: no pixel exceeds {brightest}, so as bytes the images are black. Say what black "
            f"and white are, as in data.pixel_range=[0, {brightest or 1}]"
        )
    return 0, 255


def _channels_last(images: np.ndarray, name: str) -> np.ndarray:
    if images.ndim == 3:
        return images[..., None]
    if images.ndim == 4:
        is_first = images.shape[1] in _CHANNELS
        is_last = images.shape[3] in _CHANNELS
        if is_first != is_last:
            return images.transpose(0, 2, 3, 1) if is_first else images
    raise InputError(
        f"data: {name} has the shape {images.shape}. Expected N×H×W, N×C×H×W or N×H×W×C, with 1 or "
        "3 channels and images that are larger than that"
    )


def _as_bytes(images: np.ndarray, low: float, high: float, name: str) -> tuple[np.ndarray, float]:
    """Return the pixels as bytes, and the most that one was rounded by, in levels."""
    least = float(images.min())
    most = float(images.max())
    slack = _ROUNDING * (high - low)
    if not low - slack <= least <= most <= high + slack:
        raise InputError(
            f"data: the pixels of {name} run from {least:g} to {most:g}, outside [{low:g}, "
            f"{high:g}]. Store them without normalisation, or set data.pixel_range=[LOW, HIGH]"
        )
    if images.dtype == np.uint8 and (low, high) == (0, 255):
        return np.ascontiguousarray(images), 0.0
    result = np.empty(images.shape, np.uint8)
    rounding = 0.0
    for start in range(0, len(images), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        levels = (images[rows].astype(np.float64) - low) * (255 / (high - low))
        result[rows] = np.rint(levels)
        rounding = max(rounding, float(np.abs(levels - result[rows]).max()))
    return result, rounding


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
