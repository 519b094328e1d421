"""Interleaved timings, so that a machine's moods hit every contender alike."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from blacksmith.trainable.runtime.hardware import Hardware


@dataclass(frozen=True)
class Scale:
    tiny: bool  # only to see that the benchmarks run
    rounds: int
    hardware: Hardware
    data: str | None = None  # Parquet images of 32×32 for the attacks, in place of digits

    @property
    def precisions(self) -> list[str]:
        """fp32, and what `auto` resolves to where that differs."""
        return list(dict.fromkeys(["fp32", self.hardware.precision]))

    @property
    def on_gpu(self) -> bool:
        return self.hardware.device.type != "cpu"


def interleaved(
    contenders: Mapping[str, Callable[[], object]], scale: Scale, warm_up: bool = True
) -> dict[str, list[float]]:
    """Seconds in each round. Every other round runs in reverse order."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    for number in range(-int(warm_up and not scale.tiny), scale.rounds):
        for name in list(contenders)[:: -1 if number % 2 else 1]:
            scale.hardware.synchronize()
            started = time.perf_counter()
            contenders[name]()
            scale.hardware.synchronize()
            seconds[name] += [time.perf_counter() - started] * (number >= 0)
    return seconds


def spread(values: Sequence[float], unit: str = "", digits: int = 2) -> str:
    """The median, then the lowest and the highest."""
    middle, low, high = statistics.median(values), min(values), max(values)
    return f"{middle:.{digits}f}{unit} ({low:.{digits}f} to {high:.{digits}f})"


def ratio(top: Sequence[float], bottom: Sequence[float], digits: int = 2) -> str:
    return spread([a / b for a, b in zip(top, bottom, strict=True)], "×", digits)


def show(what: str, figure: str) -> None:
    print(f"  {what:62} {figure}", flush=True)
