"""Reads the data set that a `data` block names."""

from pathlib import Path

from trainable.data.folders import read_folder
from trainable.data.images import MOST_GIB
from trainable.data.mnist import read_mnist
from trainable.data.npz import read_npz
from trainable.data.parquet import read_parquet
from trainable.data.published import read_cifar, read_digits
from trainable.data.settings import (
    Cifar,
    DataSettings,
    Folder,
    Mnist,
    Npz,
    Parquet,
    Svhn,
    TinyImagenet,
)
from trainable.data.source import Source
from trainable.data.svhn import read_svhn
from trainable.data.tiny_imagenet import read_tiny_imagenet
from trainable.errors import InputError

# These name a source, pick from it or augment it, so runs that differ in them alone share one.
SPLIT_KEYS = {"train_size", "val_size", "test_size", "val_split", "augment", "label"}


def load_source(settings: DataSettings) -> Source:
    """Read the whole data set, and download it first if need be."""
    try:
        return _read(settings)
    except MemoryError:
        raise InputError(
            f"data: the images do not fit in memory, which is their limit beside {MOST_GIB} GiB "
            "for a split. Set a smaller data.image_size, or use fewer images"
        ) from None


def _read(settings: DataSettings) -> Source:
    side = settings.image_size
    match settings:
        case Cifar(name=name, path=path):
            return read_cifar(name, _existing(path) if path else None, side)
        case Mnist(name=name, path=path):
            return read_mnist(name, _existing(path, may_be_file=True) if path else None, side)
        case Svhn(path=path):
            return read_svhn(_existing(path) if path else None, side)
        case Npz(path=path):
            return read_npz(_existing(path, may_be_file=True), settings)
        case TinyImagenet(path=path):
            return read_tiny_imagenet(_existing(path) if path else None, side)
        case Folder(path=path):
            return read_folder(_existing(path), settings)
        case Parquet(path=path):
            return read_parquet(_existing(path, may_be_file=True), settings)
    return read_digits(side)


def _existing(text: str, *, may_be_file: bool = False) -> Path:
    path = Path(text).expanduser()
    if not (path.is_dir() or (may_be_file and path.is_file())):
        raise InputError(f"data.path: there is no {'file or ' if may_be_file else ''}folder {path}")
    return path
