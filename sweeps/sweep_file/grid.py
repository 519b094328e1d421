"""The combinations of a grid's axes. A named variant may have a `grid` of its own."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from blacksmith.common.errors import InputError
from blacksmith.common.settings.merging import Layer
from blacksmith.sweeps.sweep_file.axes import INNER_GRID, flat_grid, is_variants


class Choice(NamedTuple):
    """One value of one axis."""

    axis: str
    layer: Layer
    label: str | None  # of a named variant
    grid: Mapping[str, Any]  # the axes that apply to this variant alone


def count_cells(grid: Mapping[str, Any]) -> int:
    """Count the cells without making them, since a grid may be far too large."""
    return math.prod(sum(count_cells(choice.grid) for choice in axis) for axis in _axes(grid))


def combinations(grid: Mapping[str, Any]) -> Iterator[tuple[Choice, ...]]:
    """Yield the choices that make up each cell."""
    axes = [
        [(choice, *inner) for choice in axis for inner in combinations(choice.grid)]
        for axis in _axes(grid)
    ]
    for parts in itertools.product(*axes):
        yield tuple(itertools.chain(*parts))


def _axes(grid: Mapping[str, Any]) -> Iterator[list[Choice]]:
    for name, axis in flat_grid(grid).items():
        if axis is None or axis in ([], {}):
            raise InputError(f"grid.{name}: is empty, so the grid has no cells")
        if is_variants(name, axis):
            yield [_variant(name, label, layer) for label, layer in axis.items()]
        else:
            values = axis if isinstance(axis, list) else [axis]
            yield [Choice(name, {name: value}, None, {}) for value in values]


def _variant(axis: str, label: str, layer: Any) -> Choice:
    if not isinstance(layer, Mapping | None):
        raise InputError(
            f"grid.{axis}.{label} = {layer!r}: expected a variant's settings, such as "
            "{method: fgsm_at}, or a list of values"
        )
    settings = dict(layer or {})
    inner = settings.pop(INNER_GRID, None) or {}
    if not isinstance(inner, Mapping):
        raise InputError(
            f"grid.{axis}.{label}.grid = {inner!r}: expected axes, such as {{epochs: [5, 10]}}"
        )
    return Choice(axis, settings, label, inner)
