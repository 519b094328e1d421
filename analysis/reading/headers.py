"""The names and roles of a foreign table's columns, in the exports of trackers and tuners too."""

import re
from typing import NamedTuple

import pandas as pd

from blacksmith.analysis.reading.columns import (
    RESULTS,
    names_only_a_result,
    role_by_name,
    tidy_name,
)
from blacksmith.common.columns import Role, is_attack

_SECTION = re.compile(
    r"(params(?=_)|(?:params|parameters|config|metrics|summary|tags)(?=[./])).(.+)", re.IGNORECASE
)
_STATE_COLUMNS = ("state", "status")
RUN_STATES = {
    **dict.fromkeys(
        "finished completed complete done success succeeded ok terminated".split(), "finished"
    ),
    **dict.fromkeys("failed fail crashed killed error errored oom timeout".split(), "failed"),
    **dict.fromkeys("running scheduled pending queued preempted preempting".split(), "unfinished"),
    **dict.fromkeys("waiting paused".split(), "unfinished"),
    "pruned": "pruned",
}
# What trackers add to each run.
_TRACKER_FACTS = frozenset(
    "created created_at updated duration runtime user username tags sweep sweep_id experiment_id "
    "experiment_name artifact_uri source_type source_name source lifecycle_stage hostname commit "
    "job_type description url run_uuid trial_id trial_name trial logdir pid node_ip loc done "
    "experiment_tag checkpoint_dir_name should_checkpoint training_iteration time_this_iter_s "
    "time_since_restore iterations_since_restore number value datetime_start "
    "datetime_complete".split()
)
_TRACKER_PREFIXES = ("_", "mlflow.", "blacksmith.", "values_", "user_attrs_", "system_attrs_")
# How far a run had come.
PROGRESS = (
    "_step",
    "epoch",
    "step",
    "global_step",
    "trainer_global_step",
    "iter",
    "training_iteration",
)


class Header(NamedTuple):
    """A column under its tidy name."""

    name: str
    role: Role


def header_of(typed: object) -> Header:
    """Read a header by itself. `params.` marks a setting, and `metrics.` a measurement."""
    match = _SECTION.fullmatch(str(typed).strip())
    section = match[1].lower() if match else ""
    name = tidy_name(match[2] if match else typed)
    if section in ("metrics", "summary") and is_attack(name.removeprefix("test_")):
        name = name.removeprefix("test_")
    role = role_by_name(name)
    if section in ("params", "parameters", "config"):
        return Header(name, "fact" if name in ("seed", "device", "name") else "setting")
    is_logged = section in ("metrics", "summary") or ("/" in str(typed) and role == "setting")
    is_trackers = name in _TRACKER_FACTS or name.startswith(_TRACKER_PREFIXES)
    if is_trackers or (is_logged and role == "setting" and not re.search(r"/\s*255", str(typed))):
        return Header(name, "fact")
    return Header(name, role)


def headers_of(table: pd.DataFrame) -> list[Header]:
    """Return a header for each column, corrected by what the column holds."""
    headers: list[Header] = []
    for position, typed in enumerate(table.columns):
        header = header_of(typed)
        is_taken = header.name in (earlier.name for earlier in headers)
        if is_taken and _SECTION.fullmatch(str(typed)):  # such as params.epochs and metrics.epochs
            header = header._replace(name=str(typed).lower())
        headers.append(header._replace(role=_role_by_cells(header, table.iloc[:, position])))
    if state_column(headers):
        return [h._replace(role="fact") if h.name in PROGRESS else h for h in headers]
    return headers


def state_column(headers: list[Header]) -> str | None:
    """Return the column in which a tracker says whether each run finished."""
    return next((h.name for h in headers if h.name in _STATE_COLUMNS and h.role == "fact"), None)


def _role_by_cells(header: Header, column: pd.Series) -> Role:
    if not (header.role in RESULTS or header.name in ("error", *_STATE_COLUMNS)):
        return header.role
    cells = [str(cell).strip().lower() for cell in column.dropna().unique()]
    cells = [cell for cell in cells if cell not in ("", "-", "–", "—", "na", "n/a", "nan")]
    if header.name in _STATE_COLUMNS:
        return "fact" if any(cell in RUN_STATES for cell in cells) else header.role
    are_numbers = [re.match(r"[-+−]?[.,]?\d", cell) is not None for cell in cells]
    if header.name == "error":
        return "error" if cells and all(are_numbers) else header.role
    if header.role == "accuracy" and cells and not names_only_a_result(header.name):
        # A setting such as `pgd_k` takes a few whole values, where results differ from run to run.
        is_whole = all(re.fullmatch(r"\d+(\.0|/255)?", cell) for cell in cells)
        if is_whole and 2 * len(cells) <= column.count():
            return "setting"
    # Such as `loss` with the values ce and trades.
    return (
        "setting" if cells and not any(are_numbers) and not is_attack(header.name) else header.role
    )
