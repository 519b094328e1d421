"""How a search spends its seeds, on problems whose truth is known."""

import json

import numpy as np
import pytest

from benchmarks.search.problems import ForgeRates, Outcome
from benchmarks.search.replay import replayed
from benchmarks.search.verdicts import NothingMatters, OneThingMatters


class DefaultsAreBest(NothingMatters):
    def run(self, values, seed):
        is_default = values == self.defaults
        return Outcome(0.3 + 0.2 * is_default + self.chance(values, seed).normal(0, 0.01))


class UnluckyAtFirst(OneThingMatters):
    """Every recipe collapses on the seed on which it starts."""

    def run(self, values, seed):
        return Outcome(0.1, True) if seed == self.repeat else super().run(values, seed)


@pytest.mark.parametrize("slots", [1, 8])
def test_a_search_finds_a_true_gain_within_its_budget(slots):
    problems = [OneThingMatters(repeat) for repeat in range(4)]
    endings = [replayed(problem, 60, slots) for problem in problems]
    assert all(ending.course.runs_spent <= 60 for ending in endings)
    scores = [p.true_score(ending.values) for p, ending in zip(problems, endings, strict=True)]
    assert np.mean(scores) > 0.34  # of 0.3 at the defaults, and 0.35 at best
    assert "use" in {ending.verdict for ending in endings}


def test_seeds_go_to_the_better_candidates():
    problem = ForgeRates(0)
    course = replayed(problem, 80).course
    by_seeds = {True: [], False: []}
    for candidate in course.candidates.values():
        score = problem.true_score(problem.defaults | candidate.values)
        by_seeds[len(candidate.runs) > 1].append(score)
    assert np.mean(by_seeds[True]) > np.mean(by_seeds[False])
    assert course.candidates[0].values == {}


def test_one_collapse_does_not_decide_a_candidate():
    ending = replayed(UnluckyAtFirst(1), 60)
    assert ending.course.attempts[-1].winner is not None


def test_defaults_that_are_best_are_kept():
    problem = DefaultsAreBest(0, 0)
    ending = replayed(problem, 30)
    assert (ending.verdict, ending.values) == ("keep", problem.defaults)


def test_a_search_that_goes_on_judges_each_winner_on_seeds_of_its_own():
    attempts = []
    for repeat in range(3):
        course = replayed(NothingMatters(0.2, repeat), 20, then=(40, 60)).course
        seeds = [seed for attempt in course.attempts for seed in attempt.default]
        searched = {seed for candidate in course.candidates.values() for seed in candidate.runs}
        assert len(seeds) == len(set(seeds) - searched)
        assert all(json.loads(run)[1] == s for a in course.attempts for s, run in a.tuned.items())
        attempts.append(len(course.attempts))
    assert max(attempts) > 1
