"""What a stored record says about its run's weights, whichever release wrote it."""

from trainable.collapse.detector import accuracies_of, shows_partial_fall
from trainable.collapse.rescue import lineage
from trainable.run.majority import beats_majority, has_learnt
from trainable.storage.record import Record, Row, Weights

_MANY_UNBROKEN = 30  # images; an attack breaks some of so many, unless the answer is constant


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


def has_unchecked_fall(record: Record) -> bool:
    """Whether a run from release 0.1 shows a partial fall, which that release did not look for."""
    if record.collapse_epoch is not None or record.adversarial is False or record.shape is None:
        return False
    rows = [row for row in lineage(record.history) if "val_pgd" in row]
    seen = accuracies_of(rows)
    return any(
        shows_partial_fall(seen[:count], row["probe_size"], record.shape.classes)
        for count, row in enumerate(rows, 1)
        if "val_majority" not in row
    )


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
