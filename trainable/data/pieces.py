"""Goes through a data set of any size a piece at a time, in parallel and with progress."""

import hashlib
import math
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import Future
from datetime import timedelta
from itertools import islice
from typing import Any, Protocol, TypeVar

import numpy as np

from blacksmith.trainable.runtime.watchdog import note_progress

_PIECE_BYTES = 2**22
_MOST_PROCESSES = 32
_IDLE_SECONDS = 10  # after which a process ends, also if its parent has been killed
_NOTICE_SECONDS = 10

Given = TypeVar("Given")
Made = TypeVar("Made")
Piece = TypeVar("Piece", bound=Sized)


class Images(Protocol):
    """N×H×W×C bytes, in memory or in a file. A slice of them is an array."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: Any, /) -> np.ndarray: ...


def rows_in_piece(shape: tuple[int, ...]) -> int:
    """Return how many rows of an array of bytes are handled at once."""
    return max(1, _PIECE_BYTES // math.prod(shape[1:]))


def pieces_of(images: Images, start: int = 0, step: int | None = None) -> Iterator[np.ndarray]:
    """Yield the images from row `start` on, by default a few megabytes at a time."""
    step = step or rows_in_piece(images.shape)
    for row in range(start, images.shape[0], step):
        yield np.ascontiguousarray(images[row : row + step])


def batched(items: Iterable[Given], size: int) -> Iterator[list[Given]]:
    """Yield the items in lists of that size, and the rest in a last one."""
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def sha256_of(blocks: Iterable[Any]) -> bytes:
    """Return the digest of what the blocks of bytes give when they are joined."""
    whole = hashlib.sha256()
    for block in blocks:
        whole.update(block)
    return whole.digest()


def marks_of(images: np.ndarray) -> np.ndarray:
    """Return a number for each image, which only images with the same pixels share."""
    digests = (hashlib.sha256(image.tobytes()).digest()[:8] for image in images)
    return np.frombuffer(b"".join(digests), np.uint64)


def in_parallel(function: Callable[[Given], Made], pieces: Iterable[Given]) -> Iterator[Made]:
    """Map in order, on every CPU. Only a few pieces are in memory at any time."""
    # Threads gain nothing on small images. Python's own pool would run the user's program again.
    from joblib.externals import loky

    processes = min(loky.cpu_count(), _MOST_PROCESSES)
    with loky.ProcessPoolExecutor(processes, timeout=_IDLE_SECONDS) as pool:
        pending: deque[Future[Made]] = deque()
        for piece in pieces:
            pending.append(pool.submit(function, piece))
            if len(pending) > 2 * processes:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def with_progress(
    pieces: Iterable[Piece], doing: str, total: int, start: int = 0
) -> Iterator[Piece]:
    """Pass the pieces on, and say now and then how far a long pass has come."""
    began = noticed = time.monotonic()
    done = start
    for piece in pieces:
        yield piece
        note_progress()
        done += len(piece)
        if (now := time.monotonic()) - noticed >= _NOTICE_SECONDS:
            noticed = now
            left = timedelta(seconds=round((now - began) * (total - done) / (done - start)))
            say(f"{doing}: {done:,} of {total:,}, about {left} left")


def say(line: str) -> None:
    """Tell the user what is being done with their data."""
    print(f"data: {line}", file=sys.stderr, flush=True)
