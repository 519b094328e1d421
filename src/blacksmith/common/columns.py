"""The columns of a sweep's two tables, which runs write and reports read."""

import re
from typing import Literal

from blacksmith.common.catalogue import ATTACKS

RUNS_FILE = "runs.parquet"
EPOCHS_FILE = "epochs.parquet"
Role = Literal["setting", "accuracy", "error", "cost", "fact"]
# What a run is and how it went, as opposed to its settings and its measurements.
RUN_FACTS = frozenset(
    "run_id name cell seed role candidate candidate_state candidate_score candidate_scored_by "
    "outcome epochs_done collapse_epoch collapse_batch rescues device shared_gpu precision_used "
    "classes selected_epoch selected_averaged aims_for_robustness beats_majority val_majority "
    "masking error pretrained_digest candidate_rank git_commit launched_as data_digest "
    "weights_checksum".split()
)
VALIDATED = ("val_clean", "val_pgd", "val_short_cascade", "val_cascade")
# A user's axis or attack becomes a column too, so it may not have one of these names.
RESERVED_COLUMNS = RUN_FACTS.union(
    VALIDATED,
    "epsilon epochs tuning selected_by metric lowest train_seconds probe_seconds train_passes "
    "rescue_passes forward_passes backward_passes peak_memory_gb guard_share".split(),
)
PGD_NAME = re.compile(r"pgd([1-9]\d{0,4})(?:x([1-9]\d{0,3}))?")  # its steps, and its restarts
# A test's column is followed by others, which have these endings.
FACT_OF_ATTACK = re.compile(r"_(images|attack|audited|audit_broken)$")
_FIGURE_OF_ATTACK = re.compile(r"_(passes|lower_bound)$")
_ATTACK = re.compile(rf"({'|'.join(ATTACKS)}|pgd\d*(x\d+)?|worst_case)(@[\d./e-]+)?( \(.*\))?")


def is_attack(column: str) -> bool:
    """Return whether this is the name that a sweep gives to the column of a built-in test."""
    return _ATTACK.fullmatch(column) is not None


def is_result_column(column: str) -> bool:
    """Return whether a built-in test could give runs.parquet a column of this name."""
    name = _FIGURE_OF_ATTACK.sub("", FACT_OF_ATTACK.sub("", column))
    return is_attack(name) and name != "pgd"  # ours always state their steps
