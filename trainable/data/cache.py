"""Keeps a data set's decoded images on disk, with what was learned from reading them."""

import json
import math
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import PIL

from blacksmith.common.errors import InputError
from blacksmith.common.settings.identity import digest
from blacksmith.common.storage.store import cache_folder
from blacksmith.trainable.data.cache_files import (
    CachedImages,
    CacheFile,
    PiecesFrom,
    can_lock,
    explaining_cache_errors,
)
from blacksmith.trainable.data.pieces import (
    in_parallel,
    marks_of,
    pieces_of,
    say,
    sha256_of,
    with_progress,
)

LEAST_BYTES = 2**24  # of a data set's files or pixels. Less is read into memory at each launch
_MARK_BYTES = 8

Value = TypeVar("Value")


class Cache:
    """One data set's folder in the cache. A small data set has none, and nothing of it is kept."""

    def __init__(self, origin: dict[str, Any], state: Callable[[], Any]) -> None:
        """`origin` has the settings that say what is read, and `state` changes as the files do."""
        self._origin = origin
        self._state = state
        self._folder: Path | None = None
        self._has_room = False

    @classmethod
    def none(cls) -> Self:
        """Return a cache for reading that is not to be kept."""
        return cls({}, dict)

    @classmethod
    def of_files(cls, origin: dict[str, Any], files: Iterable[Path], *also: Any) -> Self:
        """Return the cache of these files as they are now. Any change to one gives another."""
        stamps = list(map(_stamp, files))
        state = digest([stamps, also])
        place = str(Path(origin["path"]).expanduser().resolve())
        self = cls(origin | {"path": place}, lambda: state)
        if sum(size for _, size, *_ in stamps) >= LEAST_BYTES:
            self._open()
        return self

    def make_room(self, count: int, image_shape: tuple[int, ...]) -> None:
        """Say how many images there are in all, and refuse them if the disk is too full."""
        size = count * math.prod(image_shape)
        if self._has_room or (self._folder is None and size < LEAST_BYTES):
            return
        folder = self._open()
        if missing := check_room(folder, size + count * _MARK_BYTES):
            say(f"decoding {count:,} images into {folder}, with {_in_gib(missing)} to go")
        self._has_room = True

    def images(
        self, name: str, shape: tuple[int, ...], pieces_from: PiecesFrom
    ) -> np.ndarray | CachedImages:
        """Return a split's images, and decode those that no earlier launch has."""
        if self._folder is None:
            return np.concatenate(list(pieces_from(0)))

        def decoded(start: int) -> Iterator[np.ndarray]:
            return with_progress(pieces_from(start), f"decoding {name} images", shape[0], start)

        def marked(start: int) -> Iterator[np.ndarray]:
            pieces = pieces_of(CachedImages(pixels, np.empty(0)), start)
            return with_progress(map(marks_of, pieces), "looking for repeats", shape[0], start)

        pixels = CacheFile(self._folder / f"{name}.bytes", shape)
        pixels.write(decoded)
        pixels.descriptor  # noqa: B018, since the file is in use from now on
        marks = CacheFile(self._folder / f"{name}-marks.bytes", (shape[0], _MARK_BYTES))
        marks.write(marked)
        return CachedImages(pixels, np.fromfile(marks.path, np.uint64))

    def remembered(self, name: str, compute: Callable[[], Value]) -> Value:
        """Return what a pass over the data gives. It is kept as JSON, so tuples become lists."""
        if self._folder is None:
            return compute()
        file = self._folder / f"{name}.json"
        with suppress(FileNotFoundError, ValueError):
            return json.loads(file.read_bytes())
        value = compute()
        with explaining_cache_errors(self._folder):
            unfinished = file.with_suffix(f".{uuid.uuid4().hex}")
            unfinished.write_text(json.dumps(value), "utf-8")
            unfinished.rename(file)
        return value

    def map(self, function: Callable[[Any], Value], pieces: Iterable[Any]) -> Iterator[Value]:
        """Map in order, and in parallel unless the data is small."""
        return map(function, pieces) if self._folder is None else in_parallel(function, pieces)

    def _open(self) -> Path:
        if self._folder is None:
            state = digest([self._state(), _decoder_version()])
            self._folder = open_entry(f"{digest(self._origin)}-{state}")
        return self._folder


def open_entry(name: str) -> Path:
    """Make a data set's folder, and delete those of its earlier states that nothing is reading."""
    root = cache_folder().absolute() / "decoded"
    with explaining_cache_errors(root):
        root.mkdir(0o700, parents=True, exist_ok=True)  # the images may be confidential
        (root / name).mkdir(exist_ok=True)
    for earlier in root.glob(f"{name.partition('-')[0]}-*"):
        if earlier.name != name:
            with suppress(OSError), ExitStack() as stack:
                files = (stack.enter_context(file.open("r+b")) for file in earlier.iterdir())
                if all(map(can_lock, files)):
                    shutil.rmtree(earlier)
    return root / name


def check_room(folder: Path, size: int, files: str = "*") -> int:
    """Return how many bytes these files lack of `size`, and refuse more than the disk has free."""
    missing = size
    for file in folder.glob(files):
        if file.suffix in (".bytes", ".partial"):
            with suppress(FileNotFoundError):  # another launch is writing it
                missing -= file.stat().st_size
    if missing > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"data: the decoded images need {_in_gib(missing)} in {folder.parent}, but its disk "
            f"has only {_in_gib(free)} free. Make room, set BLACKSMITH_CACHE to a folder on "
            "another disk, or set a smaller data.image_size"
        )
    return max(0, missing)


def _stamp(file: Path) -> tuple[str, int, int, int]:
    # Copying can keep a file's time of modification, but not that of its last change.
    with suppress(OSError):  # reading it will say what is wrong
        status = file.stat()
        return str(file.absolute()), status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return str(file), 0, 0, 0


@cache
def _decoder_version() -> list[str]:
    """Name all that could turn the same files into other bytes."""
    code = sha256_of(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
    return [code.hex(), PIL.__version__]


def _in_gib(size: int) -> str:
    return f"{size / 2**30:,.2f} GiB"
