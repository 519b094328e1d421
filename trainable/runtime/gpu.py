"""Finds the machine's GPU, and finds out whether it can compute."""

import os
import socket
from contextlib import suppress

import torch

from blacksmith.common.errors import InputError
from blacksmith.common.words import first_line
from blacksmith.trainable.runtime.randomness import seeded_globally

GPU_TYPES = ("cuda", "mps")
_OUT_OF_MEMORY = (
    "out of memory",  # CUDA and MPS
    "_STATUS_ALLOC_FAILED",  # cuBLAS and cuDNN
    "DefaultCPUAllocator: can't allocate memory",
)


class UnusableGpu(InputError):
    """A GPU was granted or asked for, and torch cannot compute on it."""


def available_gpu() -> torch.device | None:
    """Return the GPU that torch offers. With a missing or old driver, it silently offers none."""
    found = torch.accelerator.current_accelerator(check_available=True)
    return torch.device(found.type) if found is not None and found.type in GPU_TYPES else None


def working_gpu() -> torch.device:
    """Return the GPU once it has done a small sum, or raise UnusableGpu with what to do."""
    device = available_gpu() or torch.device("cuda")
    if (fault := fault_of(device)) is None:
        return device
    build = f"built for CUDA {torch.version.cuda}" if torch.version.cuda else "built without CUDA"
    raise UnusableGpu(
        f"{socket.gethostname()} should compute on a GPU, but torch {torch.__version__}, {build}, "
        f"cannot: {fault}. Install a driver and a build of torch that suit this GPU, or ask for "
        "the CPU with `resources.gpu=0` or `--device cpu`"
    )


def fault_of(device: torch.device) -> str | None:
    """Say in torch's words why the device cannot compute, as after any CUDA fault."""
    try:
        # A draw, since a failed capture of a graph may spoil nothing but the generator.
        with seeded_globally(device=device):
            float(torch.rand(2, device=device).sum())
    except torch.OutOfMemoryError:  # it is only full
        return None
    except (RuntimeError, AssertionError) as error:  # a build without CUDA asserts
        return first_line(error).rstrip(".")
    return None


def has_spoilt_gpu() -> bool:
    """Return whether this process has a GPU on which it can no longer compute."""
    gpu = available_gpu()
    return gpu is not None and fault_of(gpu) is not None


def hide_gpus() -> None:
    """Hide the GPUs from a process on the CPU. Adam would otherwise open one that others hold."""
    os.environ["CUDA_VISIBLE_DEVICES"] = ""


def is_out_of_memory(error: BaseException) -> bool:
    """Tell by its text whether memory ran out. TorchScript drops even CUDA's error class."""
    has_sign = any(sign in str(error) for sign in _OUT_OF_MEMORY)
    return has_sign or isinstance(error, torch.OutOfMemoryError)


def free_cached_memory(device: torch.device) -> None:
    """Free PyTorch's cache, from which cuBLAS and cuDNN cannot take memory back."""
    if device.type in GPU_TYPES:
        torch.get_device_module(device).empty_cache()


def readings_of(device: torch.device) -> dict[str, float]:
    """Return what an NVIDIA GPU's driver says of its last second, for all processes on it."""
    readings = {}
    if device.type == "cuda":
        with suppress(Exception):  # NVML has its own errors, as for a part of a divided GPU
            readings["gpu_busy_percent"] = float(torch.cuda.utilization(device))
            readings["gpu_memory_mb"] = torch.cuda.device_memory_used(device) / 1e6
            readings["gpu_power_watts"] = torch.cuda.power_draw(device) / 1000
    return readings


def memory_of(device: torch.device) -> int | None:
    """Return the GPU's memory in bytes, or None where it has none of its own."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return torch.mps.recommended_max_memory() if device.type == "mps" else None
