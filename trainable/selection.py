"""Which of a run's weights are kept, and which are tested."""

from collections.abc import Callable

from trainable.storage.record import Record, Weights


def keep_if_best(record: Record) -> None:
    last = record.weights["last"]
    for key in ["best"] + ["best_before_collapse"] * (record.collapse_epoch is None):
        if key not in record.weights or last.score > record.weights[key].score:
            record.weights[key] = last


def confirm(record: Record, stronger_attack: Callable[[Record, Weights], float]) -> None:
    """After a collapse, the probe can be fooled: a later best must also win a harder exam."""
    best, earlier = record.weights["best"], record.weights.get("best_before_collapse")
    if record.selected != "best" or earlier is None or best.epoch == earlier.epoch:
        return
    record.confirmation = {
        key: stronger_attack(record, record.weights[key])
        for key in ("best_before_collapse", "best")
    }
    record.selected = max(record.confirmation, key=record.confirmation.__getitem__)
