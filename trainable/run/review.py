"""What a stored record says about its run's weights, whichever release wrote it."""

from collections.abc import Mapping
from typing import Any

from blacksmith.common.storage.record import Record, Row, Weights
from blacksmith.trainable.collapse.detector import (
    ABOVE_CHANCE,
    Accuracies,
    accuracies_of,
    is_clearly_above,
    shows_hidden_fall,
    shows_partial_fall,
)
from blacksmith.trainable.collapse.rescue import lineage
from blacksmith.trainable.run.majority import beats_majority, has_learnt

REVIEW_IMAGES = 128  # on which the short cascade judges the runs of earlier releases
_MANY_UNBROKEN = 30  # images; an attack breaks some of so many, unless the answer is constant


def weights_have_learnt(record: Record, weights: Weights) -> bool:
    """Return whether these weights of the run beat the majority class on its validation images."""
    return _has_learnt(record, weights.val_clean, weights.val_pgd)


def was_robust(record: Record) -> bool:
    """Return whether any of the run's epochs was above the floor under the short cascade."""
    assert record.shape is not None
    key = "val_short_cascade"  # which release 0.2 did not have
    figures = (row[key if key in row else "val_pgd"] for row in _learnt_epochs(record))
    return max(figures, default=0) >= 1 / record.shape.classes + ABOVE_CHANCE


def could_collapse(record: Record) -> bool:
    """Return whether the run had robustness to lose. By a collapse's definition, PGD's counts."""
    assert record.shape is not None
    chance = 1 / record.shape.classes
    return was_robust(record) or any(
        is_clearly_above(row["val_pgd"], chance, row["probe_size"])
        for row in _learnt_epochs(record)
    )


def is_judged_by_pgd(record: Record) -> bool:
    """Return whether release 0.2 or an earlier one trained all of the run's epochs."""
    row = latest_probe(record)
    return row is not None and "val_short_cascade" not in row


def misjudgement(record: Record, settings: Mapping[str, Any]) -> str | None:
    """Say why today's rules would end a run otherwise than PGD did, as its record shows."""
    if not is_judged_by_pgd(record):
        return None
    if _shows_missed_fall(record):
        return "the short cascade shows a fall that PGD missed"
    if settings["confirm_after_collapse"] and _may_have_better_weights(record):
        return "PGD chose weights that mask their gradients, and others may be more robust"
    return None


def passed_over_learning(record: Record) -> bool:
    """Return whether a run chose unlearnt weights over learnt ones, as release 0.1 could."""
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
    """Return whether a run shows a partial fall, which release 0.1 did not look for."""
    if record.collapse_epoch is not None or record.adversarial is False or record.shape is None:
        return False
    if record.stronger_probes:  # a launch has reviewed it
        return False
    rows = [row for row in lineage(record.history) if "val_pgd" in row]
    seen = accuracies_of(rows)
    return any(
        shows_partial_fall(seen[:count], row["probe_size"], record.shape.classes)
        for count, row in enumerate(rows, 1)
        if "val_majority" not in row
    )


def latest_probe(record: Record) -> Row | None:
    """Return the row of the last epoch that was probed. A diverged epoch is not."""
    return next((row for row in reversed(record.history) if "val_pgd" in row), None)


def _learnt_epochs(record: Record) -> list[Row]:
    return [row for row in record.history if has_learnt(row["val_clean"], row)]


def _shows_missed_fall(record: Record) -> bool:
    if record.collapse_epoch is not None or record.adversarial is False or record.shape is None:
        return False
    seen = []
    for row in lineage(record.history):
        robust = record.stronger_probes.get(f"short_cascade/raw/{row['epoch']}")
        if robust is not None:
            seen.append(Accuracies(row["val_clean"], row["val_fgsm"], robust))
            is_last = record.is_final and row is record.history[-1]
            size = min(row["probe_size"], REVIEW_IMAGES)
            if shows_hidden_fall(seen, size, record.shape.classes, is_last):
                return True
    return False


def _may_have_better_weights(record: Record) -> bool:
    # Most epochs' weights are gone. Their PGD accuracy bounds what the cascade would find.
    chosen = record.selected_weights
    if chosen is None or chosen.figure_key("short_cascade") not in record.stronger_probes:
        return False
    robust = record.stronger_probes[chosen.figure_key("short_cascade")]
    rows = [row for row in lineage(record.history) if "val_pgd" in row]
    for row in rows[-1:] if record.selected == "last" else rows:
        for prefix, part in (("val", "raw"), ("val_avg", "averaged")):
            if f"{prefix}_pgd" in row and has_learnt(row[f"{prefix}_clean"], row):
                measured = record.stronger_probes.get(f"short_cascade/{part}/{row['epoch']}", 1.0)
                at_most = min(row[f"{prefix}_pgd"], measured)
                if is_clearly_above(at_most, robust, min(row["probe_size"], REVIEW_IMAGES)):
                    return True
    return False


def _has_learnt(record: Record, clean: float, pgd: float) -> bool:
    row = latest_probe(record)
    if row is None or record.shape is None:
        return not record.history  # it diverged at once, and keeps its initial weights
    if "val_majority" in row:
        return has_learnt(clean, row)
    # The majority's share is unknown. It is at least an equal one, and no attack lowers it.
    is_constant = clean == pgd < 1 and clean * row["probe_size"] >= _MANY_UNBROKEN
    return not is_constant and beats_majority(clean, 1 / record.shape.classes, row["probe_size"])
