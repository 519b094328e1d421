"""Which of a run's weights are kept, and which are tested."""

from collections.abc import Callable

from blacksmith.common.storage.record import Record, Row, Weights
from blacksmith.trainable.run.majority import has_learnt
from blacksmith.trainable.run.review import weights_have_learnt


def merit(weights: Weights, row: Row, trusts_pgd: bool) -> tuple[bool, float, float]:
    """Rank weights: those that have learnt beat any others, and then the short cascade decides."""
    robust = weights.val_pgd if trusts_pgd else weights.val_short_cascade
    assert robust is not None
    return has_learnt(weights.val_clean, row), robust, weights.val_clean


def keep_if_best(record: Record, trusts_pgd: bool) -> None:
    """Make the last weights the best if they are. On a tie, the earlier ones stay."""
    last = record.weights["last"]
    row = record.history[-1]
    keys = ["best"]
    if record.collapse_epoch is None:
        keys.append("best_before_collapse")
    for key in keys:
        held = record.weights.get(key)
        if held is None or merit(last, row, trusts_pgd) > merit(held, row, trusts_pgd):
            record.weights[key] = last


def confirm(record: Record, stronger_attack: Callable[[Weights], float]) -> None:
    """Let a best epoch after a collapse stand only if it wins under the whole cascade too."""
    best = record.weights["best"]
    earlier = record.weights.get("best_before_collapse")
    if record.selected != "best" or earlier is None or best.epoch == earlier.epoch:
        return
    if weights_have_learnt(record, best) and not weights_have_learnt(record, earlier):
        return
    record.confirmation = {
        key: stronger_attack(record.weights[key]) for key in ("best_before_collapse", "best")
    }
    record.selected = max(record.confirmation, key=record.confirmation.__getitem__)
