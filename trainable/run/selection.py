"""Which of a run's weights are kept, and which are tested."""

from collections.abc import Callable

from trainable.collapse.stronger_probe import StrongerProbe
from trainable.run.majority import has_learnt
from trainable.run.review import weights_have_learnt
from trainable.storage.record import Record, Row, Weights


def keep_if_best(record: Record, stronger: StrongerProbe | None) -> None:
    """Make the last weights the best if they are. Without `stronger`, PGD is trusted."""
    last = record.weights["last"]
    keys = ["best"]
    if record.collapse_epoch is None:
        keys.append("best_before_collapse")
    for key in keys:
        held = record.weights.get(key)
        if held is None or _is_better(last, held, record.history[-1], stronger):
            record.weights[key] = last


def _is_better(last: Weights, held: Weights, row: Row, stronger: StrongerProbe | None) -> bool:
    """Weights that have learnt beat any others. PGD decides, unless masking may have decided it."""
    last_has_learnt = has_learnt(last.val_clean, row)
    if last_has_learnt != has_learnt(held.val_clean, row):
        return last_has_learnt
    wins_by_pgd = (last.val_pgd, last.val_clean) > (held.val_pgd, held.val_clean)
    if stronger is None or not stronger.looks_masked(last if wins_by_pgd else held):
        return wins_by_pgd
    wins_by_short_cascade = stronger.short_cascade(last) > stronger.short_cascade(held)
    if wins_by_short_cascade == wins_by_pgd:
        return wins_by_pgd
    return stronger.cascade(last) > stronger.cascade(held)


def confirm(record: Record, stronger_attack: Callable[[Weights], float]) -> None:
    """After a collapse, the probe can be fooled: a later best must also win under the cascade."""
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
