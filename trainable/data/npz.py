"""Images and labels as NumPy arrays in one .npz file."""

import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trainable.data.images import MOST_GIB, resized
from trainable.data.settings import Npz
from trainable.data.source import Labelled, Source, local_source
from trainable.errors import InputError

_NAMES = ("x_train", "y_train", "x_test", "y_test")
_CHANNELS = (1, 3)
_ROUNDING = 1e-4  # by which arithmetic may have left a pixel outside its range
_DARKEST_BYTES = 16  # whole numbers that never exceed this are levels of some other scale
_ROWS_AT_ONCE = 1024  # images; a float copy of them all could be eight times the file's size


class Arrays(NamedTuple):
    """What an .npz file holds, with its pixels as bytes and its labels as class numbers."""

    train: Labelled
    test: Labelled | None
    class_names: list[str]
    notes: list[str]


def read_npz(path: Path, settings: Npz) -> Source:
    """The user's arrays as a data set."""
    return source_of(read_arrays(only_npz_in(path), settings.pixel_range), settings.image_size)


def source_of(arrays: Arrays, side: int | None) -> Source:
    """The same pixels and labels give the same run ids, however they were stored."""
    content = arrays.train.content() + (arrays.test.content() if arrays.test else [])
    train = at_size(arrays.train, side)
    test = at_size(arrays.test, side) if arrays.test else None
    return local_source(train, test, arrays.class_names, content, arrays.notes)


def at_size(split: Labelled, side: int | None) -> Labelled:
    """The split with square images of that side."""
    return Labelled(resized(split.images, side), split.labels)


def only_npz_in(path: Path) -> Path:
    """The file itself, or the one .npz file of a folder."""
    if path.is_file():
        return path
    files = [file for file in path.glob("*.npz") if not file.name.startswith(".")]
    if len(files) != 1:
        raise InputError(f"data.path: {path} holds {len(files)} .npz files. Name the one to read")
    return files[0]


def read_arrays(file: Path, pixel_range: tuple[float, float] | None = None) -> Arrays:
    """Nothing in the file is unpickled."""
    stored = _load(file)
    names = ["train", "test"] if "x_test" in stored else ["train"]
    low, high = pixel_range or _pixel_range({f"x_{name}": stored[f"x_{name}"] for name in names})
    classes = np.unique(_label_values(stored["y_train"], "y_train"))
    splits = []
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
        splits.append(Labelled(images, labels))
    train = splits[0]
    test = splits[1] if len(splits) > 1 else None
    if test and test.images.shape[1:] != train.images.shape[1:]:
        shapes = f"{stored['x_train'].shape} and {stored['x_test'].shape}"
        raise InputError(f"data: x_train and x_test hold images of different shapes: {shapes}")

    class_names = list(map(str, classes))
    notes = []
    if worst_rounding > 0.25:
        notes.append("The pixels are rounded to 256 levels")
    if classes.dtype.kind != "U" and classes.tolist() != list(range(len(classes))):
        notes.append(f"The labels {classes[0]} to {classes[-1]} are numbered again from 0")
    return Arrays(train, test, class_names, notes)


def _load(file: Path) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(file) as archive:
            gib = sum(member.file_size for member in archive.infolist()) / 2**30
        if gib > MOST_GIB:
            raise InputError(f"data: {file} holds {gib:.0f} GiB, over the limit of {MOST_GIB}")
        with np.load(file, allow_pickle=False) as arrays:
            found = list(arrays)
            stored = {name.lower(): arrays[name] for name in found if name.lower() in _NAMES}
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise InputError(f"data: {file} is not a readable .npz of plain arrays: {error}") from None
    is_only_training = len(found) == 2 and set(stored) == set(_NAMES[:2])
    if len(stored) < len(_NAMES) and not is_only_training:
        missing = ", ".join(name for name in _NAMES if name not in stored)
        raise InputError(f"data: {file} lacks {missing}. It holds {', '.join(found) or 'nothing'}")
    for name, array in stored.items():
        if not array.size or not array.ndim:
            raise InputError(f"data: {name} in {file} is empty")
        if name.startswith("x") and array.dtype.kind not in "buif":
            raise InputError(f"data: {name} in {file} holds {array.dtype}, which are not pixels")
    return stored


def _pixel_range(images: dict[str, np.ndarray]) -> tuple[float, float]:
    """Whole numbers are bytes, and anything else is in [0,1]."""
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
    """Also returns the most that a pixel was rounded by, in levels."""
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
    """One whole number or one word for each image."""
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
