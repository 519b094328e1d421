"""Statistics over seeds. Each function takes arrays with one entry per cell."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

_ROUNDING = 1e-20  # a variance below this is zero


class Sample(NamedTuple):
    """What the seeds of each group give for one metric."""

    mean: np.ndarray
    variance: np.ndarray  # the sample one, with n − 1; NaN for one seed
    n: np.ndarray

    def take(self, rows: np.ndarray) -> "Sample":
        return Sample(*(part[rows] for part in self))


def deviation(sample: Sample, ddof: int) -> np.ndarray:
    """NaN for one seed, whatever `ddof` is: one number has no spread to report."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.sqrt(sample.variance * (sample.n - 1) / (sample.n - ddof))


def student_margin(sample: Sample, confidence: float) -> np.ndarray:
    """Half the width of the mean's confidence interval."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return _quantile(sample.n - 1, confidence) * np.sqrt(sample.variance / sample.n)


def welch_margin(first: Sample, second: Sample, confidence: float) -> np.ndarray:
    """Half the width of the interval for the difference of two means."""
    with np.errstate(invalid="ignore", divide="ignore"):
        a = first.variance / first.n
        b = second.variance / second.n
        freedom = (a + b) ** 2 / (a**2 / (first.n - 1) + b**2 / (second.n - 1))
        return np.where(a + b == 0, 0.0, _quantile(freedom, confidence) * np.sqrt(a + b))


def paired_sample(first: ArrayLike, second: ArrayLike) -> Sample:
    """The differences between two recipes' results on the same seeds, as one group."""
    differences = np.asarray(first, float) - np.asarray(second, float)
    variance = differences.var(ddof=1) if len(differences) > 1 else np.nan
    return Sample(
        np.array([differences.mean()]), np.array([variance]), np.array([len(differences)])
    )


def seeds_to_settle(gain: float, deviation: float, most: int) -> int | None:
    """How many pairs show such a gain at the 5% level in 4 tries of 5. None, if over `most`."""
    for count in range(2, most + 1):
        quantiles = special.stdtrit(count - 1, 0.975) + special.stdtrit(count - 1, 0.8)
        if quantiles * deviation / np.sqrt(count) < abs(gain):
            return count
    return None


def chance_of_such_spread(scores: np.ndarray) -> float:
    """The p-value that recipes (rows) on the same seeds (columns) differ only by seed noise.

    It is an analysis of variance with the seeds as blocks.
    """
    recipes, seeds = scores.shape
    effects = scores.mean(1, keepdims=True) - scores.mean()
    residuals = scores - scores.mean(0) - effects
    freedom = (recipes - 1) * (seeds - 1)
    between = seeds * (effects**2).sum() / (recipes - 1)
    within = (residuals**2).sum() / freedom
    if between < _ROUNDING:
        return 1.0
    return float(special.fdtrc(recipes - 1, freedom, between / max(within, _ROUNDING)))


def pareto_front(costs: ArrayLike, gains: ArrayLike) -> np.ndarray:
    """The positions of the points that no other beats on both counts, cheapest first."""
    # Rounded, because equal means of different runs differ in their last bits.
    costs, gains = (np.asarray(values, float).round(9) for values in (costs, gains))
    front: list[int] = []
    for point in np.lexsort((-gains, costs)):
        if np.isnan(costs[point]) or np.isnan(gains[point]):
            continue
        best = front[-1] if front else point
        is_tie = (costs[point], gains[point]) == (costs[best], gains[best])
        if is_tie or gains[point] > gains[best]:
            front.append(point)
    return np.array(front, int)


def _quantile(freedom: np.ndarray, confidence: float) -> np.ndarray:
    return special.stdtrit(freedom, (1 + confidence) / 2)
