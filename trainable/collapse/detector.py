"""Decides from the probe's history whether a run has just collapsed.

Two signs count. A *fall*: PGD accuracy has lost most of its recent best. A *gap*: FGSM accuracy
is high while PGD accuracy is a small part of it, which also catches a slow slide and a run that
never became robust. Each must stand clear of the probe's sampling noise and of chance.

A *partial fall* under PGD is only a suspicion, and so is a *hidden fall*, which the short cascade
alone shows. The whole cascade must confirm either.
"""

import bisect
import math
from collections.abc import Sequence
from typing import NamedTuple

from blacksmith.common.storage.record import Row

RECENT_EPOCHS = 5
FALL_TO = 0.4  # of the recent best PGD accuracy
PARTIAL_FALL_TO = 0.7  # of the best accuracy so far, under PGD and under the cascade
FGSM_HOLDS_AT = 0.9  # of the FGSM accuracy in that best epoch
GAP_TO = 0.2  # PGD accuracy, as a share of FGSM accuracy
HIGH_FGSM = 0.5  # FGSM accuracy, as a share of clean accuracy
ABOVE_CHANCE = 0.04  # accuracy below chance plus this was never worth losing
STANDARD_ERRORS = 3.0


class Accuracies(NamedTuple):
    """One epoch's probe, as fractions."""

    clean: float
    fgsm: float
    pgd: float


def accuracies_of(rows: Sequence[Row]) -> list[Accuracies]:
    """Return the probes in these rows of a run's history."""
    return [Accuracies(row["val_clean"], row["val_fgsm"], row["val_pgd"]) for row in rows]


def has_collapsed(history: Sequence[Accuracies], probe_size: int, classes: int) -> bool:
    """Return whether the last epoch of `history` shows catastrophic overfitting."""
    floor = 1 / classes + ABOVE_CHANCE
    now = history[-1]
    recent = history[-1 - RECENT_EPOCHS : -1]
    if _shows_gap(now, floor, probe_size):
        return True
    return bool(recent) and _fell(max(recent, key=lambda epoch: epoch.pgd), now, floor, probe_size)


def first_collapse(
    history: Sequence[Accuracies], probe_size: int, classes: int, epochs: Sequence[int] = ()
) -> int | None:
    """Return the position in `history` at which a run would have been stopped.

    `epochs` says when each probe was made, if not in every epoch. The one before is always recent.
    """
    epochs = epochs or range(len(history))
    for position, epoch in enumerate(epochs):
        first_recent = bisect.bisect_left(epochs, epoch - RECENT_EPOCHS)
        start = max(0, min(first_recent, position - 1))
        if has_collapsed(history[start : position + 1], probe_size, classes):
            return position
    return None


def is_suspect(rows: Sequence[Row], classes: int, is_last: bool) -> bool:
    """Return whether the latest epoch shows a partial fall under PGD, or a hidden fall."""
    size = rows[-1]["probe_size"]
    by_short_cascade = [
        Accuracies(row["val_clean"], row["val_fgsm"], row["val_short_cascade"])
        for row in rows
        if "val_short_cascade" in row
    ]
    if shows_partial_fall(accuracies_of(rows), size, classes):
        return True
    return shows_hidden_fall(by_short_cascade, size, classes, is_last)


def shows_hidden_fall(
    history: Sequence[Accuracies], size: int, classes: int, is_last: bool
) -> bool:
    """Return whether the short cascade has fallen in two epochs in a row, or in the last.

    A healthy run can dip for one epoch while its learning rate is high.
    """
    if not _shows_any_fall(history, size, classes):
        return False
    return is_last or _shows_any_fall(history[:-1], size, classes)


def shows_partial_fall(history: Sequence[Accuracies], probe_size: int, classes: int) -> bool:
    """Return whether the last epoch has lost much of the best PGD accuracy, but none under FGSM."""
    now = history[-1]
    best = max(history, key=lambda epoch: epoch.pgd)
    return (
        best.pgd >= 1 / classes + ABOVE_CHANCE
        and now.fgsm >= FGSM_HOLDS_AT * best.fgsm
        and is_far_below(now.pgd, best.pgd, probe_size)
    )


def cascade_confirms(
    now: Accuracies, cascade: float, best_cascade: float, probe_size: int, classes: int
) -> bool:
    """Return whether the cascade shows the partial fall too, or a gap if the best was masked."""
    has_gap = _shows_gap(now._replace(pgd=cascade), 1 / classes + ABOVE_CHANCE, probe_size)
    return has_gap or is_far_below(cascade, best_cascade, probe_size)


def is_far_below(low: float, high: float, size: int) -> bool:
    """Return whether an accuracy on `size` images is clearly under `PARTIAL_FALL_TO` of another."""
    return low < PARTIAL_FALL_TO * high and is_clearly_above(high, low, size)


def _shows_any_fall(history: Sequence[Accuracies], probe_size: int, classes: int) -> bool:
    best = max(history, key=lambda epoch: epoch.pgd)
    has_fallen = _fell(best, history[-1], 1 / classes + ABOVE_CHANCE, probe_size)
    return has_fallen or shows_partial_fall(history, probe_size, classes)


def _shows_gap(now: Accuracies, floor: float, size: int) -> bool:
    fgsm_is_high = now.fgsm >= HIGH_FGSM * now.clean and is_clearly_above(now.fgsm, floor, size)
    return fgsm_is_high and now.pgd < GAP_TO * now.fgsm


def _fell(best: Accuracies, now: Accuracies, floor: float, size: int) -> bool:
    # Natural training, and the start of an ε ramp, give up FGSM accuracy too, for clean accuracy.
    traded_for_accuracy = now.clean >= best.clean and is_clearly_above(best.fgsm, now.fgsm, size)
    return (
        best.pgd >= floor
        and now.pgd < FALL_TO * best.pgd
        and is_clearly_above(best.pgd, now.pgd, size)
        and not traded_for_accuracy
    )


def is_clearly_above(high: float, low: float, size: int) -> bool:
    """Return whether two accuracies on `size` images differ by more than the probe's noise."""
    variance = (high * (1 - high) + low * (1 - low)) / size
    return high - low > STANDARD_ERRORS * math.sqrt(variance)
