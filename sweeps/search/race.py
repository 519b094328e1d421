"""Ranks a search's candidates by the model, and says where one more run would tell the most."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np
from scipy import special

from blacksmith.common.settings.merging import Layer
from blacksmith.sweeps.search.beliefs import Beliefs, Estimates, Evidence, Kernels
from blacksmith.sweeps.search.lattice import Lattice, Place
from blacksmith.sweeps.search.study import drawn_by_optuna
from blacksmith.sweeps.storage.scores import Goal, RunStatus

_DRAWS = 200  # new points, among which the next candidate is chosen
_PARENTS = 3  # the best candidates, near which they are drawn
_OPTUNA_SHARE = 2 / 3  # of the runs, which go to new candidates under one of Optuna's samplers
_STILL_IN = 2.0  # standard errors behind the leader, beyond which a candidate gets no more seeds


class Race:
    """The candidates at one moment. `runs` gives each run's candidate, status and if it is due."""

    def __init__(
        self,
        lattice: Lattice,
        places: Mapping[int, Place],
        runs: Sequence[tuple[int, RunStatus, bool]],
        goal: Goal,
        cancelled: Collection[int],
        kernels: Kernels,
    ) -> None:
        self._kernels = kernels
        self._lattice = lattice
        self._row_of = {number: row for row, number in enumerate(places)}
        self._points = np.array([place.point for place in places.values()])
        self._points = self._points.reshape(len(places), len(lattice.axes))
        # A recipe from outside the space differs from the others in more than its point.
        self._outside = np.eye(len(places))[:, [not place.is_inside for place in places.values()]]
        self._features = np.hstack([lattice.features(self._points), self._outside / 2])

        self._busy = [self._row_of[number] for number, _, is_due in runs if is_due]
        ended = [
            (number, goal.validated(run), run.is_lost)
            for number, run, is_due in runs
            if not is_due and _is_evidence(run, goal)
        ]
        self._rows = np.array([self._row_of[number] for number, _, _ in ended], int)
        self._evidence = Evidence(
            self._features[self._rows],
            np.array([score for _, score, _ in ended], float),
            np.array([is_lost for _, _, is_lost in ended], bool),
        )
        # A candidate whose runs fail would take the whole budget, and tell nothing.
        stuck = {n for n, run, _ in runs if run.outcome == "failed" or run.is_cancelled}
        self._may_repeat = {number for number, _, _ in ended} - stuck - set(cancelled)
        healthy = {number for number, score, is_lost in ended if score is not None and not is_lost}
        # Those that may win, the leader first.
        self.ranking = sorted(healthy - set(cancelled), key=lambda n: (-self._mean_of(n), n))

    def effect_over(self, default: int | None) -> float:
        """Return the leader's gain over the defaults, in standard deviations of one pair's gain."""
        if not self.ranking or default not in self._row_of:
            return 0.0
        mean, _, noise = self._estimates
        leader, other = self._row_of[self.ranking[0]], self._row_of[default]
        return float((mean[leader] - mean[other]) / np.hypot(noise[leader], noise[other]))

    def choices(
        self, sampler: str, draws: np.random.Generator, may_draw: bool, may_repeat: bool
    ) -> Iterator[int | Layer]:
        """Yield candidates to give another seed, and values of new ones, the most telling first."""
        new = self._new_points(sampler, draws) if may_draw else self._points[:0]
        if not len(self._rows):  # nothing is known yet
            yield from map(self._lattice.values_at, draws.permutation(new))
            return
        known = [n for n in self._row_of if may_repeat and self._could_be_best(n)]
        of_new = np.pad(self._lattice.features(new), ((0, 0), (0, self._outside.shape[1])))
        features = np.vstack([self._features[[self._row_of[n] for n in known]], of_new])
        if not len(new) and known in ([], self.ranking[:1]):  # the race is decided
            return
        beliefs = self._beliefs.with_pending(self._features[self._busy])
        worth = _worth_of_a_run(beliefs.at(features), self._estimates.mean[self._rows].max())
        if sampler != "model" and draws.random() < _OPTUNA_SHARE:
            worth[len(known) :] = np.inf  # Optuna's draws are not chosen by this measure
        for place in np.argsort(-worth, kind="stable").tolist():
            is_known = place < len(known)
            yield known[place] if is_known else self._lattice.values_at(new[place - len(known)])

    @cached_property
    def _beliefs(self) -> Beliefs:
        return Beliefs(self._evidence, self._kernels)

    @cached_property
    def _estimates(self) -> Estimates:
        return self._beliefs.at(self._features)

    def _mean_of(self, number: int) -> float:
        return float(self._estimates.mean[self._row_of[number]])

    def _could_be_best(self, number: int) -> bool:
        if number not in self._may_repeat or not self.ranking:
            return number in self._may_repeat
        mean, deviation, _ = self._estimates
        row, leader = self._row_of[number], self._row_of[self.ranking[0]]
        return mean[leader] - mean[row] < _STILL_IN * np.hypot(deviation[row], deviation[leader])

    def _new_points(self, sampler: str, draws: np.random.Generator) -> np.ndarray:
        if sampler == "model":
            best = [self._row_of[number] for number in self.ranking[:_PARENTS]]
            points = self._lattice.near(self._points[best or [0]], _DRAWS, draws)
        else:
            tried = self._points[self._rows], self._evidence.scores
            points = drawn_by_optuna(sampler, self._lattice, *tried, int(draws.integers(2**31)))
        taken = {point.tobytes() for point in self._points[~self._outside.any(1)]}
        return points[[point.tobytes() not in taken for point in points]]


def _is_evidence(run: RunStatus, goal: Goal) -> bool:
    is_pruned = run.outcome == "pruned" and not run.is_cancelled
    return is_pruned or run.is_lost or goal.validated(run) is not None


def _worth_of_a_run(estimates: Estimates, best: float) -> np.ndarray:
    """Return the expected improvement, less where one more noisy run would tell little.

    This is the augmented expected improvement of Huang, Allen, Notz and Zeng (2006).
    """
    mean, deviation, noise = estimates
    lead = (mean - best) / deviation
    density = np.exp(-(lead**2) / 2) / np.sqrt(2 * np.pi)
    improvement = deviation * (lead * special.ndtr(lead) + density)
    return improvement * (1 - noise / np.hypot(noise, deviation))
