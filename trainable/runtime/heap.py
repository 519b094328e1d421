"""Lets each pass on a CPU use the memory that the last one freed.

glibc gives freed pages back at once, and the kernel then zeroes new ones for the next pass, which
is slow for a ResNet's large activations.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
# As mallopt numbers them.
_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3
_NEVER = -1
# In bytes. glibc's own thresholds grow towards these, but any call of mallopt stops that.
_USUAL_MMAP = 32 * 2**20
_USUAL_TRIM = 64 * 2**20


@contextmanager
def freed_memory_kept(device: torch.device) -> Iterator[None]:
    """Have glibc keep freed memory until the block ends. Elsewhere, this does nothing."""
    if _GLIBC is None or device.type != "cpu":
        yield
        return
    _GLIBC.mallopt(_MMAP_THRESHOLD, _USUAL_MMAP)  # keeping larger blocks too raises the peak by 3%
    _GLIBC.mallopt(_TRIM_THRESHOLD, _NEVER)
    try:
        yield
    finally:
        _GLIBC.mallopt(_TRIM_THRESHOLD, _USUAL_TRIM)
        _GLIBC.malloc_trim(0)
