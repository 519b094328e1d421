"""A search space as a lattice of round values, and the features by which a model compares them."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from blacksmith.common.settings.blocks import to_number
from blacksmith.common.settings.merging import Layer, canonical_name

# The figures here, in `beliefs` and in `race` were chosen on the benchmark's development tables.
_STEP = 0.25  # the standard deviation of a move, as a share of the range
_CHANGES = 1.5  # the settings that a draw moves on average, beside the one that it must
_FAR_SHARE = 0.15  # of the draws, which lie anywhere
_CATEGORY_GAP = 0.4  # the feature of a choice that is taken, where a whole range spans 1


class Axis(NamedTuple):
    """One setting, with the values that a search may draw for it."""

    key: str
    levels: list[Any]
    numbers: list[float] | None = None  # the levels as rising numbers, if they have an order
    decides: bool = False  # whether its value can decide which other settings exist
    is_log: bool = False

    def position_of(self, value: Any) -> float:
        """Return a value's place among the levels, or NaN. A number may lie between two."""
        if self.numbers is None:
            return next(
                (at for at, level in enumerate(self.levels) if is_same(level, value)), math.nan
            )
        try:
            return float(np.interp(to_number(value), self.numbers, range(len(self.numbers))))
        except ValueError:
            return math.nan


def is_same(first: Any, second: Any) -> bool:
    """Return whether two spellings mean one value, as `8/255` and 0.0314 do."""
    if isinstance(first, Mapping) != isinstance(second, Mapping):
        first, second = (v.get("name") if isinstance(v, Mapping) else v for v in (first, second))
    try:
        return to_number(first) == to_number(second)
    except ValueError:
        return canonical_name(first) == canonical_name(second)


class Place(NamedTuple):
    """Where a candidate lies."""

    point: np.ndarray
    is_inside: bool  # whether the space holds it. If not, `point` is only the nearest one


class Lattice:
    """Draws points near others. A point has a coordinate for each axis: a level's position.

    A user's own value may lie between two positions. A setting that does not exist is NaN.
    """

    def __init__(self, axes: Sequence[Axis], keys_with: Callable[[Layer], Collection[str]]) -> None:
        """`keys_with` gives the settings that exist under the values of the deciding axes."""
        self.axes = axes
        self._keys_with = keys_with
        self._sizes = np.array([len(axis.levels) for axis in axes])
        self._is_ordered = np.array([axis.numbers is not None for axis in axes])
        self._decides = np.array([axis.decides for axis in axes])
        self._masks: dict[bytes, list[bool]] = {}

    def values_at(self, point: np.ndarray) -> Layer:
        pairs = zip(self.axes, point.tolist(), strict=True)
        return {axis.key: axis.levels[round(at)] for axis, at in pairs if not math.isnan(at)}

    def near(self, parents: np.ndarray, count: int, draws: np.random.Generator) -> np.ndarray:
        """Draw distinct points, most of which differ a little from a parent in a few settings."""
        points = parents[draws.integers(len(parents), size=count)]
        anywhere = draws.integers(self._sizes, size=points.shape)
        steps = draws.normal(0, _STEP, points.shape) * (self._sizes - 1)
        stepped = np.round(points + np.sign(steps) * np.maximum(abs(steps), 1))
        moved = np.where(self._is_ordered, stepped, anywhere)
        changes = draws.random(points.shape) < _CHANGES / len(self.axes)
        changes[np.arange(count), draws.integers(len(self.axes), size=count)] = True
        points = np.where(changes, moved, points).round().clip(0, self._sizes - 1)
        is_far = draws.random((count, 1)) < _FAR_SHARE
        return self.existing(
            np.unique(np.where(np.isnan(points) | is_far, anywhere, points), axis=0)
        )

    def existing(self, points: np.ndarray) -> np.ndarray:
        """Put NaN for the settings that do not exist under each point's choices."""
        # Adding 0 turns -0.0 into 0.0, so that equal points have equal bytes.
        exists = np.reshape([self._mask(point) for point in points], points.shape)
        return np.where(exists, points + 0.0, np.nan)

    def features(self, points: np.ndarray) -> np.ndarray:
        """Scale each ordered axis to [0,1], and give each other choice a column of its own."""
        columns = []
        for axis, at in zip(self.axes, points.T, strict=True):
            if axis.numbers is None:
                columns += [(at == level) * _CATEGORY_GAP for level in range(len(axis.levels))]
            else:
                columns.append(np.nan_to_num(at / max(1, len(axis.levels) - 1), nan=0.5))
        return np.column_stack(columns)

    def _mask(self, point: np.ndarray) -> list[bool]:
        key = point[self._decides].tobytes()
        if key not in self._masks:
            keys = self._keys_with(self.values_at(point))
            self._masks[key] = [axis.key in keys for axis in self.axes]
        return self._masks[key]
