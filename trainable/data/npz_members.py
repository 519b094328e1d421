"""The arrays of an .npz file, read a few rows at a time. Nothing in it is unpickled."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np

from blacksmith.common.errors import InputError


class Member:
    """One array of an .npz file. Its slices are read fastest in their order."""

    def __init__(self, file: Path, archive: zipfile.ZipFile, name: str) -> None:
        self._file = file
        with explaining_npz_errors(file):
            self._stream = archive.open(name)
            if np.lib.format.read_magic(self._stream) == (1, 0):
                header = np.lib.format.read_array_header_1_0(self._stream)
            else:
                header = np.lib.format.read_array_header_2_0(self._stream)
            self.shape, self._is_by_columns, self.dtype = header
            self._start = self._stream.tell()
            if self.dtype.hasobject:
                raise ValueError(f"{name} holds Python objects")
            declared = math.prod(self.shape) * self.dtype.itemsize
            if self._start + declared > archive.getinfo(name).file_size:
                raise ValueError(f"{name} holds less than its header says")

    def __getitem__(self, rows: slice) -> np.ndarray:
        if self._is_by_columns:  # Fortran's order spreads each row over the whole file
            return self.whole[rows]
        first, end, _ = rows.indices(self.shape[0])
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        with explaining_npz_errors(self._file):
            self._stream.seek(self._start + first * row_bytes)
            content = self._stream.read((end - first) * row_bytes)
            return np.frombuffer(content, self.dtype).reshape(end - first, *self.shape[1:])

    @cached_property
    def whole(self) -> np.ndarray:
        with explaining_npz_errors(self._file):
            self._stream.seek(0)
            return np.lib.format.read_array(self._stream, allow_pickle=False)


@contextmanager
def explaining_npz_errors(file: Path) -> Iterator[None]:
    """Turn the errors of a damaged archive into a message that names it."""
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, ValueError, EOFError) as error:
        raise InputError(f"data: {file} is not a readable .npz of plain arrays: {error}") from None
