"""The dimensions of a search space: lists of choices, and ranges of whole or real numbers."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self, get_args

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from pydantic import BaseModel, model_validator

from blacksmith.common.errors import InputError
from blacksmith.common.settings.blocks import (
    Block,
    Number,
    Positive,
    explained,
    key_error,
    to_number,
)
from blacksmith.common.settings.merging import Layer, canonical_name, flattened
from blacksmith.sweeps.sweep_file.axes import is_group_of_dimensions

# Varying these would change the test, not the candidate.
_FIXED = ("epsilon", "norm", "probe", "data", "seed")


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
        return self


@dataclass(frozen=True)
class Dimension:
    """One setting that a search varies. It has either `choices` or a `span`."""

    key: str
    when: Layer  # other settings' values, without which this one is not drawn
    choices: list[Any] | None = None
    span: Range | None = None
    is_written_whole: bool = False  # whether no number of the span has a decimal point

    def distribution(self, settings: BaseModel) -> BaseDistribution:
        """Return Optuna's distribution. A range has the setting's type, or else the written one."""
        if self.choices is not None:
            return CategoricalDistribution([label_of(choice) for choice in self.choices])
        span = self.span
        assert span is not None
        declared = _declared_types(settings, self.key)
        takes_integers = self.is_written_whole
        if int in declared or float in declared:
            takes_integers = float not in declared
        if not takes_integers:
            return FloatDistribution(span.low, span.high, span.log, span.step)
        low = math.ceil(span.low)
        high = math.floor(span.high)
        step = span.step or 1
        if low > high or step % 1:
            raise InputError(f"{self.key} takes whole numbers, which this range does not give")
        return IntDistribution(low, high, span.log, int(step))

    def value_of(self, param: Any) -> Any:
        if self.choices is None:
            return param
        return next(choice for choice in self.choices if label_of(choice) == param)

    def param_of(self, value: Any) -> Any:
        """Return what Optuna calls this value, or None where it is outside the dimension."""
        if self.choices is not None:
            return next((label_of(c) for c in self.choices if is_same(c, value)), None)
        assert self.span is not None
        try:
            number = value if isinstance(value, int) else to_number(value)
        except ValueError:
            return None
        return number if self.span.low <= number <= self.span.high else None


def dimensions_of(space: Mapping[str, Any], prefix: str = "") -> Iterator[Dimension]:
    """Read a sweep file's `search.space`."""
    for name, given in space.items():
        key = f"{prefix}{name}"
        if key.partition(".")[0] in _FIXED:
            raise InputError(
                f"search.space.{key}: a search may not vary this, since it would only choose the "
                "easiest test. Put it in the grid"
            )
        if is_group_of_dimensions(given):
            yield from dimensions_of(given, f"{key}.")
        else:
            yield _dimension(key, given)


def label_of(choice: Any) -> Any:
    """Return a choice as a plain value, since Optuna stores no others."""
    return json.dumps(choice) if isinstance(choice, Mapping | list | None) else choice


def is_same(first: Any, second: Any) -> bool:
    """Return whether two spellings mean one value, as `8/255` and 0.0314 do."""
    if isinstance(first, Mapping) != isinstance(second, Mapping):
        first, second = (v.get("name") if isinstance(v, Mapping) else v for v in (first, second))
    try:
        return to_number(first) == to_number(second)
    except ValueError:
        return canonical_name(first) == canonical_name(second)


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
