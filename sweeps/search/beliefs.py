"""What all of a search's results say about any point: a Gaussian process that knows their noise."""

import copy
import warnings
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
from scipy import optimize
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, ConstantKernel, Kernel, Matern, WhiteKernel

# The priors, as medians with the standard deviations of their logarithms. A range has length 1,
# and the scores have variance 1.
_LENGTH, _LENGTH_DOUBT = 0.8, 0.8
_NOISE, _NOISE_DOUBT = 0.15, 1.5
_OWN_VARIANCE = 0.03  # what a candidate's neighbours cannot tell of it
_PRUNED_QUANTILE, _PRUNED_VARIANCE = 0.2, 0.5  # a pruned run was among the weaker when it stopped
_COLLAPSE_LENGTH = 0.3  # over which runs lend each other their share of collapses
_RUNS_A_FIT = 4  # fitting the kernel takes most of a search's own time

Kernels = dict[tuple[int, int], Kernel]  # fitted ones, by the counts of features and of fits


class Evidence(NamedTuple):
    """A row for each run that has ended."""

    features: np.ndarray
    scores: np.ndarray  # more is better. NaN for a run that was pruned, or lost without a score
    is_lost: np.ndarray  # by a collapse, a divergence, or never having learnt


class Estimates(NamedTuple):
    """For each point, in the model's own units."""

    mean: np.ndarray  # over all seeds, the lost ones too
    deviation: np.ndarray  # of that mean, as far as it is unknown
    noise: np.ndarray  # the standard deviation of one run


class Beliefs:
    """Healthy runs give a point's score, and all runs give its chance of being lost."""

    def __init__(self, evidence: Evidence, kernels: Kernels) -> None:
        self._evidence = evidence
        features, scores, is_lost = evidence
        is_healthy = ~is_lost & ~np.isnan(scores)
        scaled = _scaled(scores, is_healthy)
        healthy = scaled[is_healthy] if is_healthy.any() else np.zeros(1)
        lost = scaled[is_lost & ~np.isnan(scores)]
        self._lost_score = lost.mean() if len(lost) and is_healthy.any() else healthy.min() - 1
        targets = np.where(is_healthy, scaled, np.quantile(healthy, _PRUNED_QUANTILE))
        rows = ~is_lost if not is_lost.all() else is_lost
        features, targets = features[rows], targets[rows]
        fits = len(targets) // _RUNS_A_FIT
        key = (features.shape[1], fits)
        if key not in kernels:
            kernels[key] = _fitted_kernel(features, targets)
        self._noise = kernels[key].k2.noise_level
        doubts = np.where(is_healthy[rows], 0, _PRUNED_VARIANCE) + self._noise
        self._process = GaussianProcessRegressor(kernels[key].k1, alpha=doubts, optimizer=None)
        self._process.fit(features, targets)

    def with_pending(self, features: np.ndarray) -> Self:
        """Expect each run under way to end at its mean, so that the next is placed elsewhere."""
        if not len(features):
            return self
        old = self._process
        expectant = copy.copy(self)
        doubts = np.append(old.alpha, np.full(len(features), self._noise))
        expectant._process = GaussianProcessRegressor(old.kernel, alpha=doubts, optimizer=None)
        targets = np.append(old.y_train_, old.predict(features))
        expectant._process.fit(np.vstack([old.X_train_, features]), targets)
        return expectant

    def at(self, features: np.ndarray) -> Estimates:
        healthy, deviation = self._process.predict(features, return_std=True)
        seen, _, is_lost = self._evidence
        # The share among the runs nearby, and one more run that has the whole search's share.
        weights = RBF(_COLLAPSE_LENGTH)(features, seen)
        runs = weights.sum(1) + 1
        chance = (weights @ is_lost + is_lost.mean()) / runs
        loss = np.maximum(healthy - self._lost_score, 0)
        of_collapse = chance * (1 - chance) * loss**2
        return Estimates(
            healthy - chance * loss,
            np.sqrt(1e-9 + ((1 - chance) * deviation) ** 2 + of_collapse / (runs + 1)),
            np.sqrt(self._noise + of_collapse),
        )


def _scaled(scores: np.ndarray, is_healthy: np.ndarray) -> np.ndarray:
    """Standardise, and compress the poor scores, whose spread says nothing about the good ones."""
    if not is_healthy.any():
        return np.zeros_like(scores)
    middle = np.median(scores[is_healthy])
    unit = scores[is_healthy].max() - middle or scores[is_healthy].std() or 0.01
    gains = (scores - middle) / unit
    warped = np.where(gains < 0, -np.log1p(abs(gains)), gains)
    return (warped - warped[is_healthy].mean()) / (warped[is_healthy].std() or 1)


def _fitted_kernel(features: np.ndarray, targets: np.ndarray) -> Kernel:
    """Return the likeliest kernel under the priors. Few runs would mislead the likelihood alone."""
    width = features.shape[1]
    smooth = ConstantKernel(1.0) * Matern(np.full(width, _LENGTH), nu=2.5)
    own = ConstantKernel(_OWN_VARIANCE, "fixed") * RBF(1e-3, "fixed")
    kernel = smooth + own + WhiteKernel(_NOISE)
    if len(targets) < _RUNS_A_FIT:
        return kernel
    doubt = np.array([1.0, *[_LENGTH_DOUBT] * width, _NOISE_DOUBT])

    def likeliest(
        cost: Callable[[np.ndarray], tuple[float, np.ndarray]],
        prior: np.ndarray,
        bounds: np.ndarray,
    ) -> tuple[np.ndarray, float]:
        def with_prior(theta: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = cost(theta)
            distance = (theta - prior) / doubt
            return value + distance @ distance / 2, gradient + distance / doubt

        roughly = {"maxfun": 12, "ftol": 1e-3}
        found = optimize.minimize(with_prior, prior, jac=True, bounds=bounds, options=roughly)
        return found.x, found.fun

    process = GaussianProcessRegressor(kernel, optimizer=likeliest)
    with warnings.catch_warnings(action="ignore"):
        return process.fit(features, targets).kernel_
