"""What a column is: a setting, a kind of result, or a fact about the run.

A sweep stores each column's role. For results from elsewhere, the role goes by the name.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from blacksmith.common.catalogue import NORMS
from blacksmith.common.columns import FACT_OF_ATTACK, RUN_FACTS, Role, is_attack, is_result_column
from blacksmith.common.facts import Facts
from blacksmith.common.settings.blocks import radius_text

Roles = Mapping[str, Role]
RATES = ("accuracy", "error")  # shares of the images
RESULTS = (*RATES, "cost")

# What a run met when it started. Runs that differ in one share no mean.
CONDITIONS = ("precision_used", "pretrained_digest")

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
_FACTS = RUN_FACTS.union(
    "id run run_name best_epoch note notes comment comments date timestamp start_time end_time "
    "host checkpoint".split()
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
    "data.extra.path": "data.extra.path_digest",
    "method.file": "method.file_digest",
    "model.file": "model.code_digest",
    "init": "init_digest",
}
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
    """Turn a header into a column's name: `PGD-10 (%)` is pgd10, and `Clean Acc.` is clean."""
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
    if not is_result_column(name):
        name = re.sub(r"[\s/-]+", "_", name)
    return _SYNONYMS.get(name, name)


def role_by_name(column: str) -> Role:
    """Return the role that a tidy name suggests."""
    if is_attack(column.removesuffix("_lower_bound")):
        return "accuracy"
    if is_attack(column.removesuffix("_passes")) or column == "guard_share":
        return "cost"
    if column in _FACTS or is_attack(FACT_OF_ATTACK.sub("", column)):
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
    """Return whether a name must be a result's, as `best_pgd20` is. `pgd_k` may be a setting."""
    words = column.split("_")
    says_accuracy = any(word.startswith(("acc", "top")) for word in words)
    return is_attack(column) or says_accuracy or all(map(_RESULT_WORDS.fullmatch, words))


def is_clean_accuracy(column: str) -> bool:
    """Return whether a column of accuracies is of images that no attack has touched."""
    return _CLEAN.fullmatch(column) is not None


def roles_of(runs: pd.DataFrame) -> dict[str, Role]:
    """Return the role of each column: as it is stored with the frame, or else by its name."""
    facts = Facts.of(runs)
    stored: dict[str, Role] = dict.fromkeys(facts.axes, "setting")
    stored |= facts.roles
    return {column: stored.get(column) or role_by_name(column) for column in runs.columns}


def columns_of(roles: Roles, wanted: Iterable[str]) -> list[str]:
    """Return the columns that have one of the `wanted` roles."""
    return [column for column, role in roles.items() if role in wanted]


def settings_among(roles: Roles) -> list[str]:
    """Return the settings' columns. A file counts by its digest, if it has one, not its path."""
    return [
        column
        for column in columns_of(roles, ["setting"])
        if _DIGEST_OF_PATH.get(column) not in roles
    ]


def label(column: str, value: Any) -> str:
    """Return a setting's value as a table prints it."""
    if pd.isna(value):
        return ""
    if column == "norm" and value in NORMS:
        return NORMS[value].title
    if not isinstance(value, float):
        return str(value)
    return radius_text(value, digits=12) if column == "epsilon" else f"{value:.12g}"


def title(column: str) -> str:
    """Return a column's name as a table prints it."""
    return TITLES.get(column, column.removeprefix("method."))
