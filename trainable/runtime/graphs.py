"""CUDA graphs, which repeat a piece of work's kernels without running its Python."""

import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from blacksmith.common.words import first_line
from blacksmith.trainable.runtime.gpu import fault_of

EAGER_SWITCH = "BLACKSMITH_EAGER"
SPOILT_BEFORE = "an earlier try left its process unable to use the GPU"
CHECKS = 2  # later inputs on which a graph must do what the eager work does
# Of the change that the eager work makes. A GPU's sums do not repeat, and 16 bits magnify that.
TOLERANCE = 0.05
_WAIT_WARNING = "called a synchronizing CUDA operation"
_eager_because: ContextVar[str | None] = ContextVar("eager_because", default=None)


class CannotReplay(Exception):
    """A graph would not do what the work does. The text says why."""


class Graph(NamedTuple):
    """Captured work. Each replay writes into the same `result`, which other graphs may reuse."""

    replay: Callable[[], None]
    result: Any


class Graphs(ABC):
    """Makes graphs that never run at the same time, and so share their memory."""

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def in_use(self) -> AbstractContextManager[None]:
        """Wrap all warm-ups, captures and replays."""
        return nullcontext()

    @abstractmethod
    def warm_up(self, work: Callable[[], Any]) -> tuple[Any, bool]:
        """Do the work eagerly. Return its result, and whether it waited for the device."""

    @abstractmethod
    def capture(self, work: Callable[[], Any], generators: Sequence[torch.Generator] = ()) -> Graph:
        """Run the work's Python, and record its kernels in place of running them."""

    @abstractmethod
    def release(self) -> None:
        """Give back the memory of the graphs so far, of which none may be left."""

    def cause_of(self, error: Exception) -> str:
        """Say why work stays eager after this error. One that has spoilt the process is raised."""
        if fault_of(self.device) is not None:
            raise error
        if isinstance(error, CannotReplay):
            return str(error)
        return f"its graph raised {type(error).__name__}: {first_line(error)}"


class CudaGraphs(Graphs):
    """The graphs of an NVIDIA GPU."""

    def __init__(self, device: torch.device) -> None:
        super().__init__(device)
        self._pool = torch.cuda.graph_pool_handle()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        # The default stream cannot be captured, and cuBLAS sets each stream up on its first use.
        own = _side_stream(torch.cuda.current_device())
        usual = torch.cuda.current_stream()
        own.wait_stream(usual)
        try:
            with torch.cuda.stream(own):
                yield
        finally:
            usual.wait_stream(own)

    def warm_up(self, work: Callable[[], Any]) -> tuple[Any, bool]:
        with warnings.catch_warnings(record=True, action="always") as seen, _on_a_wait("warn"):
            result = work()
        return result, any(_WAIT_WARNING in str(warning.message) for warning in seen)

    def capture(self, work: Callable[[], Any], generators: Sequence[torch.Generator] = ()) -> Graph:
        graph = torch.cuda.CUDAGraph()
        # torch raises before it would wait. CUDA's own error would leave the generators unusable.
        with warnings.catch_warnings(action="ignore"), _on_a_wait("error"):
            for generator in generators:
                graph.register_generator_state(generator)  # torch 2.14 no longer needs this
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                result = work()
            finally:
                graph.capture_end()
        return Graph(graph.replay, result)

    def release(self) -> None:
        self._pool = torch.cuda.graph_pool_handle()  # one whose last graph is gone cannot be reused
        torch.cuda.empty_cache()


GRAPHS: dict[str, type[Graphs]] = {"cuda": CudaGraphs}  # by the device's type


def graphs_for(device: torch.device) -> Graphs | None:
    """Return a maker of graphs, or None if the device has none or they are switched off."""
    if device.type not in GRAPHS or why_switched_off():
        return None
    return GRAPHS[device.type](device)


def why_switched_off() -> str | None:
    """Say why no work may be captured now, if that is so."""
    if os.environ.get(EAGER_SWITCH, "0") not in ("", "0"):
        return f"{EAGER_SWITCH} is set"
    return _eager_because.get()


@contextmanager
def eager_because(cause: str | None) -> Iterator[None]:
    """Capture nothing within the block, unless the cause is None."""
    token = _eager_because.set(cause or _eager_because.get())
    try:
        yield
    finally:
        _eager_because.reset(token)


def distance(firsts: Sequence[Tensor], seconds: Sequence[Tensor]) -> Tensor:
    """Return the summed absolute differences, in which a few flipped signs count for little."""
    gaps = [
        (first.float().nan_to_num(0, 0, 0) - second.float().nan_to_num(0, 0, 0)).abs().sum()
        for first, second in zip(firsts, seconds, strict=True)
    ]
    return torch.stack(gaps).sum()


@cache
def _side_stream(device_number: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device_number)


@contextmanager
def _on_a_wait(action: str) -> Iterator[None]:
    before = torch.cuda.get_sync_debug_mode()
    torch.cuda.set_sync_debug_mode(action)
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode(before)
