"""Data sets that go by name: embedded in scikit-learn, or downloaded once into a cache."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from filelock import FileLock

from blacksmith.common.catalogue import DATA_SETS, Download
from blacksmith.common.errors import InputError
from blacksmith.common.settings.blocks import Count
from blacksmith.common.storage.store import cache_folder
from blacksmith.trainable.data.arrays import published_source
from blacksmith.trainable.data.augmentation import Augment
from blacksmith.trainable.data.local import Found
from blacksmith.trainable.data.settings import DataSettings, Side, existing
from blacksmith.trainable.data.source import Labelled, Source

_DIGITS_TO_TRAIN_AND_VALIDATE = 1408 + 256
_STALL_SECONDS = 60  # without a byte, after which a download fails


class Digits(DataSettings):
    """The handwritten digits that come with scikit-learn, which need no download."""

    val_size: Count | None = 256
    image_size: Side | None = 16
    augment: Augment = False

    def read(self) -> Source:
        from sklearn.datasets import load_digits  # slow to import, and no worker needs it

        digits = load_digits()
        grey = np.rint(digits.images * (255 / 16)).astype(np.uint8)[..., None]
        whole = Labelled(grey, digits.target.astype(np.int64))
        train = whole.take(slice(_DIGITS_TO_TRAIN_AND_VALIDATE))
        test = whole.take(slice(_DIGITS_TO_TRAIN_AND_VALIDATE, None))
        return published_source(Found(list("0123456789"), train, test), self)


class Cifar(DataSettings):
    """CIFAR-10 or CIFAR-100. torchvision checks each file's checksum before it unpickles any."""

    path: str | None = None  # torchvision's root folder; by default a cache

    @property
    def download(self) -> Download | None:
        return DATA_SETS[self.name].download  # no other images pass the checksums

    def read(self) -> Source:
        from torchvision import datasets

        kind = datasets.CIFAR10 if self.name == "cifar10" else datasets.CIFAR100
        if not self.path:
            with downloading(self.name, [kind.url]) as root:
                kind(root, download=True)
        else:
            path = existing(self.path)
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
            return Labelled(np.ascontiguousarray(split.data), np.array(split.targets, np.int64))

        return published_source(Found(train.classes, labelled(train), labelled(test)), self)


@contextmanager
def downloading(name: str, addresses: list[str], folder: str = "") -> Iterator[Path]:
    """Hold the cache against other processes, and explain a download that fails.

    The block saves the files at `addresses` in that `folder` of the cache.
    """
    root = cache_folder() / "data"
    root.mkdir(parents=True, exist_ok=True)
    earlier_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(_STALL_SECONDS)  # torchvision gives `urlopen` none
    try:
        with FileLock(root / f"{name}.lock"):
            yield root
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"data: cannot download {name}: {str(error).strip()}. "
            f"Set data.path to a copy of it, or fetch {', '.join(addresses)} into {root / folder}"
        ) from None
    finally:
        socket.setdefaulttimeout(earlier_timeout)
