"""A contender in a process of its own, so that its heap and its peak memory are its own too."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self

import torch

from benchmarks.timing import Scale

Work = Callable[[], Any]
_works: dict[int, Work] = {}  # in the contender's process


class Apart:
    def __init__(self, prepare: Callable[[], Work], scale: Scale) -> None:
        self._scale, spawn = scale, multiprocessing.get_context("spawn")
        # Each process takes seconds to import torch, and a tiny run measures nothing.
        self._pool = ThreadPoolExecutor(1) if scale.tiny else ProcessPoolExecutor(1, spawn)
        self._pool.submit(_prepare, id(self), prepare).result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown()

    def __call__(self) -> Any:
        return self._pool.submit(_work, id(self), self._scale).result()

    def peak_gib(self) -> float:
        return self._pool.submit(_peak_bytes, self._scale).result() / 2**30


def _prepare(key: int, prepare: Callable[[], Work]) -> None:
    _works[key] = prepare()


def _work(key: int, scale: Scale) -> Any:
    result = _works[key]()
    scale.hardware.synchronize()
    return result


def _peak_bytes(scale: Scale) -> int:
    if scale.hardware.device.type == "cuda":
        return torch.cuda.max_memory_allocated()
    # getrusage would give the parent's peak, which a child inherits.
    return 1024 * int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
