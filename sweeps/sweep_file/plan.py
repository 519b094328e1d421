"""A sweep's cells, each with validated settings."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from sweeps.sweep_file.axes import flat_grid, is_variants
from sweeps.sweep_file.schema import MOST_RUNS, Sweep
from sweeps.sweep_file.words import value_text
from trainable.errors import InputError
from trainable.evaluation.settings import is_result_column
from trainable.methods.parts.forge_rate import check_keys_take_effect
from trainable.run.assets import Assets, RunSpec
from trainable.run.settings import RunSettings
from trainable.settings.merging import Layer, flattened, joined, merge
from trainable.user_code.bundle import CodeBundle

# Columns of runs.parquet that no axis may replace, beside those of the tests.
RESERVED_COLUMNS = frozenset(
    "run_id name cell epsilon epochs seed role candidate candidate_state candidate_score tuning "
    "outcome epochs_done collapse_epoch rescues rescue_passes train_seconds probe_seconds "
    "forward_passes backward_passes peak_memory_gb device shared_gpu precision_used classes "
    "selected_epoch selected_averaged selected_by aims_for_robustness beats_majority val_majority "
    "val_clean val_pgd val_cascade candidate_scored_by masking error metric train_passes "
    "guard_share collapse_batch".split()
)


class Choice(NamedTuple):
    """One value of one axis."""

    axis: str
    layer: Layer
    label: str | None  # of a named variant


@dataclass(frozen=True)
class Cell:
    """One combination of the grid's axes."""

    name: str
    labels: dict[str, str]  # the variant on each axis that names them
    varied: Layer  # what its axes set
    layer: Layer  # its settings, as the user wrote them
    spec: RunSpec  # at seed 0


@dataclass
class Plan:
    """A sweep's cells, what their runs need, and what the user should know before they start."""

    sweep: Sweep
    assets: Assets = field(default_factory=Assets)
    cells: list[Cell] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # such as what the data holds
    warnings: list[str] = field(default_factory=list)

    def layer_with(self, layer: Layer, values: Mapping[str, Any]) -> Layer:
        # The overrides come twice: first so that `values` meet the method that they name.
        return merge(layer, self.sweep.overrides, values, self.sweep.overrides)

    def check_forge_rates(self, searched: Iterable[RunSettings]) -> None:
        """Refuse a key of the forge rate that no cell and no candidate would read."""
        layers = self.sweep.provenance.layers
        stacks = ([*layers["base"], cell.varied, *layers["overrides"]] for cell in self.cells)
        settings = [*(cell.spec.settings for cell in self.cells), *searched]
        rates = [getattr(run.method, "forge_rate", None) for run in settings]
        if any(rates):
            self.warnings += check_keys_take_effect(stacks, rates)


def make_plan(sweep: Sweep) -> Plan:
    """Expand the grid, and validate each cell's settings."""
    plan = Plan(sweep)
    axes = list(_axes(sweep.grid or {}))
    _use_stored_code(plan)
    _check_size(sweep, math.prod(map(len, axes)))
    _check_labels([axis[0].axis for axis in axes if axis[0].label is not None])
    by_id: dict[str, Cell] = {}
    for choices in itertools.product(*axes):
        cell = _cell(plan, choices)
        if (twin := by_id.setdefault(cell.spec.id, cell)) is not cell:
            plan.warnings.append(
                f"'{cell.name}' has the settings of '{twin.name}', so it runs once"
            )
    plan.cells = _distinctly_named(list(by_id.values()))
    if sweep.asha_settings and not sweep.search:
        plan.warnings.append("ASHA stops a grid's weaker seeds, so its means will be too high")
    return plan


def _use_stored_code(plan: Plan) -> None:
    for path, copy in plan.sweep.provenance.code.items():
        plan.assets.methods.bundles[path] = copy
        with suppress(InputError):  # the original may be gone, as on another machine
            if CodeBundle.read(path).digest != copy.digest:
                plan.warnings.append(
                    f"{path} has changed, but a stored sweep runs from its copy, "
                    f"{copy.stored_path}. Run your own sweep file to train the new code"
                )


def _axes(grid: Mapping[str, Any]) -> Iterator[list[Choice]]:
    for name, axis in flat_grid(grid).items():
        if axis is None or axis in ([], {}):
            raise InputError(f"grid.{name}: is empty, so the grid has no cells")
        if is_variants(name, axis):
            yield [_variant(name, label, layer) for label, layer in axis.items()]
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


def _name(settings: RunSettings, choices: tuple[Choice, ...], words: list[str]) -> str:
    says_method = any("method.name" in flattened(merge(choice.layer)) for choice in choices)
    return " ".join(words if says_method else [settings.method.name, *words])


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


def _check_labels(axes: list[str]) -> None:
    for axis in axes:
        if axis in RESERVED_COLUMNS or is_result_column(axis):
            raise InputError(
                f"grid.{axis}: an axis of named variants becomes a column, and '{axis}' is taken. "
                "Give the axis another name"
            )
