"""The true score of what the search advises, against what its rivals do."""

import numpy as np
import pandas as pd

from benchmarks.search.problems import problem_named
from benchmarks.search.replay import replayed
from benchmarks.search.rivals import RIVALS, true_scores
from benchmarks.timing import Scale

# The search was tuned on segment, credit_g, protein_structure and cifar10, and on the made-up
# problems from repeat 5000 on. None of those is reported.
_TABLES = (
    "forge rate",
    "kc1",
    "phoneme",
    "vehicle",
    "parkinsons_telemonitoring",
    "cifar100",
    "imagenet",
)
_RUNS = 40
_MANY_SLOTS = 8


def show_scores(scale: Scale) -> None:
    tables, repeats, runs = (_TABLES[:2], 2, 8) if scale.tiny else (_TABLES, 100, _RUNS)
    print(f"The true score of the advised settings, in percent. {repeats} repeats at {runs} runs")
    columns = {name: _column(name, range(repeats), runs) for name in tables}
    print(pd.DataFrame(columns).to_string(), flush=True)


def _column(name: str, repeats: range, runs: int) -> dict[str, str]:
    problems = [problem_named(name, repeat) for repeat in repeats]

    def ours(budget: int, slots: int = 1) -> np.ndarray:
        return np.array([p.true_score(replayed(p, budget, slots).values) for p in problems])

    rivals = {rival: np.array(true_scores(rival, name, repeats, runs)) for rival in RIVALS}
    whole, half = ours(runs), ours(runs // 2)
    scores = {
        "the defaults": np.array([problem.true_score(problem.defaults) for problem in problems]),
        **rivals,
        "ours": whole,
        f"ours, {_MANY_SLOTS} slots": ours(runs, _MANY_SLOTS),
        "ours, a quarter more runs": ours(runs + runs // 4),
        "ours, half the runs": half,
    }
    lead = 100 * (whole - max(rivals.values(), key=np.mean))
    margin = 1.96 * lead.std(ddof=1) / np.sqrt(len(lead))
    return {who: f"{100 * score.mean():.2f}" for who, score in scores.items()} | {
        "ours − the best rival (95%)": f"{lead.mean():+.2f} ± {margin:.2f}",
        "median of release 0.2": f"{100 * np.median(rivals['release 0.2']):.2f}",
        "median of ours, half the runs": f"{100 * np.median(half):.2f}",
    }
