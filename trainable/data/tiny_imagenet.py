"""Tiny-ImageNet, from Stanford's CS231n course. Its labelled `val` images are the test split."""

import shutil
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from blacksmith.common.errors import InputError
from blacksmith.trainable.data.folders import (
    ByClass,
    FileSplits,
    Folder,
    files_by_class,
    source_from_files,
)
from blacksmith.trainable.data.published import downloading
from blacksmith.trainable.data.settings import DataSettings, existing
from blacksmith.trainable.data.source import Source

URL = "https://cs231n.stanford.edu/tiny-imagenet-200.zip"
MD5 = "90528d7ca1a48142e341f4ef8d21d0de"
_FOLDER = "tiny-imagenet-200"


class TinyImagenet(DataSettings):
    """Tiny-ImageNet, which has 200 classes at 64×64."""

    path: str | None = None  # the standard folder; by default it is downloaded into a cache

    def read(self) -> Source:
        root = existing(self.path) if self.path else _downloaded()
        root = root / _FOLDER if (root / _FOLDER).is_dir() else root
        if not ((root / "train").is_dir() and (root / "val").is_dir()):
            raise InputError(f"data.path: {root} is not Tiny-ImageNet: it needs train/ and val/")
        settings = Folder(name="folder", path=str(root), image_size=self.image_size)
        splits = FileSplits(files_by_class(root / "train"), None, _test_files(root / "val"))
        source = source_from_files(splits, settings, may_repeat=True)
        return source if self.path else replace(source, content=None)


def _test_files(folder: Path) -> ByClass:
    if not (folder / "images").is_dir():  # many people sort these into class folders
        return files_by_class(folder)
    labels = folder / "val_annotations.txt"
    by_class = defaultdict(list)
    if not labels.is_file():
        raise InputError(f"data.path: {labels} is missing")
    for line in labels.read_text("utf-8-sig").splitlines():
        if len(words := line.split()) > 1:
            by_class[words[1]].append(folder / "images" / words[0])
    return {name: sorted(files) for name, files in by_class.items()}


def _downloaded() -> Path:
    from torchvision.datasets.utils import download_and_extract_archive

    with downloading("tiny-imagenet", [URL]) as cache:
        if not (cache / _FOLDER).is_dir():
            partial = cache / f"{_FOLDER}.partial"  # so that a broken extraction is never read
            download_and_extract_archive(URL, cache, partial, md5=MD5, remove_finished=True)
            (partial / _FOLDER).rename(cache / _FOLDER)
            shutil.rmtree(partial)
    return cache / _FOLDER
