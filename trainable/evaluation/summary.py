"""What a run's results say together: its columns, its worst case, and signs of masked gradients."""

import math
from collections.abc import Container, Mapping, Sequence
from typing import Any

from blacksmith.trainable.attacks.settings import Attack
from blacksmith.trainable.evaluation.audit import audit_of
from blacksmith.trainable.evaluation.chunks import Result

PGD_OVER_STRONGER = 0.10  # healthy models lose up to about 7 points from PGD to AutoAttack
NOTABLE_SHARE = 0.01  # of the images, and at least two of them
_STANDARD_TARGETS = 9
_FGSM_LOOKS_ROBUST = 0.5  # of the clean accuracy
_FAR_BELOW_FGSM = 0.2  # of the accuracy under FGSM
_NO_VERDICTS = ("zero_gradient", "audited")  # flags that do not say whether an image held


def result_columns(results: Sequence[Result], columns: Mapping[Attack, str]) -> dict[str, Any]:
    """Return a run's test columns. The worst case is that of the weights under `clean`."""
    by_variant = {result.attack: result for result in results}
    named = {
        name: by_variant[variant] for variant, name in columns.items() if variant in by_variant
    }
    row: dict[str, Any] = {name: result.accuracy for name, result in named.items()}
    notes: dict[str, Any] = {}
    for name, result in named.items():
        notes |= {f"{name}_images": result.images, f"{name}_attack": _in_words(result)}
        if result.passes is not None:
            notes[f"{name}_passes"] = result.passes
        if audit := audit_of(result):
            row[f"{name}_lower_bound"] = audit.lower_bound
            notes |= {f"{name}_audited": audit.audited, f"{name}_audit_broken": audit.broken}
    if clean := named.get("clean"):
        attacks = [
            result
            for result in named.values()
            if result.attack.name != "clean"
            and result.attack.epsilon is None
            and result.weights.file.checksum == clean.weights.file.checksum
        ]
        if attacks:
            row["worst_case"], notes["worst_case_images"] = worst_case([clean, *attacks])
            names = sorted({result.attack.name for result in attacks})
            if any("audit" in result.flags for result in attacks):
                names.append("audit")
            notes["worst_case_attack"] = f"over {' + '.join(names)}"
        row["masking"] = "; ".join(masking_signs(clean, attacks))
    return row | notes


def is_test_accuracy(column: str, columns: Container[str]) -> bool:
    """Return whether this is one of the accuracies among what `result_columns` gives."""
    return f"{column.removesuffix('_lower_bound')}_images" in columns


def worst_case(results: Sequence[Result]) -> tuple[float, int]:
    """Return the accuracy under all attacks at once, and how many images all of them saw."""
    vectors = []
    for result in results:
        vectors += [flags for name, flags in result.flags.items() if name not in _NO_VERDICTS]
    held = ["0" not in image for image in zip(*vectors, strict=False)]
    return sum(held) / len(held), len(held)


def masking_signs(clean: Result, attacks: Sequence[Result]) -> list[str]:
    """Return the signs, in words, that a model hides its gradients and only seems robust."""
    pgds = [result.flags["robust"] for result in attacks if result.attack.is_pgd]
    cascades = [result for result in attacks if result.attack.name == "cascade"]
    pgds = pgds or [result.flags["pgd"] for result in cascades]
    signs = []
    if _is_notable(clean.flags["zero_gradient"].count("1"), clean.images):
        signs.append("zero input gradients")
    if pgds:
        pgd = min(pgds, key=lambda flags: flags.count("1") / len(flags))
        if _is_clearly_above(pgd, clean.flags["fgsm"], by=0.0):
            signs.append("FGSM below PGD")
        for result in attacks:
            is_stronger = result.attack.kind.shows_masking
            if is_stronger and _is_clearly_above(pgd, result.flags["robust"], PGD_OVER_STRONGER):
                signs.append(f"PGD far above {result.attack.name}")
    if any(_withstands_only_fgsm(clean, result) for result in cascades):
        signs.append("FGSM far above cascade")
    for result in attacks:
        if "white_box" in result.flags:
            wins = result.flags["white_box"].count("1") - result.flags["robust"].count("1")
            if _is_notable(wins, result.images):
                signs.append("black-box beats white-box")
    return list(dict.fromkeys(signs))


def _withstands_only_fgsm(clean: Result, strong: Result) -> bool:
    """Return whether a model looks collapsed. PGD may break such a one as the cascade does."""
    images = min(clean.images, strong.images)
    one_step = clean.flags["fgsm"][:images]
    correct = clean.flags["robust"][:images].count("1")
    robust = strong.flags["robust"][:images]
    return (
        one_step.count("1") >= _FGSM_LOOKS_ROBUST * correct
        and robust.count("1") < _FAR_BELOW_FGSM * one_step.count("1")
        and _is_clearly_above(one_step, robust, by=0.0)
    )


def _is_notable(count: int, images: int) -> bool:
    return count >= 2 and count > NOTABLE_SHARE * images


def _is_clearly_above(high: str, low: str, by: float) -> bool:
    """Return whether the paired difference exceeds both `by` and two standard errors."""
    differences = [int(a) - int(b) for a, b in zip(high, low, strict=False)]
    total = sum(differences)
    changed = sum(map(abs, differences))
    return total > by * len(differences) and total > 2 * math.sqrt(changed)


def _in_words(result: Result) -> str:
    options = result.attack.options
    if "code" in result.details:
        options.append(f"code {result.details['code'][:8]}")
    if result.details.get("targets", _STANDARD_TARGETS) < _STANDARD_TARGETS:
        attacks = " + ".join(result.details["attacks"])
        targets = result.details["targets"]
        options.append(f"{attacks}, for {targets + 1} classes")
    return ", ".join(options)
