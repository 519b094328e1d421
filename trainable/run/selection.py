"""Which of a run's weights are kept, and which are tested."""

from collections.abc import Callable

from trainable.collapse.rescue import lineage
from trainable.run.majority import beats_majority, has_learnt
from trainable.storage.record import Record, Row, Weights

_MANY_UNBROKEN = 30  # images; an attack breaks some of so many, unless the answer is constant


def keep_if_best(record: Record) -> None:
    """Make the last weights the best if they are. Weights that have learnt beat any others."""

    def score(weights: Weights) -> tuple[bool, float, float]:
        learnt = has_learnt(weights.val_clean, record.history[-1])
        return learnt, weights.val_pgd, weights.val_clean

    last = record.weights["last"]
    keys = ["best"]
    if record.collapse_epoch is None:
        keys.append("best_before_collapse")
    for key in keys:
        if key not in record.weights or score(last) > score(record.weights[key]):
            record.weights[key] = last


def confirm(record: Record, stronger_attack: Callable[[Record, Weights], float]) -> None:
    """After a collapse, the probe can be fooled: a later best must also win under APGD."""
    best = record.weights["best"]
    earlier = record.weights.get("best_before_collapse")
    if record.selected != "best" or earlier is None or best.epoch == earlier.epoch:
        return
    if weights_have_learnt(record, best) and not weights_have_learnt(record, earlier):
        return
    record.confirmation = {
        key: stronger_attack(record, record.weights[key])
        for key in ("best_before_collapse", "best")
    }
    record.selected = max(record.confirmation, key=record.confirmation.__getitem__)


def weights_have_learnt(record: Record, weights: Weights) -> bool:
    """Whether these weights of the run beat the majority class on its validation images."""
    return _has_learnt(record, weights.val_clean, weights.val_pgd)


def passed_over_learning(record: Record) -> bool:
    """Whether a run chose weights that had not learnt over some that had, as release 0.1 could."""
    weights = record.selected_weights
    if weights is None or not record.is_final or weights_have_learnt(record, weights):
        return False
    rows = [row for row in lineage(record.history) if "val_pgd" in row]
    offered = rows[-1:] if record.selected == "last" else rows
    for row in offered:
        if "val_majority" in row:
            continue
        for prefix in ("val", "val_avg"):
            clean = row.get(f"{prefix}_clean")
            pgd = row.get(f"{prefix}_pgd")
            if clean is not None and pgd is not None and _has_learnt(record, clean, pgd):
                return True
    return False


def latest_probe(record: Record) -> Row | None:
    """The row of the last epoch that was probed. A diverged epoch is not."""
    return next((row for row in reversed(record.history) if "val_pgd" in row), None)


def _has_learnt(record: Record, clean: float, pgd: float) -> bool:
    row = latest_probe(record)
    if row is None or record.shape is None:
        return not record.history  # it diverged at once, and keeps its initial weights
    if "val_majority" in row:
        return has_learnt(clean, row)
    # The majority's share is unknown. It is at least an equal one, and no attack lowers it.
    is_constant = clean == pgd < 1 and clean * row["probe_size"] >= _MANY_UNBROKEN
    return not is_constant and beats_majority(clean, 1 / record.shape.classes, row["probe_size"])
