"""Street View House Numbers (Netzer et al., 2011), from its publishers' MATLAB files."""

import zlib
from pathlib import Path

import numpy as np

from blacksmith.common.errors import InputError
from blacksmith.trainable.data.arrays import cache_of, published_source, source_of
from blacksmith.trainable.data.augmentation import Augment
from blacksmith.trainable.data.local import Found
from blacksmith.trainable.data.published import downloading
from blacksmith.trainable.data.settings import DataSettings, existing
from blacksmith.trainable.data.source import Labelled, Source


class Svhn(DataSettings):
    """The cropped digits, without the `extra` split. Other files count as the user's own data."""

    path: str | None = None  # a folder with the two .mat files; by default a cache
    augment: Augment = False

    def read(self) -> Source:
        from torchvision.datasets import SVHN
        from torchvision.datasets.utils import check_md5, download_url

        files = [SVHN.split_list[split] for split in ("train", "test")]  # address, name, MD5
        if self.path:
            path = existing(self.path)
        else:
            with downloading("svhn", [address for address, _, _ in files], "svhn") as root:
                path = root / "svhn"
                for address, name, checksum in files:
                    download_url(address, path, name, checksum)
        train, test = (_read_split(path / name) for _, name, _ in files)
        found = Found(list("0123456789"), train, test)
        if all(check_md5(path / name, checksum) for _, name, checksum in files):
            return published_source(found, self)
        found = found._replace(notes=["These are not SVHN's published files"])
        return source_of(found, self.image_size, cache_of(found, self))


def _read_split(file: Path) -> Labelled:
    from scipy.io import loadmat, matlab  # slow to import, and workers never need it

    if not file.is_file():
        raise InputError(f"data.path: {file.parent} lacks {file.name}")
    try:
        stored = loadmat(file, variable_names=["X", "y"])
        images = np.ascontiguousarray(stored["X"].transpose(3, 0, 1, 2))
        labels = stored["y"].reshape(len(images)).astype(np.int64)
        if images.dtype != np.uint8 or not np.isin(labels, range(11)).all():
            raise ValueError("expected bytes, and labels up to 10")
    except (matlab.MatReadError, zlib.error, OSError, LookupError, ValueError) as error:
        raise InputError(f"data: {file} is not a file of SVHN's cropped digits: {error}") from None
    return Labelled(images, labels % 10)  # the publishers label the digit 0 as 10
