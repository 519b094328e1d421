"""Files of decoded images: written once, and then shared by all the runs of a node."""

import fcntl
import math
import os
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from blacksmith.common.errors import InputError
from blacksmith.trainable.runtime.watchdog import note_progress

_SYNC_SECONDS = 2  # the most work that an interruption loses
_LOCK_POLL_SECONDS = 0.2

PiecesFrom = Callable[[int], Iterable[np.ndarray]]  # the rows from that one on


class CacheFile:
    """An array of bytes in a file.

    Rows are read through the system's page cache, which holds them once for all processes. A
    memory map would count towards each process's size, and keep page tables for all that it read.
    """

    def __init__(self, path: Path, shape: tuple[int, ...]) -> None:
        self.path = path
        self.shape = shape
        self._row_bytes = math.prod(shape[1:])

    def __reduce__(self) -> tuple[Any, ...]:
        return CacheFile, (self.path, self.shape)

    def is_whole(self) -> bool:
        return self.path.is_file() and self.path.stat().st_size == math.prod(self.shape)

    def write(self, pieces_from: PiecesFrom) -> None:
        """Write what the file lacks, or wait for another process that is doing so."""
        if self.is_whole():
            return
        with explaining_cache_errors(self.path.parent), self._alone():
            if not self.is_whole():
                self._append(pieces_from)

    def read(self, rows: np.ndarray) -> np.ndarray:
        result = np.empty((len(rows), *self.shape[1:]), np.uint8)
        self.read_ahead(rows)  # so that a disk works on all of them at once
        for target, row in zip(result, rows.tolist(), strict=True):
            if os.preadv(self.descriptor, [target], row * self._row_bytes) != self._row_bytes:
                raise InputError(f"data: {self.path} has been cut short. Run the command again")
        return result

    def read_ahead(self, rows: np.ndarray) -> None:
        """Have the system fetch these rows in the background. macOS takes no such advice."""
        if hasattr(os, "posix_fadvise"):
            size = self._row_bytes
            for row in rows.tolist():
                os.posix_fadvise(self.descriptor, row * size, size, os.POSIX_FADV_WILLNEED)

    @cached_property
    def descriptor(self) -> int:
        """The open file, with a shared lock that tells other launches not to delete it."""
        with explaining_cache_errors(self.path.parent):
            descriptor = os.open(self.path, os.O_RDONLY)
            weakref.finalize(self, os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_SH)
        return descriptor

    @contextmanager
    def _alone(self) -> Iterator[None]:
        with self.path.with_suffix(".lock").open("ab") as lock:
            while not can_lock(lock):
                note_progress()
                time.sleep(_LOCK_POLL_SECONDS)
            yield

    def _append(self, pieces_from: PiecesFrom) -> None:
        # An unfinished file is named for the number of its rows that have surely reached the disk.
        def partial_with(rows: int) -> Path:
            return self.path.with_suffix(f".{rows}.partial")

        partial = next(self.path.parent.glob(f"{self.path.stem}.*.partial"), partial_with(0))
        with partial.open("ab") as file:
            rows = min(int(partial.suffixes[-2][1:]), file.tell() // self._row_bytes)
            file.truncate(rows * self._row_bytes)
            synced = time.monotonic()
            for piece in pieces_from(rows):
                file.write(piece.tobytes())
                rows += len(piece)
                if rows == self.shape[0] or time.monotonic() - synced >= _SYNC_SECONDS:
                    file.flush()
                    os.fsync(file.fileno())
                    partial = partial.rename(partial_with(rows))
                    synced = time.monotonic()
        if rows != self.shape[0]:
            raise InputError("data: its files changed while they were read. Run the command again")
        partial.rename(self.path)


@dataclass(frozen=True)
class CachedImages:
    """Images of a file, in any order. Taking some of them reads nothing."""

    file: CacheFile
    file_marks: np.ndarray  # as `marks_of` gives them
    rows: np.ndarray | None = None  # their places in the file; None for all of them

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.file.shape[1:]

    def __len__(self) -> int:
        return self.file.shape[0] if self.rows is None else len(self.rows)

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        return self.file.read(self.places(rows))

    def take(self, rows: np.ndarray | slice) -> "CachedImages":
        return replace(self, rows=self.places(rows))

    def marks(self) -> np.ndarray:
        return self.file_marks if self.rows is None else self.file_marks[self.rows]

    def read_ahead(self, rows: np.ndarray) -> None:
        self.file.read_ahead(self.places(rows))

    def places(self, rows: np.ndarray | slice) -> np.ndarray:
        """Return where in the file these images are."""
        if self.rows is not None:
            return self.rows[rows]
        return np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows


def can_lock(file: Any) -> bool:
    """Lock an open file for this process alone, until it is closed, if no other has a lock."""
    with suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return True
    return False


@contextmanager
def explaining_cache_errors(folder: Path) -> Iterator[None]:
    """Turn an error of the cache's disk into a message that says what to do."""
    try:
        yield
    except OSError as error:
        raise InputError(
            f"data: cannot use {folder} for the decoded images: {error.strerror or error}. Set "
            "BLACKSMITH_CACHE to another folder, or mend that and run the command again"
        ) from None
