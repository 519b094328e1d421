"""A user's Python file together with the modules beside it that it imports."""

import ast
import json
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.machinery import PathFinder
from importlib.util import decode_source
from pathlib import Path, PurePosixPath
from typing import Self

from blacksmith.common.errors import InputError
from blacksmith.common.settings.identity import digest
from blacksmith.common.storage.description import Description
from blacksmith.common.storage.store import Store

CODE_FOLDER = "code"
_PACKAGE = Path(__file__).parents[2]
# In a checkout, the package's parts are links to folders beside it.
OWN_FOLDERS = [(_PACKAGE / part).resolve() for part in (".", "analysis", "sweeps", "trainable")]
# A user's file takes its base classes from these, even beside a method file of such a name.
_INTERFACE = ("blacksmith", "trainable")


@dataclass(frozen=True)
class CodeBundle:
    """The text as it was read once. Later edits of the files do not reach a launch under way."""

    path: str  # of the main file, for tracebacks and `__file__`
    files: dict[str, str]  # by their paths from the main file's folder

    @classmethod
    def read(cls, path: str) -> Self:
        main = Path(path).expanduser()
        files: dict[str, str] = {}
        waiting = [main.name]
        while waiting:
            name = waiting.pop()
            if name not in files:
                files[name] = _text_of(main.parent / name)
                waiting += _files_imported_by(name, files[name], main.parent)
        return cls(str(main), files)

    @classmethod
    def of_model(cls, run: Description) -> Self:
        """Return the copy of its model's file that a run's folder holds."""
        assert run.model_code is not None
        return cls(**run.model_code)

    @property
    def main(self) -> str:
        return Path(self.path).name

    @property
    def digest(self) -> str:
        """The digest of the text, whatever the main file is called and wherever it lies."""
        return digest(self._texts)

    @property
    def content(self) -> bytes:
        """The text of all that running the bundle may run."""
        return json.dumps(self._texts, sort_keys=True).encode()

    @property
    def _texts(self) -> object:
        text = self.files[self.main]
        siblings = {name: other for name, other in self.files.items() if name != self.main}
        return [text, siblings] if siblings else text

    @property
    def stored_path(self) -> str:
        """The path of the main file's copy, within the folder of a sweep or a single run."""
        return f"{CODE_FOLDER}/{self.digest}/{self.main}"

    def store_in(self, store: Store) -> None:
        for name, text in self.files.items():
            store_source(store, f"{CODE_FOLDER}/{self.digest}/{name}", text)


def store_source(store: Store, name: str, text: str) -> None:
    """Write source text, unless it is there already."""
    if store.read_as(name, bytes) != text.encode():
        store.write(name, text.encode())


def stored_bundle(folder: Path, stored_path: str, path: str) -> CodeBundle | None:
    """Return a sweep's stored copy of the file at `path`, unless it is gone or changed."""
    try:
        copy = CodeBundle.read(str(folder / stored_path))
    except InputError:
        return None
    return CodeBundle(path, copy.files) if copy.stored_path == stored_path else None


def _text_of(file: Path) -> str:
    try:
        return decode_source(file.read_bytes())
    except (OSError, SyntaxError, UnicodeError) as error:
        raise InputError(f"cannot be read: {error}") from None


def _files_imported_by(name: str, text: str, folder: Path) -> Iterator[str]:
    for parts in _imports(name, text):
        if not (folder / f"{parts[0]}.py").is_file() and _yields_to_a_library(folder / parts[0]):
            continue
        if (folder / parts[0]).resolve() in OWN_FOLDERS:
            continue
        for length in range(1, len(parts) + 1):
            stem = "/".join(parts[:length])
            for file in (f"{stem}/__init__.py", f"{stem}.py"):
                if (folder / file).is_file():
                    yield file
                    break


def _yields_to_a_library(folder: Path) -> bool:
    # As in Python, a folder without __init__.py, such as wandb/, hides no installed package.
    if not folder.is_dir() or (folder / "__init__.py").is_file():
        return False
    installed = PathFinder.find_spec(folder.name)
    return installed is not None and installed.origin is not None


def _imports(name: str, text: str) -> Iterator[list[str]]:
    """Yield the parts of each dotted name that the text imports anywhere, also inside functions."""
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return  # running the file reports it, with its line
    for node in ast.walk(tree):
        names: list[list[str]] = []
        if isinstance(node, ast.Import):
            names = [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = PurePosixPath(name).parts[: -node.level] if node.level else ()
            module = [*package, *(node.module.split(".") if node.module else [])]
            names = [[*module, alias.name] for alias in node.names]
        is_relative = isinstance(node, ast.ImportFrom) and node.level > 0
        for parts in names:
            if is_relative or not is_never_local(parts[0]):
                yield parts


def is_never_local(module: str) -> bool:
    """Return whether a sibling file of this name must not stand in for the real module."""
    return module in sys.stdlib_module_names or module in _INTERFACE
