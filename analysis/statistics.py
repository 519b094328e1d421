"""Statistics over seeds. Each function takes arrays with one entry per cell."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special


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
