"""What a column is: a setting, a kind of result, or a fact about the run.

A sweep stores each column's role. For results from elsewhere, the role goes by the name.
"""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any, Literal

import pandas as pd

Role = Literal["setting", "accuracy", "error", "cost", "fact"]
Roles = Mapping[str, Role]
RATES = ("accuracy", "error")  # shares of the images
RESULTS = (*RATES, "cost")

OUTCOMES = ("finished", "collapsed", "diverged", "pruned", "failed", "unfinished")
COUNTED_OUTCOMES = OUTCOMES[:3]
STRONGEST_FIRST = ("autoattack", "cascade", "apgd", "cr")
# Results are of the same problem only where these agree.
PROBLEM_COLUMNS = (
    "dataset",
    "norm",
    "epsilon",
    "data.path_digest",
    "data.image_size",
    "test_class",
)
# What a run met when it started. Runs that differ in one share no mean.
CONDITIONS = ("precision_used", "pretrained_digest")

_ATTACK = re.compile(
    r"(clean|fgsm|pgd\d*(x\d+)?|cascade|apgd|autoattack|cr|worst_case)(@[\d./e-]+)?( \(.*\))?"
)
# What a sweep appends to an attack's column, for the columns that go with it.
_FACT_OF_ATTACK = re.compile(r"_(images|attack|audited|audit_broken)$")
_FIGURE_OF_ATTACK = re.compile(r"_(passes|lower_bound)$")
_OTHER_ACCURACY = re.compile(
    r"(^|_)(acc\d?|accuracy|robust|robustness|clean|pgd\d*|fgsm|cw\d*|square|top_?\d|apgd"
    r"|autoattack|aa|fab|cascade)(_|@|$)|^(natural|nat|standard|benign|adv|adversarial|bim|mim)$"
)
_ERROR_RATE = re.compile(r"(^|_)(err|errors?|asr|success_rate|attack_success|fooling_rate)(_|$)")
# Beside a word for an accuracy, these name a loss of it.
_LOSS_WORDS = re.compile(r"(^|_)(drop|gap|loss_of|lost|decrease|decline|degradation|fall)(_|$)")
# What may stand beside an attack's name in a column that holds its result.
_RESULT_WORDS = re.compile(
    r"(acc\d?|accuracy|top|val|valid|validation|test|eval|train|best|last|final|mean|avg|ema|robust"
    r"|robustness|clean|adv|pgd|fgsm|cw|square|apgd|autoattack|aa|fab|cascade|ce|dlr|t|l|linf)?[\d.x]*"
)
_CLEAN = re.compile(
    r"((val|valid|validation|test|eval|train|best|last|final|selected)_)*"
    r"(clean|nat|natural|standard|benign|acc\d?|accuracy|top_?\d)(_acc|_accuracy|_clean)?( \(.*\))?"
)
_COST = re.compile(r"(^|_)(seconds|minutes|hours|time|memory|passes|loss)(_|$)")
_SPREAD = re.compile(r"(^|_)(std|stdev|stddev|sd|sem|stderr|std_err(or)?|standard_error)$")
_SETTING_WORDS = re.compile(
    r"\.|(^|_)(steps?|stepsize|size|lr|weight|alpha|beta|gamma|lambda|ratio|restarts?|n?iters?"
    r"|iterations?|eps|epsilon|radius|budget|queries)(_|$)"
)
_FACTS = frozenset(
    "run_id id run run_name name cell seed role candidate candidate_state candidate_score outcome "
    "candidate_scored_by epochs_done collapse_epoch rescues device shared_gpu precision_used "
    "classes selected_epoch selected_averaged aims_for_robustness beats_majority val_majority "
    "best_epoch error masking note notes comment comments date timestamp start_time end_time host "
    "checkpoint collapse_batch pretrained_digest".split()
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
_DIGEST_OF_PATH = {
    "data.path": "data.path_digest",
    "method.file": "method.file_digest",
    "model.file": "model.code_digest",
    "init": "init_digest",
}
NORM_NAMES = {"linf": "L∞", "l2": "L2"}
TITLES = {
    "train_seconds": "time (s)",
    "peak_memory_gb": "memory (GiB)",
    "epsilon": "ε",
    "test_class": "class",
    "train_passes": "passes",
    "precision_used": "precision",
    "pretrained_digest": "pretrained weights",
    "guard_share": "guard's share",
}


def tidy_name(typed: object) -> str:
    """`PGD-10 (%)` is pgd10, `Clean Acc.` is clean, and `Train Seconds` is train_seconds."""
    name = unicodedata.normalize("NFKC", str(typed)).lower()
    name = re.sub(r"[(\[]?[%↑↓]+[)\]]?", "", name)
    name = re.sub("[‐-―−]", "-", " ".join(name.split())).replace("c&w", "cw")
    name = re.sub(r"\.(?= |$)", "", name)
    name = re.sub(r"(?<![a-z])pgd[-_ ]?(\d+)[-x×](?=\d)", r"pgd\1x", name)
    name = re.sub(r"^(pgd|cw)[-_ ](?=\d)", r"\1", name)
    if logged := re.fullmatch(r"(test|eval|val|valid|validation|train)[./](.+)", name):
        split = logged[1]
        rest = tidy_name(logged[2])
        attack = re.sub("_acc(uracy)?$", "", rest)
        return attack if split == "test" and is_attack(attack) else f"{split}_{rest}"
    if not is_attack(_FIGURE_OF_ATTACK.sub("", _FACT_OF_ATTACK.sub("", name))):
        name = re.sub(r"[\s/-]+", "_", name)
    return _SYNONYMS.get(name, name)


def is_attack(column: str) -> bool:
    """Whether this is the name that a sweep gives to the column of a test."""
    return _ATTACK.fullmatch(column) is not None


def role_by_name(column: str) -> Role:
    """The role that a tidy name suggests."""
    if is_attack(column.removesuffix("_lower_bound")):
        return "accuracy"
    if is_attack(column.removesuffix("_passes")) or column == "guard_share":
        return "cost"
    if column in _FACTS or is_attack(_FACT_OF_ATTACK.sub("", column)):
        return "fact"
    if _SETTING_WORDS.search(column):
        return "setting"
    if _SPREAD.search(column) and role_by_name(_SPREAD.sub("", column)) in RESULTS:
        return "fact"
    if _COST.search(column):
        return "cost"
    if _ERROR_RATE.search(column):
        return "error"
    if not _OTHER_ACCURACY.search(column):
        return "setting"
    return "error" if _LOSS_WORDS.search(column) else "accuracy"


def names_only_a_result(column: str) -> bool:
    """True of `best_pgd20` and `pgd_k_acc`, but not of `pgd_k`, which may be PGD's setting."""
    words = column.split("_")
    says_accuracy = any(word.startswith(("acc", "top")) for word in words)
    return is_attack(column) or says_accuracy or all(map(_RESULT_WORDS.fullmatch, words))


def is_clean_accuracy(column: str) -> bool:
    """Whether a column of accuracies is of images that no attack has touched."""
    return _CLEAN.fullmatch(column) is not None


def roles_of(runs: pd.DataFrame) -> dict[str, Role]:
    """The role of each column: as it is stored with the frame, or else by its name."""
    stored = dict.fromkeys(runs.attrs.get("axes", []), "setting") | runs.attrs.get("roles", {})
    return {column: stored.get(column) or role_by_name(column) for column in runs.columns}


def columns_of(roles: Roles, wanted: Iterable[str]) -> list[str]:
    """The columns that have one of the `wanted` roles."""
    return [column for column, role in roles.items() if role in wanted]


def settings_among(roles: Roles) -> list[str]:
    """A file counts by the digest of its content, where there is one, and not by its path."""
    return [
        column
        for column in columns_of(roles, ["setting"])
        if _DIGEST_OF_PATH.get(column) not in roles
    ]


def label(column: str, value: Any) -> str:
    """A setting's value as a table prints it."""
    if pd.isna(value):
        return ""
    if column == "norm":
        return NORM_NAMES.get(value, str(value))
    if not isinstance(value, float):
        return str(value)
    levels = value * 255
    is_in_levels = math.isclose(levels, round(levels * 4) / 4, abs_tol=1e-6) and value < 1
    if column == "epsilon" and is_in_levels and round(value, 3) != value:
        return f"{levels:.4g}/255"
    return f"{value:.12g}"


def title(column: str) -> str:
    """A column's name as a table prints it."""
    return TITLES.get(column, column.removeprefix("method."))
