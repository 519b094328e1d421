"""Runs the product's own search on a problem, with recorded results in place of training."""

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.search.problems import Problem, Values
from blacksmith.sweeps.search.course import Course
from blacksmith.sweeps.search.lattice import Axis, Lattice, Place
from blacksmith.sweeps.storage.scores import RunStatus
from blacksmith.sweeps.storage.search_folder import advised_winner
from blacksmith.sweeps.sweep_file.schema import Sweep


class Ending(NamedTuple):
    """How a replayed search ends."""

    verdict: str
    values: Values  # that it advises, now or meanwhile
    course: Course


class ReplayedSpace:
    """A problem in the form in which a search takes its space."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        axes = [
            Axis(key, levels, None if isinstance(levels[0], str) else levels, "schedule" in key)
            for key, levels in problem.levels.items()
        ]
        self.lattice = Lattice(axes, problem.keys_with)

    def place_of(self, values: Values) -> Place:
        whole = self._problem.defaults | values
        point = [axis.levels.index(whole[axis.key]) for axis in self.lattice.axes]
        return Place(self.lattice.existing(np.array([point], float))[0], is_inside=True)

    def run_id(self, values: Values, seed: int) -> str:
        whole = self._problem.defaults | values
        return json.dumps(
            [{key: whole[key] for key in sorted(self._problem.keys_with(whole))}, seed]
        )


def replayed(problem: Problem, runs: int, slots: int = 1, then: Sequence[int] = ()) -> Ending:
    """Search with a budget of `runs`, and `then` with larger ones. `slots` train at once."""
    statuses: dict[str, RunStatus] = {}
    earlier = None
    for budget in (runs, *then):
        search = {"budget": budget, "space": problem.levels}
        # The first seed also seeds the search's own draws.
        sweep = Sweep(name="replay", search=search, seeds=[problem.repeat % 500])
        course = Course(sweep, ReplayedSpace(problem), statuses)
        if earlier is not None:
            for candidate in earlier.candidates.values():
                course.take_in(candidate)
            course.attempts = earlier.attempts
        course.give({})
        _spend(course, budget, slots, problem, statuses)
        earlier = course
    verdict, winner = advised_winner(course.attempts, statuses, course.goal)
    values = {} if winner is None else course.candidates[winner].values
    return Ending(verdict, problem.defaults | values, course)


def _spend(
    course: Course, budget: int, slots: int, problem: Problem, statuses: dict[str, RunStatus]
) -> None:
    """Give each run its result, in the order in which they were asked for."""
    while True:
        while len(course.runs_under_way()) < slots and course.advance(budget - course.runs_spent):
            pass
        if not (under_way := course.runs_under_way()):
            return
        values, seed = json.loads(under_way[0])
        score, has_collapsed = problem.run(problem.defaults | values, seed)
        statuses[under_way[0]] = RunStatus(
            outcome="collapsed" if has_collapsed else "finished",
            has_collapsed=has_collapsed,
            cascade=score,
            tests={course.goal.test: score},
        )
