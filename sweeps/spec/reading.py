"""Reads a sweep file or a preset, with what it extends and the command line's overrides."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from sweeps.spec.schema import Sweep
from sweeps.spec.yaml_text import load_yaml
from trainable.errors import InputError, suggest
from trainable.settings.blocks import explained
from trainable.settings.identity import PATH_KEYS
from trainable.settings.merging import Layer, flattened, merge, nested
from trainable.storage.run_folder import check_format

PRESETS = Path(__file__).parent.parent / "presets"
Overrides = Iterable[str] | Mapping[str, Any]
_STORED_KEYS = ("format", "id", "plan")  # a sweep folder's sweep.yaml has these too


def presets() -> dict[str, str]:
    """Each preset's name, with the comment on its first line."""
    return {
        file.stem: file.read_text("utf-8").partition("\n")[0].removeprefix("# ")
        for file in sorted(PRESETS.glob("*.yaml"))
    }


def read_sweep(source: str | os.PathLike[str] | Mapping[str, Any], overrides: Overrides) -> Sweep:
    if isinstance(source, Mapping):
        content = {"name": "sweep"} | _extended(dict(source), Path.cwd(), ())
    else:
        content = _read_file(_locate(os.fspath(source), Path.cwd(), ()), ())
    for key, value in parse_overrides(overrides).items():
        content = _overridden(content, key, value)
    with explained():
        sweep = Sweep.model_validate(content)
    sweep.attacks  # noqa: B018 - validates them
    return sweep


def parse_overrides(overrides: Overrides) -> Layer:
    if isinstance(overrides, Mapping):
        return dict(overrides)
    parsed = {}
    for text in overrides:
        key, equals, value = text.partition("=")
        if not (equals and key):
            raise InputError(f"'{text}': expected KEY=VALUE")
        is_text = key == "name" or key.endswith(("data.path", "method.file"))
        parsed[key.strip()] = value if is_text and value != "null" else load_yaml(value, text)
    return parsed


def anchored(value: Any, folder: Path, path: str = "") -> Any:
    """Settings with each file's path made absolute, taking relative ones from `folder`."""
    if isinstance(value, Mapping):
        prefix = f"{path}." if path else ""
        return {str(key): anchored(part, folder, f"{prefix}{key}") for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [anchored(part, folder, path) for part in value]
    if path.removesuffix(".choices") in PATH_KEYS and isinstance(value, str | Path):
        return str((folder / Path(value).expanduser()).resolve())
    return value


def is_variants(axis: Any) -> bool:
    """Whether an axis names its variants, and is not `method: {step_ratio: [1, 2]}`."""
    return isinstance(axis, Mapping) and not any(isinstance(v, list) for v in axis.values())


def _locate(name: str, folder: Path, readers: tuple[Path, ...]) -> Path:
    file = (folder / Path(name).expanduser()).resolve()
    if file.is_file() and not (file in readers and name in presets()):
        return file
    if name in presets():
        return PRESETS / f"{name}.yaml"
    if (file / "sweep.yaml").is_file():
        return file / "sweep.yaml"
    hint = "" if Path(name).suffix else suggest(name, presets())
    raise InputError(f"there is no sweep file or preset '{name}'. {hint}".strip())


def _read_file(file: Path, readers: tuple[Path, ...]) -> Layer:
    if file in readers:
        raise InputError(f"extends: is a cycle: {' → '.join(f.name for f in (*readers, file))}")
    content = load_yaml(file.read_bytes(), file)
    if not isinstance(content, dict):
        raise InputError(f"{file}: expected a mapping with keys such as base, grid and seeds")
    if "format" in content:
        check_format(content["format"], file)
        content = {key: value for key, value in content.items() if key not in _STORED_KEYS}
    return _extended({"name": file.stem} | content, file.parent, (*readers, file))


def _extended(content: Layer, folder: Path, readers: tuple[Path, ...]) -> Layer:
    parent = content.pop("extends", None)
    below = {} if parent is None else _read_file(_locate(str(parent), folder, readers), readers)
    for key, value in content.items():
        below = _laid_over(below, str(key), value, folder)
    return below


def _laid_over(content: Layer, key: str, value: Any, folder: Path) -> Layer:
    """`content` with one top-level key of a stronger layer."""
    old = content.get(key)
    if key == "grid" and isinstance(value, Mapping):
        value = {str(name): _axis(str(name), axis, folder) for name, axis in value.items()}
    elif key in ("base", "overrides") and isinstance(value, Mapping):
        value = merge(old if isinstance(old, Mapping) else {}, anchored(value, folder))
    elif isinstance(value, Mapping) and key != "evaluate":
        own = {name: anchored(part, folder) for name, part in value.items()}
        value = {**old, **own} if isinstance(old, Mapping) else own
    return content | {key: value}


def _axis(name: str, axis: Any, folder: Path) -> Any:
    if is_variants(axis):
        return {str(label): anchored(layer, folder) for label, layer in axis.items()}
    return anchored(axis, folder, name)


def _overridden(content: Layer, path: str, value: Any) -> Layer:
    key, _, rest = path.partition(".")
    here = Path.cwd()
    if key not in Sweep.model_fields:
        hint = suggest(key, Sweep.model_fields)
        hint = hint if hint.startswith("Did") else f"Did you mean 'base.{path}'?"
        raise InputError(f"{path}: a sweep has no such key. {hint}")
    if key == "base":
        layer = {rest: value} if rest else value
        if not isinstance(layer, Mapping):
            raise InputError(f"base = {value!r}: expected a mapping of settings")
        return _without_axes_of(_laid_over(content, "overrides", layer, here), layer)
    if key == "grid" and rest:
        grid = dict(content.get("grid") or {})
        grid[rest] = _chosen_variants(grid.get(rest), value) or _axis(rest, value, here)
        return content | {"grid": _present(grid) or None}
    if key == "search" and rest.startswith("space."):
        space = dict((content.get("search") or {}).get("space") or {})
        rest, value = "space", _present(space | {rest.removeprefix("space."): value})
    return _laid_over(content, key, {rest: value} if rest else value, here)


def _chosen_variants(axis: Any, labels: Any) -> Layer | None:
    """`grid.recipe=[A,B]` keeps those of an axis's named variants."""
    if not is_variants(axis) or labels is None or isinstance(labels, Mapping):
        return None
    chosen = [str(label) for label in (labels if isinstance(labels, list) else [labels])]
    for label in chosen:
        if label not in axis:
            raise InputError(f"grid: there is no variant '{label}'. {suggest(label, axis)}")
    return {label: axis[label] for label in chosen}


def _without_axes_of(content: Layer, layer: Mapping[str, Any]) -> Layer:
    """A setting that the command line fixes is no longer varied."""
    fixed = {key.removesuffix(".name") for key in flattened(nested(layer))}
    if isinstance(grid := content.get("grid"), Mapping) and grid:
        content["grid"] = {key: axis for key, axis in grid.items() if key not in fixed} or None
    search = content.get("search")
    if isinstance(search, Mapping) and isinstance(search.get("space"), Mapping):
        space = {key: part for key, part in search["space"].items() if key not in fixed}
        content["search"] = {**search, "space": space}
    return content


def _present(mapping: Layer) -> Layer:
    return {key: value for key, value in mapping.items() if value is not None}
