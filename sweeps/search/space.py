"""What a search may vary in one cell, and how a candidate's values are drawn."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from optuna.distributions import BaseDistribution, IntDistribution

from blacksmith.common.errors import InputError
from blacksmith.common.settings.identity import digest
from blacksmith.common.settings.merging import Layer, flattened, nested
from blacksmith.sweeps.search.dimensions import Dimension, dimensions_of, is_same, label_of
from blacksmith.sweeps.sweep_file.plan import Cell, Plan
from blacksmith.trainable.run.settings import RunSettings

_MOST_CORNERS = 200
_ABSENT = object()

Picker = Callable[[Dimension, BaseDistribution, Any], Any]  # also given the cell's own value


class Space:
    """The dimensions of a search, over the settings of one cell."""

    def __init__(self, plan: Plan, cell: Cell) -> None:
        assert plan.sweep.search is not None
        self._plan = plan
        self._cell = cell
        self._written = plan.sweep.search.space
        # Choices come first, since they decide which other settings exist.
        self.dimensions = sorted(
            dimensions_of(self._written),
            key=lambda d: (bool(d.when), d.choices is None, d.key.count(".")),
        )

    def study_name(self) -> str:
        """Name the folder of the cell's search. Another cell or space begins a new study."""
        retyped = set()

        def note_type(dimension: Dimension, among: BaseDistribution, own: Any) -> None:
            if isinstance(among, IntDistribution) != _was_drawn_whole(dimension, own):
                retyped.add(dimension.key)

        for _ in self.corners(note_type):
            pass
        return digest([self._cell.spec.base_id, self._written, *sorted(retyped)])

    def schedule_of(self, settings: RunSettings) -> Layer:
        """Return the schedule that rivals at a rung share, since early accuracy depends on it.

        A number that is drawn from a range is left out, or no two candidates would be rivals.
        """
        drawn = {d.key for d in self.dimensions if d.span}
        schedule = flattened({"schedule": settings.schedule.model_dump(mode="json")})
        return {key: value for key, value in schedule.items() if key not in drawn}

    def layer(self, values: Mapping[str, Any]) -> Layer:
        return self._plan.layer_with(self._cell.layer, values)

    def settings(self, values: Mapping[str, Any]) -> RunSettings:
        return self._plan.assets.parse(self.layer(values))

    def draw(self, pick: Picker) -> Layer:
        """Draw a value for each dimension that exists, given the values before it."""
        values: Layer = {}
        settings = self._cell.spec.settings
        for dimension in self.dimensions:
            # A later value may yet make the candidate valid. If not, it fails as a whole.
            with suppress(InputError):
                settings = self.settings(values)
            dumped = settings.model_dump(mode="json")
            current = _at(dumped, dimension.key)
            exists = current is not _ABSENT or dimension.key.startswith("model.args.")
            applies = all(_is_among(_at(dumped, k), wanted) for k, wanted in dimension.when.items())
            if exists and applies:
                param = pick(dimension, dimension.distribution(settings), current)
                values[dimension.key] = dimension.value_of(param)
        return values

    def recipe(self, given: Mapping[str, Any]) -> Layer:
        """Return a known recipe's values, by dimension."""
        rest = nested(given)
        values = {}
        for dimension in sorted(self.dimensions, key=lambda d: -d.key.count(".")):
            if (value := _pop(rest, dimension.key)) is not _ABSENT:
                if dimension.param_of(value) is None:
                    raise InputError(
                        f"search.first: {dimension.key} = {value!r} is outside the space"
                    )
                values[dimension.key] = value
        for key in flattened(rest):
            raise InputError(f"search.first: {key} is not in search.space")
        return values

    def corners(self, watch: Picker | None = None) -> Iterator[Layer]:
        """Yield every choice, with the ranges at either end. `watch` sees each dimension's draw."""

        def pick(chosen: Layer, end: str, dimension: Dimension, among: Any, own: Any) -> Any:
            if watch is not None:
                watch(dimension, among, own)
            return chosen[dimension.key] if dimension.key in chosen else getattr(among, end)

        labels = {d.key: list(map(label_of, d.choices)) for d in self.dimensions if d.choices}
        combined = itertools.islice(itertools.product(*labels.values()), _MOST_CORNERS)
        picks = [dict(zip(labels, combination, strict=True)) for combination in combined]
        if len(picks) == _MOST_CORNERS:
            picks += [picks[0] | {key: label} for key in labels for label in labels[key]]
        for chosen, end in itertools.product(picks, ("low", "high")):
            yield self.draw(partial(pick, chosen, end))


def check_spaces(plan: Plan) -> list[RunSettings]:
    """Refuse a value that is invalid wherever it is tried. Returns the valid settings tried."""
    assert plan.sweep.search is not None
    tried: list[RunSettings] = []
    drawn: set[str] = set()
    for cell in plan.cells:
        space = Space(plan, cell)
        for recipe in plan.sweep.search.first:
            space.recipe(recipe)
        try:
            tried += _valid_corners(plan, space, drawn)
        except InputError as error:
            raise InputError(f"search.space: {error}") from None
    for dimension in space.dimensions:
        if dimension.key not in drawn:
            value = dimension.choices[0] if dimension.choices else dimension.span.low  # type: ignore[union-attr]
            try:
                space.settings({dimension.key: value})
            except InputError as error:
                raise InputError(f"search.space: {error}") from None
            raise InputError(f"search.space.{dimension.key}: no candidate would have this setting")
    return tried


def _valid_corners(plan: Plan, space: Space, drawn: set[str]) -> list[RunSettings]:
    """Return the valid corners' settings, and add the keys that any corner has to `drawn`."""
    valid = []
    working: set[str] = set()
    errors: dict[str, InputError] = {}  # by a key and its value
    for values in space.corners():
        drawn.update(values)
        stated = [f"{key}={value}" for key, value in values.items()]
        try:
            valid.append(plan.assets.identify(space.settings(values)).settings)
            working.update(stated)
        except InputError as error:
            errors = dict.fromkeys(stated, error) | errors
    for setting, cause in errors.items():
        if setting not in working:
            raise cause
    if errors:
        cause = next(iter(errors.values()))
        plan.warnings.append(f"some candidates of the search will be invalid, and fail: {cause}")
    return valid


def _was_drawn_whole(dimension: Dimension, own: Any) -> bool:
    """Return whether release 0.1 drew whole numbers here. Its studies asked another question."""
    span = dimension.span
    if span is None:
        return False
    return type(own) is int or (own is _ABSENT and span.low % 1 == span.high % 1 == 0)


def _is_among(value: Any, wanted: Any) -> bool:
    return any(is_same(value, one) for one in (wanted if isinstance(wanted, list) else [wanted]))


def _at(settings: Any, key: str) -> Any:
    for part in key.split("."):
        settings = settings.get(part, _ABSENT) if isinstance(settings, Mapping) else _ABSENT
    return settings


def _pop(layer: Layer, key: str) -> Any:
    parent, _, last = key.rpartition(".")
    block = _at(layer, parent) if parent else layer
    return block.pop(last, _ABSENT) if isinstance(block, dict) else _ABSENT
