"""Whole searches, replayed on problems whose true scores are known.

They are imported on use, since the other benchmarks run on machines that have no Optuna.
"""

from benchmarks.timing import Scale


def scores(scale: Scale) -> None:
    from benchmarks.search.comparison import show_scores

    show_scores(scale)


def verdict_shares(scale: Scale) -> None:
    from benchmarks.search.verdicts import show_verdicts

    show_verdicts(scale)
