"""What a search may vary in one cell, and how a candidate's values are drawn."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

import numpy as np

from blacksmith.common.errors import InputError
from blacksmith.common.settings.identity import digest
from blacksmith.common.settings.merging import Layer, flattened, value_at
from blacksmith.sweeps.search.dimensions import Dimension, check_recipe, dimensions_of
from blacksmith.sweeps.search.lattice import Axis, Lattice, Place, is_same
from blacksmith.sweeps.sweep_file.plan import Cell, Plan
from blacksmith.trainable.run.assets import RunSpec
from blacksmith.trainable.run.settings import RunSettings

_MOST_CORNERS = 200
_ABSENT = object()

Picker = Callable[[Dimension, Axis], Any]  # chooses a dimension's value


class Space:
    """The dimensions of a search, over the settings of one cell."""

    def __init__(self, plan: Plan, cell: Cell) -> None:
        assert plan.sweep.search is not None
        self._plan = plan
        self._cell = cell
        self._specs: dict[str, RunSpec] = {}  # by the digest of their values
        # Choices come first, since they decide which other settings exist.
        self.dimensions = sorted(
            dimensions_of(plan.sweep.search.space),
            key=lambda d: (bool(d.when), d.choices is None, d.key.count(".")),
        )

    @cached_property
    def lattice(self) -> Lattice:
        """The values that may be drawn, for each dimension that exists under some choices."""
        axes: dict[str, Axis] = {}
        for _ in self.corners(axes):
            pass
        conditions = {key for dimension in self.dimensions for key in dimension.when}
        ordered = [axes[d.key] for d in self.dimensions if d.key in axes]
        return Lattice(
            [axis._replace(decides=axis.decides or axis.key in conditions) for axis in ordered],
            lambda values: self.draw(lambda d, axis: values.get(d.key, axis.levels[0])).keys(),
        )

    def spec(self, values: Layer) -> RunSpec:
        """Return a candidate's validated settings, at seed 0."""
        if (key := digest(values)) not in self._specs:
            self._specs[key] = self._plan.assets.identify(self.settings(values))
        return self._specs[key]

    def run_id(self, values: Layer, seed: int) -> str:
        return self.spec(values).with_seed(seed).id

    def place_of(self, values: Layer) -> Place:
        settings = self.settings(values).model_dump(mode="json")
        own = self._values_in(settings)
        point = [axis.position_of(own.get(axis.key, "")) for axis in self.lattice.axes]
        is_inside = self.values_of(settings, self.run_id(values, 0)) is not None
        return Place(np.array(point, float), is_inside)

    def values_of(self, settings: Layer, run_id: str) -> Layer | None:
        """Return the values that give this run, or None if the space does not hold it."""
        values = self._values_in(settings)
        with suppress(InputError):
            is_held = all(d.holds(values[d.key]) for d in self.dimensions if d.key in values)
            if is_held and self.run_id(values, settings["seed"]) == run_id:
                return values
        return None

    def _values_in(self, settings: Layer) -> Layer:
        def pick(dimension: Dimension, axis: Axis) -> Any:
            value = value_at(settings, dimension.key)
            if dimension.span is not None:
                return value
            return next((level for level in axis.levels if _agrees(level, value)), None)

        return self.draw(pick)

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
            own = value_at(dumped, dimension.key, _ABSENT)
            exists = own is not _ABSENT or dimension.key.startswith("model.args.")
            applies = all(
                _is_among(value_at(dumped, k), wanted) for k, wanted in dimension.when.items()
            )
            if exists and applies:
                values[dimension.key] = pick(dimension, dimension.axis(settings, own))
        return values

    def corners(self, axes: dict[str, Axis]) -> Iterator[Layer]:
        """Yield every choice, with the ranges at either end. `axes` is filled meanwhile."""

        def pick(chosen: Layer, end: int, dimension: Dimension, axis: Axis) -> Any:
            return chosen.get(dimension.key, axes.setdefault(dimension.key, axis).levels[end])

        choices = {d.key: d.choices for d in self.dimensions if d.choices}
        combined = itertools.islice(itertools.product(*choices.values()), _MOST_CORNERS)
        picks = [dict(zip(choices, combination, strict=True)) for combination in combined]
        if len(picks) == _MOST_CORNERS:
            picks += [picks[0] | {key: choice} for key in choices for choice in choices[key]]
        for chosen, end in itertools.product(picks, (0, -1)):
            yield self.draw(partial(pick, chosen, end))


def check_spaces(plan: Plan) -> list[RunSettings]:
    """Refuse a value that is invalid wherever it is tried, and return the valid settings tried."""
    assert plan.sweep.search is not None
    tried: list[RunSettings] = []
    drawn: set[str] = set()
    for cell in plan.cells:
        space = Space(plan, cell)
        for recipe in plan.sweep.search.first:
            check_recipe(recipe, plan.sweep.search.space, "search.first")
            with suppress(InputError):  # it is then listed as an invalid candidate
                tried.append(space.spec(flattened(recipe)).settings)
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
    for values in space.corners({}):
        drawn.update(values)
        stated = [f"{key}={value}" for key, value in values.items()]
        try:
            valid.append(space.spec(values).settings)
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


def _is_among(value: Any, wanted: Any) -> bool:
    return any(is_same(value, one) for one in (wanted if isinstance(wanted, list) else [wanted]))


def _agrees(choice: Any, value: Any) -> bool:
    """Return whether a setting has this choice. A block is chosen by the keys that are written."""
    if isinstance(choice, Mapping) and isinstance(value, Mapping):
        return all(_agrees(part, value_at(value, key)) for key, part in flattened(choice).items())
    return is_same(choice, value)
