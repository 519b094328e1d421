"""What a search may vary, and how one candidate's values are drawn."""

import itertools
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from pydantic import model_validator

from sweeps.spec.plan import Cell, Plan
from trainable.errors import InputError
from trainable.settings.blocks import Block, Number, Positive, explained, key_error, to_number
from trainable.settings.merging import Layer, canonical_name, flattened, nested
from trainable.settings.run import RunSettings, parse_settings

# Varying these would change the exam, not the candidate.
_FIXED = ("epsilon", "probe", "data", "seed")
_MOST_CORNERS = 200
_ABSENT = object()


class _Range(Block):
    low: Number
    high: Number
    log: bool = False
    step: Positive | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low >= self.high:
            raise key_error("high", f"must be above low, which is {self.low:g}")
        if self.log and (self.low <= 0 or self.step):
            raise key_error("log", "needs a low above 0, and no step")
        return self


@dataclass(frozen=True)
class Dimension:
    key: str
    choices: list[Any] | None
    span: _Range | None
    when: Layer  # other settings' values, without which this one is not drawn

    def distribution(self, current: Any) -> BaseDistribution:
        """A range is of integers where the setting, now at `current`, is one."""
        if self.choices is not None:
            return CategoricalDistribution([_label(choice) for choice in self.choices])
        assert self.span is not None
        low, high, log, step = self.span.low, self.span.high, self.span.log, self.span.step
        takes_integers = type(current) is int or (current is _ABSENT and low % 1 == high % 1 == 0)
        if takes_integers:
            return IntDistribution(round(low), round(high), log, round(step or 1))
        return FloatDistribution(low, high, log, step)

    def value_of(self, param: Any) -> Any:
        if self.choices is None:
            return param
        return next(choice for choice in self.choices if _label(choice) == param)

    def param_of(self, value: Any) -> Any:
        """What Optuna calls this value, or None where it is outside the dimension."""
        if self.choices is not None:
            return next((_label(c) for c in self.choices if _same(c, value)), None)
        assert self.span is not None
        try:
            number = value if isinstance(value, int) else to_number(value)
        except ValueError:
            return None
        return number if self.span.low <= number <= self.span.high else None


Picker = Callable[[Dimension, BaseDistribution, Any], Any]  # also given the cell's own value


class Space:
    def __init__(self, plan: Plan, cell: Cell) -> None:
        assert plan.sweep.search is not None
        self._plan, self._cell = plan, cell
        dimensions = _dimensions(plan.sweep.search.space)
        # Choices come first, since they decide which other settings exist.
        self.dimensions = sorted(
            dimensions, key=lambda d: (bool(d.when), d.choices is None, d.key.count("."))
        )

    def layer(self, values: Mapping[str, Any]) -> Layer:
        return self._plan.layer_with(self._cell.layer, values)

    def settings(self, values: Mapping[str, Any]) -> RunSettings:
        return parse_settings(self.layer(values))

    def draw(self, pick: Picker) -> Layer:
        """A value for each dimension that exists, given the values before it."""
        values: Layer = {}
        for dimension in self.dimensions:
            settings = self.settings(values).model_dump(mode="json")
            current = _at(settings, dimension.key)
            exists = current is not _ABSENT or dimension.key.startswith("model.args.")
            if exists and all(_is_among(_at(settings, k), v) for k, v in dimension.when.items()):
                param = pick(dimension, dimension.distribution(current), current)
                values[dimension.key] = dimension.value_of(param)
        return values

    def recipe(self, given: Mapping[str, Any]) -> Layer:
        """A known recipe's values, by dimension."""
        rest, values = nested(given), {}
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

    def corners(self) -> Iterator[Layer]:
        """Every choice, with the ranges at either end: if these are valid, all candidates are."""
        choosing = [d for d in self.dimensions if d.choices is not None]
        labels = {d.key: [_label(choice) for choice in d.choices or ()] for d in choosing}
        combined = itertools.islice(itertools.product(*labels.values()), _MOST_CORNERS)
        picks = [dict(zip(labels, combination, strict=True)) for combination in combined]
        if len(picks) == _MOST_CORNERS:
            picks += [picks[0] | {key: label} for key in labels for label in labels[key]]
        for chosen, end in itertools.product(picks, ("low", "high")):
            yield self.draw(
                lambda d, among, _, chosen=chosen, end=end: (  # type: ignore[misc]
                    chosen[d.key] if d.key in chosen else getattr(among, end)
                )
            )


def check_spaces(plan: Plan) -> list[RunSettings]:
    """Refuse a space with an invalid candidate. Returns the settings that were tried."""
    assert plan.sweep.search is not None
    tried, drawn = [], set[str]()
    for cell in plan.cells:
        space = Space(plan, cell)
        for recipe in plan.sweep.search.first:
            space.recipe(recipe)
        try:
            for values in space.corners():
                tried.append(plan.assets.identify(space.settings(values)).settings)
                drawn |= values.keys()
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


def _dimensions(space: Mapping[str, Any], prefix: str = "") -> Iterator[Dimension]:
    for name, given in space.items():
        key = f"{prefix}{name}"
        if key.partition(".")[0] in _FIXED:
            raise InputError(
                f"search.space.{key}: a search may not vary this, since it would only make its own "
                "exam easier. Put it in the grid"
            )
        block = {"choices": given} if isinstance(given, list) else given
        if not isinstance(block, Mapping) or not block:
            raise InputError(f"search.space.{key} = {given!r}: expected a list, or {{low, high}}")
        when = block.get("when") or {}
        rest = {option: value for option, value in block.items() if option != "when"}
        if not isinstance(when, Mapping):
            raise InputError(f"search.space.{key}.when: expected {{setting: value}}")
        if "choices" in rest:
            if len(rest) > 1 or not isinstance(rest["choices"], list) or not rest["choices"]:
                raise InputError(f"search.space.{key}: expected a list of one choice or more")
            yield Dimension(key, rest["choices"], None, flattened(when))
        elif all(isinstance(part, list | Mapping) for part in block.values()):
            yield from _dimensions(block, f"{key}.")
        else:
            with explained("search", "space", key):
                span = _Range.model_validate(rest)
            yield Dimension(key, None, span, flattened(when))


def _label(choice: Any) -> Any:
    """Optuna stores plain values only."""
    return json.dumps(choice) if isinstance(choice, Mapping | list | None) else choice


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, Mapping) != isinstance(second, Mapping):
        first, second = (v.get("name") if isinstance(v, Mapping) else v for v in (first, second))
    try:
        return to_number(first) == to_number(second)
    except ValueError:
        return canonical_name(str(first)) == canonical_name(str(second))


def _is_among(value: Any, wanted: Any) -> bool:
    return any(_same(value, one) for one in (wanted if isinstance(wanted, list) else [wanted]))


def _at(settings: Any, key: str) -> Any:
    for part in key.split("."):
        settings = settings.get(part, _ABSENT) if isinstance(settings, Mapping) else _ABSENT
    return settings


def _pop(layer: Layer, key: str) -> Any:
    parent, _, last = key.rpartition(".")
    block = _at(layer, parent) if parent else layer
    return block.pop(last, _ABSENT) if isinstance(block, dict) else _ABSENT
