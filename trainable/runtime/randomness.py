"""Random streams. Each is a function of the seed, its purpose and the epoch, so none is saved."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor

CPU = torch.device("cpu")
_COINS_AT_ONCE = 1024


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


def global_generator(device: torch.device) -> torch.Generator:
    """Return what dropout draws from on the CPU or on an NVIDIA GPU."""
    if device.type == "cuda":
        return torch.cuda.default_generators[torch.cuda.current_device()]
    return torch.default_generator


class Randomness:
    """The one source that a method draws from."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self._seed = seed
        self._device = device
        self._other_coins: Callable[[], float] | None = None
        self.start_epoch(-1)

    def start_epoch(self, epoch: int) -> None:
        self.on_device = generator(self._seed, "method", epoch, device=self._device)
        self._on_host = generator(self._seed, "coin", epoch)
        self._coins: list[float] = []
        self.coins_drawn = 0

    def uniform(self, shape: Sequence[int]) -> Tensor:
        return torch.rand(tuple(shape), generator=self.on_device, device=self._device)

    def normal(self, shape: Sequence[int]) -> Tensor:
        return torch.randn(tuple(shape), generator=self.on_device, device=self._device)

    def coin(self) -> float:
        """Draw one number from [0,1) on the host, so that branching on it stalls no GPU."""
        if self._other_coins is not None:
            return self._other_coins()
        self.coins_drawn += 1
        return self._coin_at(self.coins_drawn - 1)

    def coins_from_here(self) -> Callable[[int], float]:
        """Return a look at the coins that are still to be drawn, of which the next is 0."""
        first = self.coins_drawn
        return lambda place: self._coin_at(first + place)

    @contextmanager
    def coins_from(self, source: Callable[[], float]) -> Iterator[None]:
        self._other_coins = source
        try:
            yield
        finally:
            self._other_coins = None

    def _coin_at(self, place: int) -> float:
        while place >= len(self._coins):
            self._coins += torch.rand(_COINS_AT_ONCE, generator=self._on_host).tolist()
        return self._coins[place]


class HostDraws:
    """Draws from a generator on the host, so that every device attacks from the same starts."""

    def __init__(self, source: torch.Generator) -> None:
        self._source = source

    def uniform(self, shape: Sequence[int]) -> Tensor:
        return torch.rand(tuple(shape), generator=self._source)

    def normal(self, shape: Sequence[int]) -> Tensor:
        return torch.randn(tuple(shape), generator=self._source)
