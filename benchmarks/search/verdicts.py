"""How often a search says "Use": where no setting matters, and where one does."""

from collections import Counter
from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.search.problems import ForgeRates, Problem, Values
from benchmarks.search.replay import replayed
from benchmarks.timing import Scale, show

_RUNS = 60


class NothingMatters(ForgeRates):
    """The same settings, none of which changes the score or the chance of a collapse."""

    def __init__(self, collapses: float, repeat: int) -> None:
        super().__init__(repeat)
        self._collapses = collapses

    def healthy_score(self, values: Values) -> float:
        return 0.3

    def collapse_chance(self, values: Values) -> float:
        return self._collapses


class OneThingMatters(ForgeRates):
    """The score rises with the first forge rate, or falls with it, to a plateau at one end.

    That plateau is a fifth of the range, and lies two standard deviations above the defaults.
    """

    def healthy_score(self, values: Values) -> float:
        edge = 0.25 if self.repeat % 2 else 0.75
        usual = self.defaults["start"]
        height = np.clip((values["start"] - usual) / (edge - usual), -1, 1)
        return 0.3 + 2 * self.noise * float(height)

    def collapse_chance(self, values: Values) -> float:
        return 0.0


def show_verdicts(scale: Scale) -> None:
    print(f"Verdicts at {_RUNS} runs")
    cases: dict[str, tuple[Callable[[int], Problem], int, int]] = {
        "nothing matters": (partial(NothingMatters, 0.0), 1000, 1),
        "nothing matters, 25% collapse": (partial(NothingMatters, 0.25), 1000, 1),
        "a gain of 2 deviations": (OneThingMatters, 500, 1),
        "the same with 8 slots": (OneThingMatters, 200, 8),
    }
    for name, (problem, repeats, slots) in cases.items():
        problems = map(problem, range(1 if scale.tiny else repeats))
        counts = Counter(replayed(one, _RUNS, slots).verdict for one in problems)
        shares = (f"{verdict} {count / counts.total():.1%}" for verdict, count in counts.items())
        show(name, f"{', '.join(sorted(shares, reverse=True))} of {counts.total()}")
