"""fp32 that is fp32. PyTorch may round its products to TF32 or bf16, and says nothing of it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch


@contextmanager
def exact_fp32() -> Iterator[None]:
    """Keep all bits of fp32 within the block, whatever any code or variable has asked for."""
    backends: Any = torch.backends
    kernels = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    kernels += [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
    with ExitStack() as restore:
        for kernel in kernels:
            restore.callback(setattr, kernel, "fp32_precision", kernel.fp32_precision)
        # PyTorch has older switches too, and raises an error wherever the two kinds disagree.
        _switch(
            restore,
            torch.get_float32_matmul_precision,
            torch.set_float32_matmul_precision,
            "highest",
        )
        _switch(
            restore,
            partial(getattr, backends.cudnn, "allow_tf32"),
            partial(setattr, backends.cudnn, "allow_tf32"),
            False,
        )
        for kernel in kernels:
            kernel.fp32_precision = "ieee"
        yield


def _switch(
    restore: ExitStack, read: Callable[[], Any], write: Callable[[Any], None], value: Any
) -> None:
    with suppress(RuntimeError):  # it cannot be read once a program has used the newer kind
        restore.callback(write, read())
    write(value)
