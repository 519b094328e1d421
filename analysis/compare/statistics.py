"""Statistics over seeds. Each function takes arrays with one entry per cell."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

_ROUNDING = 1e-20  # a variance below this is zero
# Two models are right on partly the same test images. This is typical of the demos on digits.
_IMAGE_CORRELATION = 0.5
_MOST_LENT_FREEDOM = 4


class Sample(NamedTuple):
    """What the seeds of each group give for one metric."""

    mean: np.ndarray
    variance: np.ndarray  # the sample one, with n − 1; NaN for one seed
    n: np.ndarray
    image_variance: np.ndarray | float = 0.0  # of the mean, since the test images are a sample too

    def take(self, rows: np.ndarray) -> "Sample":
        return Sample(*(np.broadcast_to(part, self.mean.shape)[rows] for part in self))


def image_variance(percent: ArrayLike, images: ArrayLike) -> np.ndarray:
    """Return an accuracy's variance after Agresti and Coull, or 0 where `images` is NaN."""
    count = np.asarray(images, float)
    share = (np.asarray(percent, float) / 100 * count + 2) / (count + 4)
    return np.nan_to_num(100**2 * share * (1 - share) / (count + 4))


def deviation(sample: Sample, ddof: int) -> np.ndarray:
    """Return the standard deviation. One seed has no spread, so it gives NaN at any `ddof`."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.sqrt(sample.variance * (sample.n - 1) / (sample.n - ddof))


def student_margin(sample: Sample, confidence: float) -> np.ndarray:
    """Return half the width of the mean's interval, or NaN where nothing shows any noise."""
    with np.errstate(invalid="ignore", divide="ignore"):
        of_seeds = _quantile(sample.n - 1, confidence) * np.sqrt(sample.variance / sample.n)
    return _with_images(of_seeds, sample.image_variance, confidence)


def image_margin(variance: np.ndarray | float, confidence: float) -> np.ndarray:
    """Return the part of a margin that no number of seeds removes."""
    return special.ndtri((1 + confidence) / 2) * np.sqrt(variance)


def welch_margin(first: Sample, second: Sample, confidence: float) -> np.ndarray:
    """Return half the width of Welch's interval for the difference of two means."""
    return _difference_margin(first, second, first.n - 1, second.n - 1, np.inf, confidence)


def margins_from(sample: Sample, best: int, confidence: float) -> np.ndarray:
    """Return the margin of each group's difference from the best, allowing for that choice.

    The confidence holds for all pairs together, by Bonferroni's method. With few seeds that alone
    would tell nothing apart, and a variance can be small by luck. So a group's variance is at least
    the median one, and in return the other groups lend it a few degrees of freedom.
    """
    count = len(sample.mean)
    own = sample.n - 1
    if not own.any():
        return np.full(count, np.nan)
    floored = sample._replace(variance=np.fmax(sample.variance, np.nanmedian(sample.variance)))
    freedom = own + np.minimum(own.sum() - own, _MOST_LENT_FREEDOM)
    each = jointly(confidence, count * (count - 1) // 2)
    top = floored.take(np.array([best]))
    return _difference_margin(floored, top, freedom, freedom[best], own.sum(), each)


def jointly(confidence: float, intervals: int) -> float:
    """Return the confidence that each of so many intervals needs, if all are to hold together."""
    return 1 - (1 - confidence) / max(1, intervals)


def paired_sample(first: ArrayLike, second: ArrayLike, images: float = np.nan) -> Sample:
    """Return two recipes' differences on the same seeds and images, as one group."""
    differences = np.asarray(first, float) - np.asarray(second, float)
    variance = differences.var(ddof=1) if len(differences) > 1 else np.nan
    means = [abs(np.asarray(results, float).mean()) for results in (first, second)]
    return Sample(
        np.array([differences.mean()]),
        np.array([variance]),
        np.array([len(differences)]),
        _of_difference(*image_variance(means, images)),
    )


def slope_within(
    x: ArrayLike, percent: ArrayLike, lines: ArrayLike, images: float, confidence: float
) -> tuple[float, float]:
    """Return the slope that some lines of runs share, each at its own height, and its margin.

    Runs vary more where some collapse, so each residual gives its own variance (HC3, after
    MacKinnon and White, 1985).
    """
    x, percent = np.asarray(x, float), np.asarray(percent, float)
    _, line, sizes = np.unique(np.asarray(lines), return_inverse=True, return_counts=True)
    across, up = (part - (np.bincount(line, part) / sizes)[line] for part in (x, percent))
    freedom = len(x) - len(sizes) - 1
    if freedom < 1 or across @ across < _ROUNDING:
        return np.nan, np.nan
    weights = across / (across @ across)
    slope = weights @ up
    leverage = 1 / sizes[line] + weights * across
    errors = (up - slope * across) / np.maximum(1 - leverage, 1e-9)
    of_seeds = _quantile(np.array(freedom), confidence) * np.linalg.norm(weights * errors)
    # The runs at one value of the axis are taken to err on the same test images.
    of_values = np.bincount(np.unique(x, return_inverse=True)[1], weights)
    of_images = (1 - _IMAGE_CORRELATION) * image_variance(percent.mean(), images)
    return float(slope), float(
        _with_images(of_seeds, of_images * (of_values @ of_values), confidence)
    )


def chance_interval(events: int, runs: int, confidence: float) -> tuple[float, float]:
    """Return Clopper and Pearson's exact interval, which is one-sided at 0 and at all runs."""
    tail = (1 - confidence) / (2 if 0 < events < runs else 1)
    low = special.betaincinv(events, runs - events + 1, tail) if events else 0.0
    high = special.betaincinv(events + 1, runs - events, 1 - tail) if events < runs else 1.0
    return float(low), float(high)


def pareto_front(costs: ArrayLike, gains: ArrayLike) -> np.ndarray:
    """Return the positions of the points that no other beats on both counts, cheapest first."""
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


def _difference_margin(
    first: Sample,
    second: Sample,
    first_freedom: np.ndarray,
    second_freedom: np.ndarray,
    most_freedom: float,
    confidence: float,
) -> np.ndarray:
    with np.errstate(invalid="ignore", divide="ignore"):
        a = first.variance / first.n
        b = second.variance / second.n
        freedom = (a + b) ** 2 / (a**2 / first_freedom + b**2 / second_freedom)
        quantile = _quantile(np.minimum(freedom, most_freedom), confidence)
        of_seeds = np.where(a + b < _ROUNDING, 0.0, quantile * np.sqrt(a + b))
    of_images = _of_difference(first.image_variance, second.image_variance)
    return _with_images(of_seeds, of_images, confidence)


def _of_difference(first: np.ndarray | float, second: np.ndarray | float) -> np.ndarray:
    return first + second - 2 * _IMAGE_CORRELATION * np.sqrt(first * second)


def _with_images(
    of_seeds: np.ndarray, variance: np.ndarray | float, confidence: float
) -> np.ndarray:
    margin = np.hypot(of_seeds, image_margin(variance, confidence))
    return np.where(margin**2 < _ROUNDING, np.nan, margin)


def _quantile(freedom: np.ndarray, confidence: float) -> np.ndarray:
    return special.stdtrit(freedom, (1 + confidence) / 2)
