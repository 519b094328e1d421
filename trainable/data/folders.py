"""Class folders of images: PATH/train/CLASS/ with PATH/test/CLASS/, or just PATH/CLASS/."""

import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from trainable.data.images import Encoded, decode, usual_side
from trainable.data.source import Labelled, Source, content_digest, make_source
from trainable.errors import InputError

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
TEST_SPLIT_NAMES = ("test", "validation", "valid", "val")  # the first that exists is the test set

ByClass = Mapping[str, list[Path]]


def read_folder(root: Path, side: int | None) -> Source:
    subfolders = {name.lower(): folder for name, folder in _subfolders(root).items()}
    if "train" not in subfolders:
        return source_from_files(files_by_class(root), None, side)
    test = next((subfolders[name] for name in TEST_SPLIT_NAMES if name in subfolders), None)
    train_files = files_by_class(subfolders["train"])
    return source_from_files(train_files, files_by_class(test) if test else None, side)


def files_by_class(split: Path) -> ByClass:
    by_class = {}
    for name, folder in _subfolders(split).items():
        by_class[name] = sorted(
            file
            for file in folder.rglob("*")
            if file.suffix.lower() in IMAGE_SUFFIXES
            and not any(map(_is_stray, file.relative_to(folder).parts))
        )
        if not by_class[name]:
            raise InputError(f"data: the class folder {folder} holds no images")
    if not by_class:
        raise InputError(f"data: {split} holds no class folders")
    return by_class


def source_from_files(train: ByClass, test: ByClass | None, side: int | None) -> Source:
    class_names = sorted(train)
    if unknown := sorted(set(test or ()) - set(train)):
        raise InputError(f"data: the test class '{unknown[0]}' has no training images")

    def listed(split: ByClass) -> list[Encoded]:
        return [Encoded(str(file), file) for name in class_names for file in split.get(name, ())]

    def labelled(split: ByClass, side: int) -> Labelled:
        counts = [len(split.get(name, ())) for name in class_names]
        return Labelled(decode(listed(split), side), np.repeat(np.arange(len(counts)), counts))

    def parts() -> Iterator[bytes]:
        for split in (train, test or {}):
            yield str([len(split.get(name, ())) for name in class_names]).encode()
            yield from (file.read() for file in listed(split))

    side = side or usual_side(listed(train))
    test_split = labelled(test, side) if test else None
    return make_source(labelled(train, side), test_split, class_names, content_digest(parts()))


def _subfolders(folder: Path) -> dict[str, Path]:
    # macOS stores accents decomposed, which would sort and number the classes differently.
    return {
        unicodedata.normalize("NFC", child.name): child
        for child in folder.iterdir()
        if child.is_dir() and not _is_stray(child.name)
    }


def _is_stray(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"
