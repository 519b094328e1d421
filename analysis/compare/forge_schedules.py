"""A schedule of the forge rate as one setting, so that no table names it by its start alone."""

import pandas as pd

WHOLE = "method.forge_rate"
PARTS = tuple(f"{WHOLE}.{key}" for key in ("schedule", "start", "end", "at"))


def schedule_names(runs: pd.DataFrame) -> pd.Series | None:
    """Return each run's schedule in words, or None if all are constant and so plain numbers."""
    if PARTS[0] not in runs or runs[PARTS[0]].dropna().eq("constant").all():
        return None
    parts = runs.reindex(columns=PARTS).itertuples(index=False)
    return pd.Series([_name(*part) for part in parts], runs.index, dtype="str")


def _name(schedule: str, start: float, end: float, at: float) -> str | None:
    if pd.isna(schedule):
        return None
    if pd.isna(start):
        return schedule
    if schedule == "constant":
        return f"{start:g}"
    when = f" at {at:g}" if pd.notna(at) and at != 0.5 else ""
    return f"{start:g} → {end:g} ({schedule}{when})"
