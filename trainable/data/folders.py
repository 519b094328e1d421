"""Class folders of images: PATH/train/CLASS/ with PATH/test/CLASS/, or just PATH/CLASS/."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from blacksmith.common.errors import InputError, suggest
from blacksmith.trainable.data.cache import Cache
from blacksmith.trainable.data.images import Decoder, Encoded
from blacksmith.trainable.data.local import Found, local_source
from blacksmith.trainable.data.pieces import with_progress
from blacksmith.trainable.data.settings import LocalImages, SplitNames, existing
from blacksmith.trainable.data.source import Labelled, Source
from blacksmith.trainable.data.split_names import is_only_a_split_name, plainest, role_of

IMAGE_SUFFIXES = frozenset(
    ".apng .avif .bmp .dib .gif .j2k .jfif .jif .jp2 .jpe .jpeg .jpg .jpx .mpo .pbm .pcx .pfm .pgm "
    ".pjp .pjpeg .png .pnm .ppm .qoi .tga .tif .tiff .webp".split()
)
# A store that keeps equal files once, such as DVC's, links a data set's few duplicates together.
_MOST_SHARED_FILES = 0.01  # of the test images
_HOW_TO_SETTLE = (
    "Name the splits with data.splits={train: NAME, test: NAME}, or set data.splits=false if "
    "these folders are the classes"
)

ByClass = Mapping[str, list[Path]]


class FileSplits(NamedTuple):
    """The image files of each split that the user has."""

    train: ByClass | None
    validation: ByClass | None
    test: ByClass | None


class Folder(LocalImages):
    """A folder of images for each class."""

    def read(self) -> Source:
        return _read_folder(existing(self.path), self)


def _read_folder(root: Path, settings: LocalImages) -> Source:
    """Read the images under `root`, divided as its folders or `settings.splits` say."""
    notes: list[str] = []
    folders: list[Path | None] = [root, None, None]
    if settings.splits is not False:
        folders = _split_folders(root, settings.splits or SplitNames(), notes)
    splits = FileSplits(*(files_by_class(folder) if folder else None for folder in folders))
    used = [file for split in splits for files in (split or {}).values() for file in files]
    notes += _skipped(root, used, [folder for folder in folders if folder])
    return source_from_files(splits, settings, notes)


def files_by_class(split: Path) -> ByClass:
    """Return the images in each folder of `split`, at any depth."""
    by_class = {}
    for name, folder in _subfolders(split).items():
        by_class[name] = sorted(_images_in(folder))
        if not by_class[name]:
            kinds = _by_suffix(_files_in(folder))
            found = f", only {kinds}" if kinds else ""
            raise InputError(f"data: the class folder {folder} holds no images{found}")
    if not by_class:
        raise InputError(f"data: {split} holds no class folders")
    return by_class


def source_from_files(
    splits: FileSplits, settings: LocalImages, notes: Sequence[str] = (), may_repeat: bool = False
) -> Source:
    """Decode the files. Classes are numbered in the order of their names."""
    train, validation, test = (split or {} for split in splits)
    class_names = sorted(train or test)
    for name, split in (("validation", validation), ("test", test)):
        if unknown := sorted(set(split) - set(class_names)):
            raise InputError(f"data: the {name} class '{unknown[0]}' has no training images")

    def listed(split: ByClass) -> list[Encoded]:
        return [Encoded(str(file), file) for name in class_names for file in split.get(name, ())]

    def counts(split: ByClass) -> list[int]:
        return [len(split.get(name, ())) for name in class_names]

    def labelled(name: str, split: ByClass) -> Labelled | None:
        if not split:
            return None
        labels = np.repeat(np.arange(len(class_names)), counts(split))
        return Labelled(decoder.decode(name, listed(split)), labels)

    def content() -> Iterator[list[bytes]]:
        for split in (train, test):
            yield [str(counts(split)).encode()]
            parts = ([file.read()] for file in listed(split))
            yield from with_progress(parts, "taking a digest", sum(counts(split)))
        yield from ([part] for part in decoder.rule.content())

    _refuse_shared_files(train, test)
    in_order = (train, test, validation)
    files = (file for split in in_order for name in class_names for file in split.get(name, ()))
    cache = Cache.of_files(settings.origin, files, list(map(counts, in_order)), may_repeat)
    decoder = Decoder(list(map(listed, in_order)), settings, cache)
    found = Found(
        class_names,
        labelled("training", train),
        labelled("test", test),
        labelled("validation", validation),
        _origins([train[name] for name in class_names if name in train]),
        [*notes, *decoder.rule.notes()],
    )
    return local_source(found, content(), cache, may_repeat)


def is_stray(name: str) -> bool:
    """Return whether an operating system or a tool made this file, and not the user."""
    return name.startswith(".") or name in ("__MACOSX", "Thumbs.db", "desktop.ini")


def _origins(files_of_classes: list[list[Path]]) -> np.ndarray | None:
    """Number the images by their folders, if a class has several, such as `real` and `drawn`."""
    folders = [str(file.parent) for files in files_of_classes for file in files]
    distinct, numbers = np.unique(folders, return_inverse=True)
    return numbers if len(distinct) > len(files_of_classes) else None


def _split_folders(root: Path, named: SplitNames, notes: list[str]) -> list[Path | None]:
    """Return the folders of the training, validation and test images."""
    folders = _subfolders(root)
    train = None
    if named.train is not False:
        train = _named(root, named.train) if named.train else _training_folder(root, folders)
    test = None
    if named.test not in (None, "auto"):
        test = _named(root, str(named.test))
    elif train is None:
        test = _test_folder(folders, None, notes) or root
    elif named.test == "auto" and train != root:
        test = _test_folder(folders, train, notes)
    validation = None
    if named.validation not in (None, "auto"):
        validation = _named(root, str(named.validation))
    elif named.validation and train not in (None, root):
        others = {name: folder for name, folder in folders.items() if folder not in (train, test)}
        name = plainest(others, "validation")
        validation = others[name] if name and len(_subfolders(others[name])) > 1 else None
    return [train, validation if train else None, test]


def _training_folder(root: Path, folders: Mapping[str, Path]) -> Path | None:
    """Find the training split, or the root if its folders are classes. One may be `train`."""
    inner = {name: set(_subfolders(folder)) for name, folder in folders.items()}
    with_classes = [name for name in folders if len(inner[name]) > 1]
    name = plainest(with_classes, "train")
    if name is not None:
        return folders[name]
    if with_classes and {role_of(name) for name in folders} <= {"test", "validation"}:
        return None
    split_like = [name for name in folders if is_only_a_split_name(name)]
    if folders and all(map(role_of, folders)):
        split_like = list(folders)
    if len(set(map(role_of, split_like))) > 1 or set(split_like) & set(with_classes):
        listed = ", ".join(sorted(split_like))
        raise InputError(
            f"data: {root} has splits ({listed}), but no training split with a folder for each "
            f"class. {_HOW_TO_SETTLE}"
        )
    for first, second in pairwise(with_classes):
        if _are_alike(inner[first], inner[second]):
            example = min(inner[first] & inner[second])
            raise InputError(
                f"data: '{first}' and '{second}' in {root} hold the same folders, such as "
                f"'{example}', so they could be splits or classes. {_HOW_TO_SETTLE}"
            )
    return root


def _test_folder(folders: Mapping[str, Path], train: Path | None, notes: list[str]) -> Path | None:
    """Return the test split if it has labels, and otherwise the validation split."""
    classes = set(_subfolders(train)) if train else set()
    others = {name: folder for name, folder in folders.items() if folder != train}
    for role in ("test", "validation"):
        name = plainest(others, role)
        if name is None:
            continue
        inner = set(_subfolders(others[name]))
        if len(inner) > 1 or inner & classes:
            if role == "validation":
                notes.append(f"The runs are tested on {name}/")
            return others[name]
        notes.append(f"{name}/ has no class folders, so its images have no labels")
    for name, folder in others.items():
        if train and role_of(name) != "train" and _are_alike(classes, set(_subfolders(folder))):
            raise InputError(
                f"data: {folder} holds the classes of {train.name}/, but its name is no split's. "
                f"Set data.splits.test={name} to test on it, or data.splits.test=null not to"
            )
    return None


def _are_alike(first: set[str], second: set[str]) -> bool:
    shared = len(first & second)
    return shared > 1 and 2 * shared > min(len(first), len(second))


def _named(root: Path, name: str) -> Path:
    if not (root / name).is_dir():
        hint = suggest(name, _subfolders(root))
        raise InputError(f"data.splits: there is no folder '{name}' in {root}. {hint}")
    return root / name


def _refuse_shared_files(train: ByClass, test: ByClass) -> None:
    def identity(file: Path) -> tuple[int, int] | Path:
        status = file.stat()
        return (status.st_dev, status.st_ino) if status.st_ino else file.resolve()

    tested = [file for files in test.values() for file in files if file.exists()]
    trained = {identity(file) for files in train.values() for file in files if file.exists()}
    shared = [file for file in tested if identity(file) in trained]
    if len(shared) > _MOST_SHARED_FILES * len(tested):
        raise InputError(
            f"data: {len(shared)} of the {len(tested)} test images, such as {shared[0]}, are the "
            "same files as training images. Set data.splits.test=null to hold out a test split"
        )


def _skipped(root: Path, used: Iterable[Path], splits: Sequence[Path]) -> Iterator[str]:
    """Name the unused folders beside the splits, and count the other unused files."""
    unread = [
        folder
        for folder in _subfolders(root).values()
        if not any(split.is_relative_to(folder) or split == root for split in splits)
    ]
    if unread:
        yield f"Not read: {', '.join(f'{folder.name}/' for folder in unread)}"
    found = {file for file in root.iterdir() if not (file.is_dir() or is_stray(file.name))}
    for split in splits:
        found.update(_files_in(split))
        for folder in _subfolders(split).values():  # a class folder may be a link
            found.update(_files_in(folder))
    skipped = found.difference(used, *(_subfolders(split).values() for split in splits))
    if skipped:
        yield (
            f"Files skipped, since they are not images in a class folder: {len(skipped)} "
            f"({_by_suffix(skipped)}), such as {min(skipped).relative_to(root)}"
        )


def _by_suffix(files: Iterable[Path]) -> str:
    counts = Counter(file.suffix.lower() or "without a suffix" for file in files)
    return ", ".join(f"{count} {suffix}" for suffix, count in sorted(counts.items()))


def _images_in(folder: Path) -> Iterator[Path]:
    return (file for file in _files_in(folder) if file.suffix.lower() in IMAGE_SUFFIXES)


def _files_in(folder: Path) -> Iterator[Path]:
    """List the files at any depth. A link to a folder is not followed, and counts as a file."""
    for entry in list(os.scandir(folder)):
        if is_stray(entry.name):
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from _files_in(folder / entry.name)
        else:
            yield folder / entry.name


def _subfolders(folder: Path) -> dict[str, Path]:
    # macOS stores accents decomposed, which would sort and number the classes differently.
    return {
        unicodedata.normalize("NFC", child.name): child
        for child in sorted(folder.iterdir())
        if child.is_dir() and not is_stray(child.name)
    }
