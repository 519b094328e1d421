"""The images of Parquet files, read a few rows at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from blacksmith.common.errors import InputError
from blacksmith.trainable.data.images import Encoded

_ROWS_AT_ONCE = 128
_BLOCK_BYTES = 2**20


@dataclass(frozen=True)
class ImageColumn:
    """Some rows of a column of images, in the files' order."""

    column: str
    files: Sequence[Path]
    file_numbers: np.ndarray  # of each image
    rows: np.ndarray  # of each image, in its file

    @classmethod
    def whole(cls, column: str, files: Sequence[Path], counts: Sequence[int]) -> Self:
        numbers = np.repeat(np.arange(len(files)), np.array(counts, int))
        return cls(column, files, numbers, np.concatenate(list(map(np.arange, [0, *counts]))))

    def take(self, rows: list[int]) -> Self:
        return replace(self, file_numbers=self.file_numbers[rows], rows=self.rows[rows])

    def name_of(self, image: int) -> str:
        return f"row {self.rows[image]} of {self.files[self.file_numbers[image]]}"

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Encoded]:
        for number in np.unique(self.file_numbers):
            wanted = set(self.rows[self.file_numbers == number].tolist())
            file = self.files[number]
            with opened(file) as parquet:
                batches = parquet.iter_batches(_ROWS_AT_ONCE, columns=[self.column])
                images = (image for batch in batches for image in batch[0].to_pylist())
                for row, image in enumerate(images):
                    if row in wanted:
                        yield Encoded(f"row {row} of {file}", (image or {}).get("bytes") or b"")


@contextmanager
def opened(file: Path) -> Iterator[pq.ParquetFile]:
    """Open a file so that it is read by pages, and not by whole row groups."""
    try:
        with pq.ParquetFile(file, buffer_size=_BLOCK_BYTES, pre_buffer=False) as parquet:
            yield parquet
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"data: {file} is not a readable Parquet file: {error}") from None


def blocks_of(file: Path) -> Iterator[bytes]:
    """Yield a file's bytes."""
    with file.open("rb") as stream:
        while block := stream.read(_BLOCK_BYTES):
            yield block
