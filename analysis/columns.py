"""What a column is, going by its name: a result, a fact about the run, or a setting."""

import math
import re
from collections.abc import Iterable
from typing import Any

import pandas as pd

OUTCOMES = ("finished", "collapsed", "diverged", "pruned", "failed", "unfinished")
COUNTED_OUTCOMES = OUTCOMES[:3]
# Results are comparable only where these agree.
EXAM = ("dataset", "epsilon")

_ATTACK = re.compile(
    r"(clean|fgsm|pgd\d*(x\d+)?|apgd|autoattack|cr|worst_case)(@[\d./e-]+)?( \(.*\))?"
)
_OTHER_ACCURACY = re.compile(r"(^|_)(acc|accuracy|robust|clean|pgd\d*|fgsm|cw\d*|square)(_|$)")
_COST = re.compile(r"(^|_)(seconds|minutes|hours|time|memory|passes|loss)(_|$)")
_SETTING_WORDS = re.compile(
    r"\.|(^|_)(steps?|size|lr|weight|alpha|restarts|iters|eps|epsilon)(_|$)"
)
_FACTS = frozenset(
    "run_id id run run_name name cell seed role candidate candidate_state candidate_score outcome "
    "epochs_done collapse_epoch rescues device shared_gpu precision_used classes selected_epoch "
    "selected_averaged best_epoch error masking note notes comment comments date timestamp "
    "start_time end_time host checkpoint".split()
)
_SYNONYMS = {
    "data": "dataset",
    "data_set": "dataset",
    "eps": "epsilon",
    "ε": "epsilon",
    "aa": "autoattack",
    "auto_attack": "autoattack",
    "clean_acc": "clean",
    "clean_accuracy": "clean",
}
TITLES = {"train_seconds": "time (s)", "peak_memory_gb": "memory (GiB)", "epsilon": "ε"}


def tidy_name(typed: object) -> str:
    """`PGD-10 (%)` is pgd10, and `Train Seconds` is train_seconds."""
    name = re.sub(r"[(\[]?%[)\]]?", "", str(typed)).strip().lower()
    name = re.sub(r"^pgd[-_ ]?(\d+)[-x×](?=\d)", r"pgd\1x", name)
    name = re.sub(r"^pgd[-_ ](?=\d)", "pgd", name)
    if not _ATTACK.fullmatch(name.removesuffix("_images").removesuffix("_attack")):
        name = re.sub(r"[\s-]+", "_", name)
    return _SYNONYMS.get(name, name)


def is_fact(column: str) -> bool:
    stem, _, last = column.rpartition("_")
    return column in _FACTS or (last in ("images", "attack") and bool(_ATTACK.fullmatch(stem)))


def is_accuracy(column: str) -> bool:
    if _ATTACK.fullmatch(column):
        return True
    is_other = is_fact(column) or _SETTING_WORDS.search(column) or _COST.search(column)
    return bool(_OTHER_ACCURACY.search(column)) and not is_other


def is_cost(column: str) -> bool:
    """Less is better."""
    return bool(_COST.search(column)) and not (is_fact(column) or _SETTING_WORDS.search(column))


def is_result(column: str) -> bool:
    return is_accuracy(column) or is_cost(column)


def settings_among(runs: pd.DataFrame, metrics: Iterable[str] = ()) -> list[str]:
    """A file counts by the digest of its content, where there is one, and not by its path."""
    taken = set(metrics)
    return [
        column
        for column in runs.columns
        if not (is_fact(column) or is_result(column) or column in taken)
        and not (column in ("data.path", "method.file") and f"{column}_digest" in runs)
    ]


def label(column: str, value: Any) -> str:
    if pd.isna(value):
        return ""
    if not isinstance(value, float):
        return str(value)
    levels = value * 255
    is_in_levels = math.isclose(levels, round(levels * 4) / 4, abs_tol=1e-6) and value < 1
    if column == "epsilon" and is_in_levels and round(value, 3) != value:
        return f"{levels:.4g}/255"
    return f"{value:.12g}"


def title(column: str) -> str:
    return TITLES.get(column, column.removeprefix("method."))
