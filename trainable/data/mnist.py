"""MNIST (LeCun, Cortes and Burges) and Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017)."""

import gzip
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from blacksmith.common.errors import InputError
from blacksmith.trainable.data.arrays import cache_of, published_source, source_of
from blacksmith.trainable.data.augmentation import Augment
from blacksmith.trainable.data.cache import Cache
from blacksmith.trainable.data.local import Found
from blacksmith.trainable.data.npz import members_of, only_npz_in, read_arrays
from blacksmith.trainable.data.published import downloading
from blacksmith.trainable.data.settings import DataSettings, existing
from blacksmith.trainable.data.source import Labelled, Source, content_of

INSTALLED_FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
# Of the published pixels and labels, so that any copy gives the same run ids as a download.
_PUBLISHED = {"f9f06a0dd76ba0dd": "mnist", "145c7cc693ba9309": "fashion-mnist"}
_UNSIGNED_BYTES = b"\0\0\x08"  # how an IDX file begins


class Mnist(DataSettings):
    """MNIST or Fashion-MNIST. Other images than the published ones count as the user's own data."""

    path: str | None = None  # a folder with the four IDX files, or an .npz; by default a cache
    augment: Augment = False

    def read(self) -> Source:
        name = self.name
        path = existing(self.path, may_be_file=True) if self.path else None
        kind = _torchvision_class(name)
        class_names = list("0123456789") if name == "mnist" else kind.classes
        where = path or _installed_or_downloaded(name)
        found = _read(where, kind.__name__, class_names)
        published = _PUBLISHED.get(content_of(found.train, found.test)[:16])
        if published == name and found.train and found.test:
            return published_source(Found(class_names, found.train, found.test), self)
        if published is not None:
            raise InputError(f"data.path: {where} holds {published}, not {name}")
        if path is None:
            raise InputError(
                f"data: the copy of {name} in {where} is damaged. Delete or reinstall it"
            )
        notes = [*found.notes, f"These are not the published images of {name}"]
        return source_of(found._replace(notes=notes), self.image_size, cache_of(found, self))


def _torchvision_class(name: str) -> Any:
    from torchvision import datasets

    return datasets.MNIST if name == "mnist" else datasets.FashionMNIST


def _installed_or_downloaded(name: str) -> Path:
    if name == "fashion-mnist" and INSTALLED_FASHION.is_dir():
        return INSTALLED_FASHION
    kind = _torchvision_class(name)
    addresses = [kind.mirrors[0] + file for file, _ in kind.resources]
    folder = f"{kind.__name__}/raw"
    with downloading(name, addresses, folder) as root:
        kind(root, download=True)
    return root / folder


def _read(path: Path, torchvision_name: str, class_names: list[str]) -> Found:
    for folder in (path / torchvision_name / "raw", path / "raw", path):
        if _idx_file(folder, "train-images") is not None:
            return Found(class_names, _read_split(folder, "train"), _read_split(folder, "t10k"))
    if path.is_dir() and not any(path.glob("*.npz")):
        raise InputError(f"data.path: {path} holds neither train-images-idx3-ubyte nor an .npz")
    found = read_arrays(members_of(only_npz_in(path)), None, Cache.none())
    train, validation, test = (
        split and split.take(slice(None)) for split in (found.train, found.validation, found.test)
    )
    return found._replace(train=train, validation=validation, test=test)  # now in memory


def _read_split(folder: Path, split: str) -> Labelled:
    images = _read_idx(folder, f"{split}-images", dimensions=3)
    labels = _read_idx(folder, f"{split}-labels", dimensions=1)
    if len(images) != len(labels) or not len(labels) or labels.max() > 9:
        raise InputError(f"data: {split}-labels in {folder} is not a label from 0 to 9 an image")
    return Labelled(images[..., None], labels.astype(np.int64))


def _idx_file(folder: Path, stem: str) -> Path | None:
    # Unpacking often turns the name's last hyphen but one into a dot.
    files = [*folder.glob(f"{stem}[-.]idx?-ubyte"), *folder.glob(f"{stem}[-.]idx?-ubyte.gz")]
    return next((file for file in files if file.is_file()), None)


def _read_idx(folder: Path, stem: str, dimensions: int) -> np.ndarray:
    file = _idx_file(folder, stem)
    if file is None:
        raise InputError(f"data.path: {folder} lacks {stem}-idx{dimensions}-ubyte")
    try:
        content = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
        if not content.startswith(_UNSIGNED_BYTES + bytes([dimensions])):
            raise ValueError("its header is wrong")
        shape = np.frombuffer(content, ">u4", count=dimensions, offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)
    except (gzip.BadGzipFile, zlib.error, EOFError, ValueError) as error:
        raise InputError(f"data: {file} is not a whole IDX file: {error}") from None
