"""All that a training step changes, so that the step can be undone and compared."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from blacksmith.trainable.methods.base import Method
from blacksmith.trainable.runtime.graphs import TOLERANCE, CannotReplay, distance
from blacksmith.trainable.runtime.randomness import global_generator
from blacksmith.trainable.user_code.python_state import Place, PythonState

_ROUNDING = 2e-7  # of a value in fp32, which a step at a rate near 0 hardly exceeds


def python_state(method: Method) -> PythonState:
    """Return what the method's and the network's Python holds."""
    engine = method.engine
    roots = {"the network": engine.network, "its class or a global": type(method)}
    roots |= {f"self.{name}": value for name, value in vars(method).items() if name[0] != "_"}
    roots["the method"] = method
    return PythonState(roots, engine.hardware.device, ignored=[engine])


class Snapshot:
    """A copy of the tensors, the random streams and the counts as they are now."""

    def __init__(self, method: Method, python: PythonState) -> None:
        self._engine = engine = method.engine
        self.python = python
        parts = python.tensors | engine.tensors()
        self._tensors = {name: tensors for name, tensors in parts.items() if tensors}
        self._copies = {
            name: [tensor.detach().clone() for tensor in tensors]
            for name, tensors in self._tensors.items()
        }
        self._generators = [engine.randomness.on_device, global_generator(engine.hardware.device)]
        self._draws = [generator.get_state() for generator in self._generators]
        self._counts = self._counts_now()

    @torch.no_grad()
    def restore(self) -> None:
        self.python.bind_again()
        for name, tensors in self._tensors.items():
            for tensor, copy in zip(tensors, self._copies[name], strict=True):
                tensor.copy_(copy)
        for generator, state in zip(self._generators, self._draws, strict=True):
            generator.set_state(state)
        engine = self._engine
        engine.forward_passes, engine.backward_passes, engine.randomness.coins_drawn = self._counts

    @torch.no_grad()
    def refuse_other_end(self, start: "Snapshot") -> None:
        """Raise CannotReplay unless the state is now this one, beside its change from `start`."""
        draws = zip(self._generators, self._draws, strict=True)
        if not all(generator.get_state().equal(state) for generator, state in draws):
            raise CannotReplay("its graph draws other random numbers")
        if not torch.allclose(torch.tensor(self._counts), torch.tensor(self._counts_now())):
            raise CannotReplay("its graph takes other passes or coins")
        for name, now in self._tensors.items():
            size = distance(now, [tensor.new_zeros(()) for tensor in now])
            allowed = TOLERANCE * distance(now, start._copies[name]) + _ROUNDING * size
            if distance(now, self._copies[name]) > allowed:
                raise CannotReplay(f"its graph gives {name} other values")

    def _counts_now(self) -> tuple[float, float, int]:
        engine = self._engine
        return engine.forward_passes, engine.backward_passes, engine.randomness.coins_drawn


class Homes:
    """Fixed memory for the buffers to which a step assigns new tensors, as `self.mean = ...` does.

    A graph reads and writes the home. An eager step gets a copy, since it may keep what it gets.
    """

    def __init__(self) -> None:
        self._homes: dict[Place, Tensor] = {}

    def adopt_rebound(self, before: PythonState) -> bool:
        """Give a home to each buffer that is another tensor than before. Return whether any is."""
        rebound = {
            place: now.detach().clone()
            for place, earlier in before.buffers.items()
            if (now := getattr(*place)) is not earlier and now is not None
        }
        self._homes |= rebound
        for place, home in rebound.items():
            setattr(*place, home)
        return bool(rebound)

    @contextmanager
    def left(self) -> Iterator[None]:
        for place, home in self._homes.items():
            setattr(*place, home.clone())
        yield
        self.settle()

    @torch.no_grad()
    def settle(self) -> None:
        """Move each buffer's numbers into its home, and bind it to that again."""
        # All are copied first, since one's new value may be another's home.
        arrivals = {
            place: now.clone()
            for place, home in self._homes.items()
            if (now := getattr(*place)) is not None
            and now is not home
            and (now.shape, now.dtype) == (home.shape, home.dtype)
        }
        for place, value in arrivals.items():
            setattr(*place, self._homes[place].copy_(value))
