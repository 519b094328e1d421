"""Which Parquet files of a folder belong to which split."""

import re
from collections import defaultdict
from pathlib import Path

from blacksmith.common.errors import InputError
from blacksmith.trainable.data.folders import is_stray
from blacksmith.trainable.data.split_names import Role, plainest, role_of, split_word

_HOW_TO_SETTLE = "Name the files with data.splits={train: PATTERN, test: PATTERN}"
_SHARD = re.compile(r"[-_. ]?(part|shard)?[-_. ]?\d+(-of-\d+.*)?$")


def all_files(root: Path) -> list[Path]:
    """Return the Parquet files at any depth, or the one that `root` is."""
    if root.is_file():
        return [root]
    return sorted(
        file
        for file in root.rglob("*")
        if file.suffix.lower() in (".parquet", ".parq", ".pq")
        and file.is_file()
        and not any(map(is_stray, file.relative_to(root).parts))
    )


def matching(root: Path, pattern: str) -> list[Path]:
    """Return the files that `data.splits` names as a file, a folder or a pattern like `part-*`."""
    if not pattern or Path(pattern).is_absolute():
        raise InputError(f"data.splits: '{pattern}' must be a path from {root}")
    files = sorted({file for match in root.glob(pattern) for file in all_files(match)})
    if not files:
        raise InputError(f"data.splits: no Parquet file in {root} matches '{pattern}'")
    return files


def files_of(root: Path, role: Role) -> list[Path]:
    """Return the files that carry the split's name, or else lie in a folder that does."""
    files = all_files(root)
    names = {file: _split_name(file, root, files) for file in files if file != root}
    if not any(names.values()):
        return files if role == "train" else []
    # All training files are read. `test_hard` is another test, and no part of `test`.
    by_split = defaultdict(list)
    for file, name in names.items():
        if name is not None:
            by_split[split_word(name) if role == "train" else _SHARD.sub("", name)].append(file)
    split = plainest(by_split, role)
    chosen = by_split[split] if split else []
    folders = sorted({str(file.parent) for file in chosen})
    if len(folders) > 1:
        raise InputError(
            f"data.path: there are {role} files in {', '.join(folders)}. Name one of these "
            f"folders. Or: {_HOW_TO_SETTLE}"
        )
    return chosen


def _split_name(file: Path, root: Path, files: list[Path]) -> str | None:
    """Return the part of the file's path that says which split it is of."""
    folders = reversed(file.relative_to(root).parts[:-1])
    folder = next((name for name in folders if role_of(name)), None)
    if role_of(file.stem) is None:
        return folder
    beside = {role_of(other.stem) for other in files if other.parent == file.parent}
    if folder and role_of(folder) != role_of(file.stem) and len(beside) == 1:
        raise InputError(
            f"data: {file} is named for one split, and its folder for another. {_HOW_TO_SETTLE}"
        )
    return file.stem
