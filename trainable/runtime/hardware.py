"""The device, the precision, and what a run records about both."""

import os
import platform
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from typing import Any, Self, TypeVar

import psutil
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from blacksmith.common.errors import InputError
from blacksmith.trainable.runtime.gpu import available_gpu, working_gpu
from blacksmith.trainable.runtime.randomness import CPU

ModuleT = TypeVar("ModuleT", bound=nn.Module)
_RECORDED_PACKAGES = ("blacksmith-sweeps", "torch", "timm", "numpy", "pyautoattack")


@dataclass(frozen=True)
class Hardware:
    """The device that a run computes on, and the precision that it computes in."""

    device: torch.device
    precision: str  # "fp32", "bf16" or "fp16"

    @classmethod
    def pick(cls, precision: str = "auto", device: str = "auto") -> Self:
        """Choose the hardware. `auto` is the GPU if there is one, and `gpu` never means the CPU."""
        gpu = None if device == "cpu" else available_gpu()
        if device in ("gpu", "cuda") or (gpu is not None and device in ("auto", gpu.type)):
            gpu = working_gpu()
        chosen = gpu or CPU
        if device not in ("auto", "gpu", chosen.type):
            choices = "auto or cpu" if gpu is None else f"auto, cpu or {gpu.type}"
            raise InputError(f"device '{device}' is not available here. Use {choices}")
        if precision == "auto":
            precision = "bf16" if has_bf16(chosen) else "fp32"
        return cls(chosen, precision)

    @contextmanager
    def autocast(self) -> Iterator[None]:
        is_half = self.precision != "fp32"
        # On a CPU, the backward pass of fused attention in 16 bits takes up to 3 times as long.
        is_plain = is_half and self.device.type == "cpu"
        with (
            sdpa_kernel(SDPBackend.MATH) if is_plain else nullcontext(),
            torch.autocast(
                self.device.type,
                self._half_type,
                enabled=is_half,
                # A copy cast without gradients must not serve a later pass that needs them.
                cache_enabled=torch.is_grad_enabled(),
            ),
        ):
            yield

    def weights_cast_once(self) -> AbstractContextManager[Any]:
        """Keep autocast's 16-bit copies of the weights for the whole block."""
        return torch.autocast(self.device.type, self._half_type, enabled=False)

    @property
    def _half_type(self) -> torch.dtype:
        return torch.bfloat16 if self.precision == "bf16" else torch.float16

    def place(self, module: ModuleT) -> ModuleT:
        if getattr(module, "memory_format", None) == torch.contiguous_format:
            return module.to(self.device)
        return module.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def synchronize(self) -> None:
        torch.get_device_module(self.device).synchronize()

    def describe(self) -> dict[str, Any]:
        if self.device.type == "cuda":
            name = torch.cuda.get_device_name(self.device)
        else:
            processor = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
            name = f"{self.device.type}: {processor}"
        return {
            "device": name,
            "threads": torch.get_num_threads(),
            "python": platform.python_version(),
            **{package: installed_version(package) for package in _RECORDED_PACKAGES},
        }


def has_bf16(device: torch.device) -> bool:
    """Return whether the hardware multiplies in bf16 itself. Emulation is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = torch.cpu.get_capabilities()
    return device.type == "cpu" and bool(features.get("avx512_bf16") or features.get("amx_bf16"))


class PeakMemory:
    """CUDA counts its own peak. Elsewhere we sample when activations are at their largest."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._process = psutil.Process()
        self.reset()

    def reset(self) -> None:
        self._peak = 0
        if self._device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(self._device)

    def sample(self) -> None:
        if self._device.type == "mps":
            self._peak = max(self._peak, torch.mps.current_allocated_memory())
        elif self._device.type == "cpu":
            self._peak = max(self._peak, self._process.memory_info().rss)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave what the block allocates out of the peak."""
        peak = self._bytes()
        yield
        self.reset()
        self._peak = peak

    def gib(self) -> float:
        return self._bytes() / 2**30

    def _bytes(self) -> int:
        if self._device.type == "cuda":
            return max(self._peak, torch.cuda.max_memory_allocated(self._device))
        return self._peak


def installed_version(package: str) -> str | None:
    """Return a package's version, or None if it is not installed."""
    try:
        return version(package)
    except PackageNotFoundError:  # Ray ships this package to workers without its metadata
        return None


def usable_cpus() -> int:
    """Count this process's CPU set, as Slurm or `taskset` gives one. macOS has no such sets."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
