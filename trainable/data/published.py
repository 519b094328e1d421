"""Data sets that go by name: embedded in scikit-learn, or downloaded once into a cache."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from filelock import FileLock

from trainable.data.images import resized
from trainable.data.labelled import Labelled
from trainable.data.source import Source, published_source
from trainable.errors import InputError
from trainable.storage.cache import cache_folder

_DIGITS_TO_TRAIN_AND_VALIDATE = 1408 + 256
_STALL_SECONDS = 60  # without a byte, after which a download fails


def read_digits(side: int | None) -> Source:
    """The handwritten digits that come with scikit-learn."""
    from sklearn.datasets import load_digits  # a second to import, which workers never need

    digits = load_digits()
    grey = np.rint(digits.images * (255 / 16)).astype(np.uint8)[..., None]
    whole = Labelled(resized(grey, side), digits.target.astype(np.int64))
    train = whole.take(slice(_DIGITS_TO_TRAIN_AND_VALIDATE))
    test = whole.take(slice(_DIGITS_TO_TRAIN_AND_VALIDATE, None))
    return published_source(train, test, list("0123456789"))


def read_cifar(name: str, path: Path | None, side: int | None) -> Source:
    """torchvision checks the published checksum of each file before it unpickles any."""
    from torchvision import datasets

    kind = datasets.CIFAR10 if name == "cifar10" else datasets.CIFAR100
    if path is None:
        with downloading(name) as root:
            kind(root, download=True)
    else:
        root = path.parent if path.name == kind.base_folder else path
    try:
        train = kind(root, train=True)
        test = kind(root, train=False)
    except RuntimeError:
        raise InputError(
            f"data.path: {root / kind.base_folder} is missing, or its files do not have the "
            "published checksums. Leave out data.path to download the data set"
        ) from None

    def labelled(split: datasets.CIFAR10) -> Labelled:
        images = resized(np.ascontiguousarray(split.data), side)
        return Labelled(images, np.array(split.targets, np.int64))

    return published_source(labelled(train), labelled(test), train.classes)


@contextmanager
def downloading(name: str) -> Iterator[Path]:
    """The cache folder, held against other processes, with a clear error if the download fails."""
    root = cache_folder() / "data"
    root.mkdir(parents=True, exist_ok=True)
    earlier_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_STALL_SECONDS)  # torchvision gives `urlopen` none
    try:
        with FileLock(root / f"{name}.lock"):
            yield root
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"data: cannot download {name} into {root}: {error}. Set data.path to a copy of it"
        ) from None
    finally:
        socket.setdefaulttimeout(earlier_timeout)
