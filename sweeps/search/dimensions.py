"""The dimensions of a search space: lists of choices, and ranges of whole or real numbers."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self, get_args

import numpy as np
from pydantic import BaseModel, model_validator

from blacksmith.common.errors import InputError, suggest
from blacksmith.common.settings.blocks import (
    Block,
    Number,
    Positive,
    explained,
    key_error,
    to_number,
)
from blacksmith.common.settings.merging import Layer, flattened
from blacksmith.sweeps.search.lattice import Axis, is_same
from blacksmith.sweeps.sweep_file.axes import is_group_of_dimensions

_LEVELS = 20
_MOST_STEPS = 10_000
# Varying these would change the test, not the candidate.
FIXED_KEYS = ("epsilon", "norm", "probe", "data", "seed")
_OF_TRAINING_ALONE = ("data.augment.", "data.extra.")


class Range(Block):
    """`{low, high, log, step}` in a search space."""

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
        if self.step and (self.high - self.low) / self.step > _MOST_STEPS:
            raise key_error("step", f"gives more than the limit of {_MOST_STEPS:,} values")
        return self

    def levels(self, is_whole: bool) -> list[Any]:
        """Return the values at each `step`, or else about twenty round ones, with both ends.

        Seed noise hides any finer difference, and round values can be printed as they are.
        """
        low, high = (
            (math.ceil(self.low), math.floor(self.high)) if is_whole else (self.low, self.high)
        )
        if is_whole and (low > high or (self.step or 0) % 1):
            return []
        if self.step:
            inner = np.arange(low, high + self.step / 1e6, self.step).tolist()
        elif self.log:
            digits = 2 + max(0, -math.floor(math.log10(self.high / self.low - 1)))
            inner = [float(f"{x:.{digits}g}") for x in np.geomspace(low, high, _LEVELS + 1)]
        else:
            rough = (self.high - self.low) / _LEVELS
            unit = 10.0 ** math.floor(math.log10(rough))
            step = next(unit * size for size in (1, 2, 5, 10) if unit * size >= rough * 0.99)
            inner = (step * np.arange(math.ceil(low / step), high / step)).tolist()
        values = [*inner, *([] if self.step else [low, high])]
        tidy = {round(x) if is_whole else float(f"{x:.12g}") for x in values}
        return sorted(x for x in tidy if low - abs(low) / 1e9 <= x <= high + abs(high) / 1e9)


@dataclass(frozen=True)
class Dimension:
    """One setting that a search varies. It has either `choices` or a `span`."""

    key: str
    when: Layer  # other settings' values, without which this one is not drawn
    choices: list[Any] | None = None
    span: Range | None = None
    is_written_whole: bool = False  # whether no number of the span has a decimal point

    def axis(self, settings: BaseModel, own: Any) -> Axis:
        """Return the values that may be drawn. A range adds the cell's `own`, if it holds it."""
        if self.span is None:
            choices = self.choices or []
            try:
                ordered = sorted(choices, key=to_number)
            except ValueError:
                return Axis(self.key, choices, decides=True)
            return Axis(self.key, ordered, list(map(to_number, ordered)), decides=True)
        declared = _declared_types(settings, self.key)
        is_whole = float not in declared if {int, float} & set(declared) else self.is_written_whole
        levels = self.span.levels(is_whole)
        if not levels:
            raise InputError(f"{self.key} takes whole numbers, which this range does not give")
        if self.holds(own) and not self.span.step:
            levels = sorted({*levels, own})
        return Axis(self.key, levels, list(map(float, levels)), is_log=self.span.log)

    def holds(self, value: Any) -> bool:
        if self.span is None:
            return any(is_same(choice, value) for choice in self.choices or [])
        return isinstance(value, int | float) and self.span.low <= value <= self.span.high


def dimensions_of(space: Mapping[str, Any], prefix: str = "") -> Iterator[Dimension]:
    """Read a sweep file's `search.space`."""
    for name, given in space.items():
        key = f"{prefix}{name}"
        if is_group_of_dimensions(given):
            yield from dimensions_of(given, f"{key}.")
        elif key.partition(".")[0] in FIXED_KEYS and not f"{key}.".startswith(_OF_TRAINING_ALONE):
            raise InputError(
                f"search.space.{key}: a search may not vary this, since it would only choose the "
                "easiest test. Put it in the grid"
            )
        else:
            yield _dimension(key, given)


def check_recipe(recipe: Mapping[str, Any], space: Mapping[str, Any], where: str) -> None:
    """Refuse a key of a user's recipe that is no dimension, nor a part or a block of one."""
    searched = [dimension.key for dimension in dimensions_of(space)]
    for key in flattened(recipe):
        if not is_searched(key, searched):
            raise InputError(f"{where}: {key} is not in search.space. {suggest(key, searched)}")


def is_searched(key: str, searched: list[str]) -> bool:
    """Return whether a setting is one of the dimensions, a part of one, or a block around one."""
    is_kin = (f"{key}.".startswith(f"{own}.") or own.startswith(f"{key}.") for own in searched)
    return any(is_kin)


def _dimension(key: str, given: Any) -> Dimension:
    block = {"choices": given} if isinstance(given, list) else given
    if not isinstance(block, Mapping) or not block:
        raise InputError(f"search.space.{key} = {given!r}: expected a list, or {{low, high}}")
    when = block.get("when") or {}
    if not isinstance(when, Mapping):
        raise InputError(f"search.space.{key}.when: expected {{setting: value}}")
    rest = {option: value for option, value in block.items() if option != "when"}
    if "choices" in rest:
        if len(rest) > 1 or not isinstance(rest["choices"], list) or not rest["choices"]:
            raise InputError(f"search.space.{key}: expected a list of one choice or more")
        return Dimension(key, flattened(when), choices=rest["choices"])
    with explained("search", "space", key):
        span = Range.model_validate(rest)
    numbers = [rest["low"], rest["high"], rest.get("step") or 1]
    is_whole = all(isinstance(number, int) for number in numbers)
    return Dimension(key, flattened(when), span=span, is_written_whole=is_whole)


def _declared_types(settings: BaseModel, key: str) -> list[Any]:
    """Return every type in the setting's annotation. `model.args` declares none."""
    *parents, name = key.split(".")
    block: Any = settings
    for parent in parents:
        block = getattr(block, parent, None)
    if not isinstance(block, BaseModel) or name not in type(block).model_fields:
        return []
    types = [type(block).model_fields[name].annotation]
    for annotation in types:
        types.extend(get_args(annotation))
    return types
