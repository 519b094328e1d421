"""Copies cached images from the driver's node to another one, when a run there first needs them."""

import math
import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from blacksmith.trainable.data.cache import check_room, open_entry
from blacksmith.trainable.data.cache_files import CacheFile
from blacksmith.trainable.data.pieces import batched
from blacksmith.trainable.runtime.watchdog import note_progress

# Ray sends an answer of under 100 KiB straight to its caller, and not through its object store.
_BLOCK_BYTES = 96 * 2**10
_BLOCKS_AT_ONCE = 64


def send_cached_images_by_name() -> None:
    """Have Ray give workers the place of a cached file, and the node that it is on."""

    def named(file: CacheFile) -> tuple[Path, tuple[int, ...], str]:
        return file.path, file.shape, ray.get_runtime_context().get_node_id()

    ray.util.register_serializer(
        CacheFile, serializer=named, deserializer=lambda name: _DriversFile(*name)
    )


class _DriversFile(CacheFile):
    """A cached file as a worker sees it. All runs of a node, or of a shared cache, use one copy."""

    def __init__(self, path: Path, shape: tuple[int, ...], node: str) -> None:
        super().__init__(path, shape)
        self._node = node

    @cached_property
    def descriptor(self) -> int:
        if ray.get_runtime_context().get_node_id() == self._node:
            return super().descriptor
        folder = open_entry(self.path.parent.name)
        size = math.prod(self.shape)
        check_room(folder, size, f"{self.path.stem}.*")
        self._copy = CacheFile(folder / self.path.name, (size, 1))
        self._copy.write(self._pieces_from)
        return self._copy.descriptor

    def _pieces_from(self, start: int) -> Iterator[np.ndarray]:
        there = NodeAffinitySchedulingStrategy(self._node, soft=False)
        reader = (
            ray.remote(_Reader).options(num_cpus=0, scheduling_strategy=there).remote(self.path)
        )
        for offsets in batched(range(start, math.prod(self.shape), _BLOCK_BYTES), _BLOCKS_AT_ONCE):
            blocks = ray.get([reader.block_at.remote(offset) for offset in offsets])
            yield np.frombuffer(b"".join(blocks), np.uint8)
            note_progress()


class _Reader:
    def __init__(self, path: Path) -> None:
        self._file = path.open("rb")

    def block_at(self, offset: int) -> bytes:
        return os.pread(self._file.fileno(), _BLOCK_BYTES, offset)
