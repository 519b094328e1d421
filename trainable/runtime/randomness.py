"""Random streams. Each is a function of the seed, its purpose and the epoch, so none is saved."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

CPU = torch.device("cpu")


def derived_seed(*key: object) -> int:
    """Return a seed that depends on nothing but the key."""
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:7])


def generator(*key: object, device: torch.device = CPU) -> torch.Generator:
    """Return a new random stream for the key, such as a seed, a purpose and an epoch."""
    return torch.Generator(device).manual_seed(derived_seed(*key))


@contextmanager
def seeded_globally(*key: object, device: torch.device = CPU) -> Iterator[None]:
    """Seed what initialisation and dropout draw from, and put the caller's state back after."""
    devices = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(devices, device_type=device.type if devices else "cuda"):
        torch.default_generator.manual_seed(derived_seed(*key))
        if devices:
            torch.get_device_module(device).manual_seed(derived_seed(*key))
        yield


class Randomness:
    """The one source that a method draws from."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self._seed = seed
        self._device = device
        self.start_epoch(-1)

    def start_epoch(self, epoch: int) -> None:
        self._on_device = generator(self._seed, "method", epoch, device=self._device)
        self._on_host = generator(self._seed, "coin", epoch)

    def uniform(self, shape: Sequence[int]) -> Tensor:
        return torch.rand(tuple(shape), generator=self._on_device, device=self._device)

    def normal(self, shape: Sequence[int]) -> Tensor:
        return torch.randn(tuple(shape), generator=self._on_device, device=self._device)

    def coin(self) -> float:
        """Draw one number from [0,1) on the host, so that branching on it stalls no GPU."""
        return float(torch.rand((), generator=self._on_host))


class HostDraws:
    """Draws from a generator on the host, so that every device attacks from the same starts."""

    def __init__(self, source: torch.Generator) -> None:
        self._source = source

    def uniform(self, shape: Sequence[int]) -> Tensor:
        return torch.rand(tuple(shape), generator=self._source)

    def normal(self, shape: Sequence[int]) -> Tensor:
        return torch.randn(tuple(shape), generator=self._source)
