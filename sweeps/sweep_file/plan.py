"""A sweep's cells, each with validated settings."""

from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from blacksmith.common.columns import RESERVED_COLUMNS, is_result_column
from blacksmith.common.errors import InputError
from blacksmith.common.settings.merging import Layer, flattened, joined, merge
from blacksmith.sweeps.sweep_file.axes import value_text
from blacksmith.sweeps.sweep_file.grid import Choice, combinations, count_cells
from blacksmith.sweeps.sweep_file.schema import MOST_RUNS, Sweep
from blacksmith.trainable.evaluation.own_attacks import checked_attacks
from blacksmith.trainable.methods.parts.forge_rate import check_keys_take_effect
from blacksmith.trainable.run.assets import Assets, RunSpec
from blacksmith.trainable.run.settings import RunSettings
from blacksmith.trainable.user_code.bundle import CodeBundle

Choices = tuple[Choice, ...]  # one for each of a cell's axes


@dataclass(frozen=True)
class Cell:
    """One combination of the grid's axes."""

    name: str
    labels: dict[str, str]  # the variant on each axis that names them
    varied: Layer  # what its axes set
    layer: Layer  # its settings, as the user wrote them
    spec: RunSpec  # at seed 0
    guesses: list[Layer] = field(default_factory=list)  # for its search, from `warm_start`


@dataclass
class Plan:
    """A sweep's cells, what their runs need, and what the user should know before they start."""

    sweep: Sweep
    assets: Assets = field(default_factory=Assets)
    cells: list[Cell] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # such as what the data holds
    warnings: list[str] = field(default_factory=list)
    replaced: dict[str, str] = field(default_factory=dict)  # why, by the id of an earlier run

    def layer_with(self, layer: Layer, values: Mapping[str, Any]) -> Layer:
        # The overrides come twice: first so that `values` meet the method that they name.
        return merge(layer, self.sweep.overrides, values, self.sweep.overrides)

    def check_method_keys(self, searched: Iterable[RunSettings]) -> None:
        """Refuse a key of a method that no cell and no candidate would read."""
        layers = self.sweep.provenance.layers
        stacks = ([*layers["base"], cell.varied, *layers["overrides"]] for cell in self.cells)
        settings = [*(cell.spec.settings for cell in self.cells), *searched]
        self.warnings += check_keys_take_effect(stacks, [run.method for run in settings])


def make_plan(sweep: Sweep) -> Plan:
    """Expand the grid, and validate each cell's settings."""
    plan = Plan(sweep)
    _use_stored_code(plan)
    _check_size(sweep, count_cells(sweep.grid or {}))
    cells = list(combinations(sweep.grid or {}))
    _check_labels(
        {choice.axis for cell in cells for choice in cell if choice.label is not None}, sweep
    )
    by_id: dict[str, Cell] = {}
    for choices in _without_foreign_axes(plan, cells):
        cell = _cell(plan, choices)
        if (twin := by_id.setdefault(cell.spec.id, cell)) is not cell:
            plan.warnings.append(
                f"'{cell.name}' has the settings of '{twin.name}', so it runs once"
            )
    plan.cells = _distinctly_named(list(by_id.values()))
    for norm in dict.fromkeys(cell.spec.settings.norm for cell in plan.cells):
        checked_attacks(sweep.attacks, norm, plan.assets.code)
    if sweep.asha_settings and not sweep.search:
        plan.warnings.append("ASHA stops a grid's weaker seeds, so its means will be too high")
    return plan


def _without_foreign_axes(plan: Plan, cells: list[Choices]) -> list[Choices]:
    """Leave an axis such as `method.forge_rate` out for the methods that lack it, if any has it."""
    lacking = [_lacked_axes(plan, choices) for choices in cells]
    taken = {
        choice.axis
        for choices, lacked in zip(cells, lacking, strict=True)
        for choice in choices
        if choice.axis not in lacked
    }
    kept = [
        tuple(choice for choice in choices if choice.axis not in lacked & taken)
        for choices, lacked in zip(cells, lacking, strict=True)
    ]
    return list({repr(choices): choices for choices in kept}.values())


def _lacked_axes(plan: Plan, choices: Choices) -> set[str]:
    axes = {c.axis for c in choices if c.axis.startswith("method.") and c.axis != "method.name"}
    if not axes:
        return set()
    try:
        others = joined(*(choice.layer for choice in choices if choice.axis not in axes))
        method = plan.assets.parse(plan.layer_with(plan.sweep.base, others)).method
    except InputError:  # `_cell` says why
        return set()
    return {axis for axis in axes if axis.split(".")[1] not in type(method).model_fields}


def _use_stored_code(plan: Plan) -> None:
    for path, copy in plan.sweep.provenance.code.items():
        plan.assets.code.bundles[path] = copy
        with suppress(InputError):  # the original may be gone, as on another machine
            if CodeBundle.read(path).digest != copy.digest:
                plan.warnings.append(
                    f"{path} has changed, but a stored sweep runs from its copy, "
                    f"{copy.stored_path}. Run your own sweep file to train the new code"
                )


def _cell(plan: Plan, choices: Choices) -> Cell:
    words = [_word(choice) for choice in choices]
    try:
        varied = joined(*(choice.layer for choice in choices))
        layer = plan.layer_with(plan.sweep.base, varied)
        if "seed" in layer:
            raise InputError("seed: a sweep lists its seeds under the top-level key `seeds`")
        spec = plan.assets.identify(plan.assets.parse(layer))
    except InputError as error:
        raise InputError(f"{error}\n(in the cell {' '.join(words)})" if words else error) from None
    labels = {choice.axis: choice.label for choice in choices if choice.label is not None}
    return Cell(_name(spec.settings, choices, words), labels, varied, layer, spec)


def _word(choice: Choice) -> str:
    if choice.label is not None:
        return choice.label
    text = value_text(choice.axis, choice.layer[choice.axis])
    is_name = choice.axis.removesuffix(".name") in ("data", "model", "method")
    return text if is_name else f"{choice.axis.removeprefix('method.')}={text}"


def _name(settings: RunSettings, choices: Choices, words: list[str]) -> str:
    says_method = any("method.name" in flattened(merge(choice.layer)) for choice in choices)
    return " ".join(words if says_method else [settings.method.name, *words])


def _distinctly_named(cells: list[Cell]) -> list[Cell]:
    # Names are rounded and shortened, so two cells may share one.
    counts = Counter(cell.name for cell in cells)
    return [
        replace(cell, name=f"{cell.name} {cell.spec.base_id[:6]}")
        if counts[cell.name] > 1
        else cell
        for cell in cells
    ]


def _check_size(sweep: Sweep, cells: int) -> None:
    runs = cells * sweep.most_runs_in_a_cell
    if runs > MOST_RUNS:
        raise InputError(f"grid: this sweep has {runs:,} runs, over the limit of {MOST_RUNS:,}")


def _check_labels(axes: set[str], sweep: Sweep) -> None:
    taken = RESERVED_COLUMNS | {attack.name for attack in sweep.attacks}
    for axis in sorted(axes):
        if axis in taken or is_result_column(axis):
            raise InputError(
                f"grid.{axis}: an axis of named variants becomes a column, and '{axis}' is taken. "
                "Give the axis another name"
            )
