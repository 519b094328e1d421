"""Reads a sweep file or a preset, with what it extends and the command line's overrides."""

import os
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from blacksmith.common.errors import InputError, suggest
from blacksmith.common.settings.blocks import explained
from blacksmith.common.settings.identity import PATH_KEYS, names_a_repository
from blacksmith.common.settings.merging import Layer, merge
from blacksmith.common.storage.copies import COPIES_FOLDER
from blacksmith.common.storage.run_folder import check_format
from blacksmith.common.yaml_text import MOST_BYTES, load_yaml
from blacksmith.sweeps.sweep_file.axes import (
    flat_grid,
    grid_with,
    is_variants,
    space_with,
    with_inner_grids,
    without_fixed,
)
from blacksmith.sweeps.sweep_file.schema import Provenance, Sweep
from blacksmith.sweeps.sweep_file.stored_text import (
    STORED_KEYS,
    SWEEP_FILE,
    is_stored,
    parse_stored,
)
from blacksmith.trainable.attacks.settings import parse_attacks
from blacksmith.trainable.user_code.bundle import stored_bundle

PRESETS = Path(__file__).parent.parent / "presets"
_MOST_STORED_BYTES = 64 * 2**20  # a stored sweep also lists its runs
Location = str | os.PathLike[str]
SweepSource = Location | Mapping[str, object]  # a file, a preset's name, or a file's keys
Overrides = Iterable[str] | Mapping[str, object]


def presets() -> dict[str, str]:
    """Return each preset's name, with the comment on its first line."""
    return {
        file.stem: file.read_text("utf-8").partition("\n")[0].removeprefix("# ")
        for file in sorted(PRESETS.glob("*.yaml"))
    }


def read_sweep(source: SweepSource, overrides: Overrides) -> Sweep:
    """Read the sweep that a file, a preset or a mapping describes, and apply the overrides."""
    draft = _Draft()
    if isinstance(source, Mapping):
        draft.add(dict(source), Path.cwd(), readers=())
        draft.content.setdefault("name", "sweep")
    else:
        file = _locate(os.fspath(source), Path.cwd(), ())
        draft.add_file(file, readers=())
        draft.provenance.file = None if file.parent == PRESETS else file
    for path, value in parse_overrides(overrides).items():
        draft.override(path, value)
    with explained():
        sweep = Sweep.model_validate(draft.content)
    sweep._provenance = draft.provenance
    parse_attacks(sweep.evaluate)
    return sweep


def parse_overrides(overrides: Overrides) -> Layer:
    """Turn `KEY=VALUE` words into a mapping. Each value is YAML, unless it is a name or a path."""
    if isinstance(overrides, Mapping):
        return dict(overrides)
    parsed = {}
    for text in overrides:
        key, equals, value = text.partition("=")
        if not (equals and key):
            raise InputError(f"'{text}': expected KEY=VALUE")
        is_text = key in ("name", "experiment", "init", "base.init") or key.endswith(
            ("data.path", "data.extra.path", ".warm_start", "data.label", ".file")
        )
        if key.startswith(("grid.", "search.")) and value.startswith("["):
            is_text = False
        where = text if len(text) < 100 else f"{text[:80]}…"
        parsed[key.strip()] = value if is_text and value != "null" else load_yaml(value, where)
    return parsed


def anchored(value: Any, folder: Path, path: str = "") -> Any:
    """Make each file's path in the settings absolute, taking relative ones from `folder`."""
    if isinstance(value, Mapping):
        prefix = f"{path}." if path else ""
        return {str(key): anchored(part, folder, f"{prefix}{key}") for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [anchored(part, folder, path) for part in value]
    if path == "init" and "://" in str(value):
        return value
    if path.removesuffix(".choices") in PATH_KEYS and isinstance(value, str | Path):
        file = folder / Path(value).expanduser()
        may_be_on_hub = path.startswith("model.pretrained") and isinstance(value, str)
        # Where the owner's name is a folder here, a mistyped file is meant.
        if may_be_on_hub and names_a_repository(str(value)) and not file.parent.is_dir():
            return value
        return str(file.resolve())
    return value


class _Draft:
    """A sweep's keys, as one layer after another is laid over them."""

    def __init__(self) -> None:
        self.content: Layer = {}
        self.provenance = Provenance()

    def add_file(self, file: Path, readers: tuple[Path, ...]) -> None:
        """Lay a file over the draft. `readers` are the files that extend this one."""
        if file in readers:
            cycle = " → ".join(member.name for member in (*readers, file))
            raise InputError(f"extends: is a cycle: {cycle}")
        text = _whole_text(file)
        content = parse_stored(text, file) if is_stored(text) else load_yaml(text, file)
        if not isinstance(content, dict):
            raise InputError(f"{file}: expected a mapping with keys such as base, grid and seeds")
        if isinstance(content.get("format"), int):
            check_format(content["format"], file)
            if not readers:
                self._take_stored_code(content.get("code") or {}, file.parent)
            content = {key: value for key, value in content.items() if key not in STORED_KEYS}
        self.add({"name": file.stem} | content, file.parent, (*readers, file))

    def add(self, content: Layer, folder: Path, readers: tuple[Path, ...]) -> None:
        if (parent := content.pop("extends", None)) is not None:
            self.add_file(_locate(str(parent), folder, readers), readers)
        for key, value in content.items():
            self._lay(str(key), value, folder)

    def override(self, path: str, value: Any) -> None:
        key, _, rest = path.partition(".")
        here = Path.cwd()
        if key not in Sweep.model_fields:
            hint = suggest(key, Sweep.model_fields)
            hint = hint if hint.startswith("Did") else f"Did you mean 'base.{path}'?"
            raise InputError(f"{path}: a sweep has no such key. {hint}")
        if key == "base":
            self._fix({rest: value} if rest else value)
        elif key == "grid" and rest:
            self._lay("grid", grid_with(self._grid, rest, value) or None, here)
        elif key == "search" and rest.startswith("space."):
            space = space_with(self._space, rest.removeprefix("space."), value)
            self._lay("search", {"space": space}, here)
        else:
            self._lay(key, {rest: value} if rest else value, here)

    @property
    def _grid(self) -> Mapping[str, Any]:
        return _mapping_at(self.content, "grid")

    @property
    def _space(self) -> Mapping[str, Any]:
        return _mapping_at(_mapping_at(self.content, "search"), "space")

    def _fix(self, layer: Any) -> None:
        """Fix settings from the command line, which outrank the grid and the search."""
        if not isinstance(layer, Mapping):
            raise InputError(f"base = {layer!r}: expected a mapping of settings")
        self._lay("overrides", layer, Path.cwd())
        if self._grid:
            self.content["grid"] = without_fixed(self._grid, layer, is_space=False) or None
        if self._space:
            space = without_fixed(self._space, layer, is_space=True)
            self.content["search"] = {**self.content["search"], "space": space}

    def _lay(self, key: str, value: Any, folder: Path) -> None:
        """Lay one top-level key of a stronger layer over the content."""
        old = _mapping_at(self.content, key)
        if key == "grid" and isinstance(value, Mapping):
            value = _anchored_grid(value, folder)
        elif key in ("base", "overrides") and isinstance(value, Mapping):
            layer = anchored(value, folder)
            self.provenance.layers[key].append(layer)
            value = merge(old, layer)
        elif key == "evaluate":
            value = anchored(value, folder, key)
        elif isinstance(value, Mapping):
            value = {
                **old,
                **{name: _anchored_part(name, part, folder) for name, part in value.items()},
            }
        self.content[key] = value

    def _take_stored_code(self, stored_paths: Mapping[str, str], folder: Path) -> None:
        for path, stored_path in stored_paths.items():
            if bundle := stored_bundle(folder, stored_path, path):
                self.provenance.code[path] = bundle


def _whole_text(file: Path) -> bytes:
    # A stored sweep.yaml that was cut short could read as a smaller sweep, so its copy is used.
    text = _limited_text(file)
    copy = file.parent / COPIES_FOLDER / file.name
    if file.name == SWEEP_FILE and copy.is_file() and _limited_text(copy).startswith(text):
        return _limited_text(copy)
    return text


def _limited_text(file: Path) -> bytes:
    limit = _MOST_STORED_BYTES if file.name == SWEEP_FILE else MOST_BYTES
    if file.stat().st_size > limit:
        raise InputError(f"{file} is larger than the limit of {limit // 2**20} MiB")
    return file.read_bytes()


def _locate(name: str, folder: Path, readers: tuple[Path, ...]) -> Path:
    file = (folder / Path(name).expanduser()).resolve()
    if file.is_file() and not (file in readers and name in presets()):
        return file
    if name in presets():
        return PRESETS / f"{name}.yaml"
    if (file / SWEEP_FILE).is_file():
        return file / SWEEP_FILE
    hint = "" if Path(name).suffix else suggest(name, presets())
    raise InputError(f"there is no sweep file or preset '{name}'. {hint}".strip())


def _anchored_part(name: str, part: Any, folder: Path) -> Any:
    return anchored(part, folder, "init" if name == "warm_start" else "")  # both name a folder


def _anchored_grid(grid: Mapping[str, Any], folder: Path) -> Layer:
    axes = flat_grid({str(name): axis for name, axis in grid.items()})
    for name, axis in axes.items():
        if is_variants(name, axis):
            variants = {str(label): anchored(layer, folder) for label, layer in axis.items()}
            axes[name] = with_inner_grids(name, variants, partial(_anchored_grid, folder=folder))
        else:
            axes[name] = anchored(axis, folder, name)
    return axes


def _mapping_at(content: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    value = content.get(key)
    return value if isinstance(value, Mapping) else {}
