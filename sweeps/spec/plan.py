"""A sweep's cells, each with validated settings."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from sweeps.folder import RESERVED_COLUMNS
from sweeps.spec.reading import is_variants
from sweeps.spec.schema import MOST_RUNS, Sweep
from sweeps.spec.words import value_text
from trainable.assets import Assets, RunSpec
from trainable.errors import InputError
from trainable.evaluation.settings import column_names
from trainable.methods.registry import method_class
from trainable.settings.merging import Layer, flattened, joined, merge
from trainable.settings.run import RunSettings, parse_settings


class Choice(NamedTuple):
    """One value of one axis."""

    axis: str
    layer: Layer
    label: str | None  # of a named variant


@dataclass(frozen=True)
class Cell:
    name: str
    labels: dict[str, str]  # the variant on each axis that names them
    layer: Layer  # its settings, as the user wrote them
    spec: RunSpec  # at seed 0


@dataclass
class Plan:
    sweep: Sweep
    assets: Assets = field(default_factory=Assets)
    cells: list[Cell] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def layer_with(self, layer: Layer, values: Mapping[str, Any]) -> Layer:
        # The overrides come twice: first so that `values` meet the method that they name.
        return merge(layer, self.sweep.overrides, values, self.sweep.overrides)


def make_plan(sweep: Sweep) -> Plan:
    plan, axes = Plan(sweep), list(_axes(sweep.grid or {}))
    _check_size(sweep, math.prod(map(len, axes)))
    _check_labels(sweep, [axis[0].axis for axis in axes if axis[0].label is not None])
    by_id: dict[str, Cell] = {}
    for choices in itertools.product(*axes):
        cell = _cell(plan, choices)
        if (twin := by_id.setdefault(cell.spec.id, cell)) is not cell:
            plan.warnings.append(
                f"'{cell.name}' has the settings of '{twin.name}', so it runs once"
            )
        plan.warnings += method_class(cell.spec.settings.method).warnings(cell.spec.settings)
    plan.cells = _distinctly_named(list(by_id.values()))
    if sweep.halving and not sweep.search:
        plan.warnings.append("ASHA stops a grid's weaker seeds, so its means will be too high")
    plan.warnings = list(dict.fromkeys(plan.warnings))
    return plan


def _axes(grid: Mapping[str, Any], prefix: str = "") -> Iterator[list[Choice]]:
    for key, axis in grid.items():
        name = prefix + key
        if axis is None or axis in ([], {}):
            raise InputError(f"grid.{name}: is empty, so the grid has no cells")
        if is_variants(axis) and not prefix:
            yield [_variant(name, label, layer) for label, layer in axis.items()]
        elif isinstance(axis, Mapping):
            yield from _axes(axis, f"{name}.")
        else:
            values = axis if isinstance(axis, list) else [axis]
            yield [Choice(name, {name: value}, None) for value in values]


def _variant(axis: str, label: str, layer: Any) -> Choice:
    if not isinstance(layer, Mapping | None):
        raise InputError(
            f"grid.{axis}.{label} = {layer!r}: expected a variant's settings, such as "
            "{method: fgsm_at}, or a list of values"
        )
    return Choice(axis, dict(layer or {}), label)


def _cell(plan: Plan, choices: tuple[Choice, ...]) -> Cell:
    words = [_word(choice) for choice in choices]
    try:
        layer = plan.layer_with(plan.sweep.base, joined(*(choice.layer for choice in choices)))
        if "seed" in layer:
            raise InputError("seed: a sweep lists its seeds under the top-level key `seeds`")
        spec = plan.assets.identify(parse_settings(layer))
    except InputError as error:
        raise InputError(f"{error}\n(in the cell {' '.join(words)})" if words else error) from None
    labels = {choice.axis: choice.label for choice in choices if choice.label is not None}
    return Cell(_name(spec.settings, choices, words), labels, layer, spec)


def _word(choice: Choice) -> str:
    if choice.label is not None:
        return choice.label
    text = value_text(choice.axis, choice.layer[choice.axis])
    is_name = choice.axis.removesuffix(".name") in ("data", "model", "method")
    return text if is_name else f"{choice.axis.removeprefix('method.')}={text}"


def _name(settings: RunSettings, choices: tuple[Choice, ...], words: list[str]) -> str:
    says_method = any("method.name" in flattened(merge(choice.layer)) for choice in choices)
    return " ".join([settings.method.name] * (not says_method) + words)


def _distinctly_named(cells: list[Cell]) -> list[Cell]:
    """Names are rounded and shortened, so two cells may share one."""
    counts = Counter(cell.name for cell in cells)
    return [
        replace(cell, name=f"{cell.name} {cell.spec.id[:6]}") if counts[cell.name] > 1 else cell
        for cell in cells
    ]


def _check_size(sweep: Sweep, cells: int) -> None:
    runs = cells * len(sweep.seeds) * (sweep.search.candidates if sweep.search else 1)
    if runs > MOST_RUNS:
        raise InputError(f"grid: this sweep has {runs:,} runs, over the limit of {MOST_RUNS:,}")


def _check_labels(sweep: Sweep, axes: list[str]) -> None:
    taken = {*RESERVED_COLUMNS, *column_names(attack.variant for attack in sweep.attacks).values()}
    for axis in taken.intersection(axes):
        raise InputError(
            f"grid.{axis}: an axis of named variants becomes a column, and '{axis}' is taken. "
            "Give the axis another name"
        )
