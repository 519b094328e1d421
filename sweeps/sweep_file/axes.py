"""A grid's axes and a search's dimensions by their dotted paths, however they were nested."""

import difflib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from blacksmith.common.errors import InputError, suggest
from blacksmith.common.settings.blocks import radius_text
from blacksmith.common.settings.merging import NAMED_BLOCKS, Layer, flattened, merge, nested

INNER_GRID = "grid"  # in a named variant: the axes that apply to it alone
_INNER_BLOCKS = frozenset({"args", "forge_rate", "forge_schedule", "normalize", "splits"})
_TYPO_LIKENESS = 0.85


def is_variants(name: str, axis: Any) -> bool:
    """Return whether an axis names its variants, and is not `method: {step_ratio: [1, 2]}`."""
    if not isinstance(axis, Mapping) or any(isinstance(part, list) for part in axis.values()):
        return False
    return not (name in NAMED_BLOCKS and axis and _INNER_BLOCKS.issuperset(axis))


def flat_grid(grid: Mapping[str, Any]) -> Layer:
    """Put each axis under its own path, so `optimizer: {lr: [...]}` becomes `optimizer.lr`."""
    flat: Layer = {}
    for name, axis in grid.items():
        is_nested = isinstance(axis, Mapping) and not is_variants(name, axis)
        axes = _leaves(name, axis, _is_group_of_axes) if is_nested else {name: axis}
        for path, values in axes.items():
            if path in flat:
                raise InputError(f"grid.{path}: is set twice")
            flat[path] = values
    return flat


def is_group_of_dimensions(part: Any) -> bool:
    """Return whether a part of `search.space` holds dimensions, and is not one itself."""
    if not isinstance(part, Mapping) or not part or "choices" in part:
        return False
    return all(isinstance(inner, list | Mapping) for inner in part.values())


def grid_with(grid: Mapping[str, Any], path: str, value: Any) -> Layer:
    """Return the grid after the override `grid.PATH=VALUE`. No other axis changes."""
    grid = dict(grid)
    for name, axis in grid.items():
        if not is_variants(name, axis):
            continue
        if path == name and value is not None and not isinstance(value, Mapping):
            return grid | {name: _chosen_variants(axis, value)}
        for label in axis:
            if _is_within(path, f"{name}.{label}"):
                inner = path.removeprefix(f"{name}.{label}").lstrip(".")
                return grid | {name: _with_variant(axis, label, inner, value)}
    if value is None:
        return _without(grid, path, "grid")
    for name, axis in flat_grid({path: value}).items():
        grid[_spelling_in(grid, name)] = axis
    return grid


def space_with(space: Mapping[str, Any], path: str, value: Any) -> Layer:
    """Return the space after the override `search.space.PATH=VALUE`. No other dimension changes."""
    space = _opened(space, [path])
    dimension, _, option = path.rpartition(".")
    if option in ("low", "high", "log", "step") and isinstance(space.get(dimension), Mapping):
        return space | {dimension: {**space[dimension], option: value}}
    if value is None:
        return _without(space, path, "search.space")
    for name, part in _leaves(path, value, is_group_of_dimensions).items():
        space[_spelling_in(space, name)] = part
    return space


def without_fixed(varied: Mapping[str, Any], layer: Mapping[str, Any], is_space: bool) -> Layer:
    """Return a grid or a space without what `layer` fixes, since that is no longer varied."""
    fixed = {_setting(path) for path in flattened(nested(layer))}
    if {"method.forge_rate.schedule", "method.forge_rate.start"} <= fixed:
        fixed.add("method.forge_rate")
    varied = _opened(varied, fixed) if is_space else varied
    kept = {name: part for name, part in varied.items() if _setting(name) not in fixed}
    if is_space:
        return kept
    return {
        name: with_inner_grids(name, axis, lambda grid: without_fixed(grid, layer, is_space))
        for name, axis in kept.items()
    }


def with_inner_grids(name: str, axis: Any, changed: Callable[[Layer], Layer]) -> Any:
    """Return the axis, with a change made to the grid of each of its variants that has one."""
    if not is_variants(name, axis):
        return axis
    variants = dict(axis)
    for label, variant in axis.items():
        if isinstance(variant, Mapping) and isinstance(variant.get(INNER_GRID), Mapping):
            variants[label] = {**variant, INNER_GRID: changed(flat_grid(variant[INNER_GRID]))}
    return variants


def _is_group_of_axes(part: Any) -> bool:
    return isinstance(part, Mapping) and bool(part)


def _leaves(path: str, part: Any, is_group: Callable[[Any], bool]) -> Layer:
    if not is_group(part):
        return {path: part}
    leaves: Layer = {}
    for name, inner in part.items():
        leaves |= _leaves(f"{path}.{name}", inner, is_group)
    return leaves


def _opened(space: Mapping[str, Any], paths: Iterable[str]) -> Layer:
    """Flatten only the groups that `paths` reach into, since a study is known by its space."""
    opened: Layer = {}
    for name, part in space.items():
        if any(_is_within(path, name) or _is_within(name, path) for path in paths):
            opened |= _leaves(name, part, is_group_of_dimensions)
        else:
            opened[name] = part
    return opened


def _without(varied: Layer, path: str, where: str) -> Layer:
    exact = _spelling_in(varied, path)
    removed = [exact] if exact in varied else [name for name in varied if _is_within(name, path)]
    if not removed and difflib.get_close_matches(path, varied, cutoff=_TYPO_LIKENESS):
        raise InputError(f"{where}.{path}: there is nothing to remove. {suggest(path, varied)}")
    return {name: part for name, part in varied.items() if name not in removed}


def _chosen_variants(axis: Mapping[str, Any], labels: Any) -> Layer:
    """Keep the variants that an override such as `grid.recipe=[A,B]` names."""
    chosen = [str(label) for label in (labels if isinstance(labels, list) else [labels])]
    for label in chosen:
        if label not in axis:
            raise InputError(f"grid: there is no variant '{label}'. {suggest(label, axis)}")
    return {label: axis[label] for label in chosen}


def _with_variant(axis: Mapping[str, Any], label: str, setting: str, value: Any) -> Layer:
    if setting.startswith(f"{INNER_GRID}."):
        variant = axis[label] or {}
        inner = grid_with(variant.get(INNER_GRID) or {}, setting.partition(".")[2], value)
        return {**axis, label: {**variant, INNER_GRID: inner}}
    if setting:
        return {**axis, label: merge(axis[label] or {}, {setting: value})}
    if value is None:
        return {other: layer for other, layer in axis.items() if other != label}
    return {**axis, label: value}


def _spelling_in(varied: Mapping[str, Any], path: str) -> str:
    return next((name for name in varied if _setting(name) == _setting(path)), path)


def _setting(path: str) -> str:
    # `method` and `method.name` vary the same thing.
    return path.removesuffix(".name")


def _is_within(path: str, parent: str) -> bool:
    return path == parent or path.startswith(f"{parent}.")


def value_text(key: str, value: Any) -> str:
    """Return a setting's value in few characters."""
    if isinstance(value, Mapping) and key == "data" and value.get("label"):
        return str(value["label"])
    if isinstance(value, Mapping):
        return ",".join(
            str(part) if name == "name" else f"{name}={value_text(name, part)}"
            for name, part in flattened(value).items()
        )
    if isinstance(value, float):
        return radius_text(value) if key == "epsilon" else f"{value:.4g}"
    return str(value).rpartition("/")[2] if str(value).startswith("/") else str(value)
