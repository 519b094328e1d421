"""Sees whether a piece of work has changed anything in Python, which its graph would not repeat."""

import random
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from blacksmith.trainable.runtime.graphs import CannotReplay
from blacksmith.trainable.user_code.fingerprint import Fingerprint, is_library

Place = tuple[nn.Module, str]  # of a buffer: its module and its name
_is_library = cache(is_library)


class PythonState(Fingerprint):
    """All that can be reached from some named objects: attributes, closures, the user's globals.

    A tensor on the device counts by its place in memory, and not by its numbers.
    """

    def __init__(
        self, roots: Mapping[str, Any], device: torch.device, ignored: Collection[Any] = ()
    ) -> None:
        super().__init__(object)
        self._device = device
        self._numbers |= {id(value): -1 for value in ignored}
        self._found: list[Tensor] = []
        self._gradients: list[tuple[Tensor, Tensor | None]] = []
        self.buffers: dict[Place, Tensor] = {}
        self.tensors: dict[str, list[Tensor]] = {}  # by root, with the buffers
        self._contents = {"the host's random numbers": self._described(_host_draws(device))}
        for name, root in roots.items():
            self._found = self.tensors[name] = []
            self._contents[name] = self._described(root)

    def change_from(self, before: "PythonState") -> str | None:
        """Return the name of the first root that is not as it was."""
        names = self._contents | before._contents
        return next((n for n in names if self._contents.get(n) != before._contents.get(n)), None)

    def refuse_change_from(self, before: "PythonState") -> None:
        if name := self.change_from(before):
            raise CannotReplay(f"its Python changes {name}")

    def bind_again(self) -> None:
        """Give each buffer its tensor back, and each tensor its gradient, after half a step."""
        for place, buffer in self.buffers.items():
            setattr(*place, buffer)
        for tensor, gradient in self._gradients:
            tensor.grad = gradient

    def _described(self, value: Any) -> Any:
        if not (isinstance(value, Tensor) and value.device.type == self._device.type):
            return super()._described(value)
        self._found.append(value)
        gradient = None
        if value.is_leaf and value.requires_grad:
            gradient = value.grad
            self._gradients.append((value, gradient))
        return [id(value), value.data_ptr(), self._described(gradient)]

    def _of_module(self, module: nn.Module) -> Any:
        for name, buffer in module.named_buffers(recurse=False, remove_duplicate=False):
            self.buffers[module, name] = buffer
        # Each pass sets the mode that it needs. Most of the rest is empty tables of hooks.
        attributes = [
            (name, value)
            for name, value in vars(module).items()
            if name != "training" and not (isinstance(value, dict) and not value)
        ]
        return self._described((type(module), *attributes))

    def _of_other(self, value: Any) -> Any:
        if isinstance(value, nn.Module):
            return self._of_module(value)
        if isinstance(value, np.ndarray):  # of objects
            return self._described(value.tolist())
        with suppress(Exception):  # what cannot be pickled raises any kind
            parts = value.__reduce_ex__(4)
            if isinstance(parts, tuple):  # from the fourth on, they iterate over its items
                parts = (*parts[:3], *(list(items or ()) for items in parts[3:5]))
            return self._described(parts)
        # An iterator that hides its position may have moved, so it equals nothing.
        return object() if isinstance(value, Iterator) else id(value)

    def _is_users(self, module: str) -> bool:
        package = module.partition(".")[0]
        return package == "__main__" or not _is_library(package)


def _host_draws(device: torch.device) -> tuple[Any, ...]:
    of_torch = None if device.type == "cpu" else torch.get_rng_state()
    return hash(random.getstate()), np.random.get_state(), of_torch
