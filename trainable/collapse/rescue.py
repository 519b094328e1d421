"""Rescue: go back to the best epoch before a collapse, and pass it under a stronger attack.

A run's `epoch` counts every epoch that it trained. Its `schedule_epoch` is where the schedules
stand, and goes back at each rescue.
"""

from collections.abc import Sequence

from blacksmith.common.settings.blocks import Block, Count, Share
from blacksmith.common.storage.record import Record, Rescue, Rollback, Row


class RescueSettings(Block):
    """What `on_collapse: rescue` does after a collapse."""

    tries: Count = 3
    beyond: Share = 0.2  # the stronger attack lasts this share of the epochs past the collapse
    attack_steps: Count = 2  # of the PGD that stands in for a single-step method


def schedule_epoch(row: Row) -> int:
    """Return where the schedules stood in this row's epoch."""
    return row["schedule_epoch" if "schedule_epoch" in row else "epoch"]


def lineage(history: Sequence[Row]) -> list[Row]:
    """Return the epochs that led to the last one, without those that a rescue abandoned."""
    rows: list[Row] = []
    for row in history:
        rows[schedule_epoch(row) :] = [row]
    return rows


def next_schedule_epoch(record: Record) -> int:
    """Return where the schedules stand in the epoch that is trained next."""
    if record.rescues and record.rescues[-1].epoch == len(record.history) - 1:
        return record.rescues[-1].first
    return schedule_epoch(record.history[-1]) + 1 if record.history else 0


def is_rescuing(record: Record, epoch: int) -> bool:
    """Return whether this epoch of the schedule is trained under the stronger attack."""
    return bool(record.rescues) and epoch <= record.rescues[-1].last


def keep_rollback_point(record: Record) -> None:
    """Keep the latest epoch's state to go back to, if its raw weights are the best so far."""
    row = record.history[-1]
    best = record.weights["best"]
    is_best = best.epoch == row["epoch"] and not best.averaged
    robust = row["val_short_cascade"]
    is_passed_over = robust > (best.val_short_cascade or 0)  # it has not learnt
    leads = record.rollback is None or robust >= record.rollback.val_short_cascade
    if is_best or (leads and not is_passed_over):
        record.rollback = Rollback(
            schedule_epoch=schedule_epoch(row),
            val_pgd=row["val_pgd"],
            val_short_cascade=robust,
            files=record.resume,
        )


def roll_back(record: Record, settings: RescueSettings, epochs: int) -> None:
    """Make the best epoch the state to go on from. Before any, that is the start."""
    row = record.history[-1]
    point = record.rollback
    beyond = max(1, round(settings.beyond * epochs))
    first = point.schedule_epoch + 1 if point else 0
    record.rescues.append(
        Rescue(epoch=row["epoch"], first=first, last=schedule_epoch(row) + beyond)
    )
    record.resume = point.files if point else {}
