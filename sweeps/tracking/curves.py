"""A run's figures as MLflow's metrics."""

import time
from collections.abc import Iterator, Mapping

from mlflow.entities import Metric

from blacksmith.common.storage.record import Record, Row
from blacksmith.sweeps.tracking.appearance import TOTALS, key_of

# MLflow shows these on a page of their own.
_SYSTEM_METRICS = {
    "gpu_busy_percent": "system/gpu_0_utilization_percentage",
    "gpu_memory_mb": "system/gpu_0_memory_usage_megabytes",
    "gpu_power_watts": "system/gpu_0_power_usage_watts",
}


def curve_points(record: Record, first_epoch: int) -> Iterator[Metric]:
    """Yield the points from that epoch on. MLflow drops one that it has already."""
    history = record.history
    for done, row in enumerate(history[first_epoch:], first_epoch + 1):
        totals = {key: sum(earlier.get(key, 0) for earlier in history[:done]) for key in TOTALS}
        for key, value in (row | totals).items():
            if isinstance(value, int | float) and key not in ("epoch", "timestamp"):
                name = _SYSTEM_METRICS.get(key, key_of(key))
                yield Metric(name, float(value), int(1000 * row["timestamp"]), row["epoch"])
        yield from _alignment_within(row, record.alignment_parts.get(row["epoch"], []))


def summary_points(record: Record, summary: Mapping[str, float]) -> list[Metric]:
    """Return the figures of a run that has ended. Those of its weights stand at their epoch."""
    last = max(0, len(record.history) - 1)
    weights = record.selected_weights
    # Of a step's values MLflow shows the latest, and of those at one time the highest.
    now = int(1000 * time.time())
    points = []
    for key, value in summary.items():
        step = max(0, weights.epoch) if weights and key.startswith("selected_") else last
        points.append(Metric(key_of(key), value, now, step))
    return points


def _alignment_within(row: Row, parts: list[float | None]) -> Iterator[Metric]:
    # MLflow's steps are whole numbers, so these count hundredths of an epoch.
    for number, alignment in enumerate(parts, 1):
        if alignment is not None:
            step = 100 * row["epoch"] + 100 * number // len(parts)
            yield Metric("alignment_fine", alignment, int(1000 * row["timestamp"]), step)
