"""The attacks that `evaluate` names."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

from pydantic import field_validator, model_validator

from trainable.errors import InputError, suggest
from trainable.settings.blocks import (
    Count,
    Named,
    Radius,
    as_mapping,
    explained,
    key_error,
    radius_text,
)

ATTACKS = {
    "clean": "No attack. It is always measured.",
    "fgsm": "One signed step of ε.",
    "pgdN": "N signed steps from a random start, such as pgd10 or pgd50.",
    "pgdNxR": "The worst of R restarts of pgdN, such as pgd30x3.",
    "cascade": "Close to AutoAttack's answer, for about a twentieth of its cost or less.",
    "apgd": "AutoAttack's first two attacks: APGD on the cross-entropy, then targeted.",
    "autoattack": "Standard AutoAttack: APGD, targeted APGD, targeted FAB and Square.",
    "cr": "The constraint-relaxation attack of the FastAT Benchmark.",
}
DEFAULT_ATTACKS = ("pgd10",)
_PGD = re.compile(r"pgd([1-9]\d{0,4})(?:x([1-9]\d{0,3}))?")
_COLUMN_ENDING = re.compile(
    r"([@ ].*)?(_(images|attack|passes|audited|audit_broken|lower_bound))?$"
)


class Attack(Named):
    """One entry of `evaluate`: an attack's name and its options."""

    step: Radius | None = None  # of PGD; by default ε/4
    judge: Literal["any", "last"] = "any"  # which of PGD's iterates may break an image
    images: Count | None = None  # the first n of the test split; by default all of it
    weights: Literal["selected", "best", "last"] = "selected"
    epsilon: Radius | None = None  # by default the run's
    audit: Count | None = None  # how many of the cascade's survivors AutoAttack then tries

    @field_validator("name")
    @classmethod
    def _known(cls, typed: str) -> str:
        name = re.sub(r"^pgd-?(\d+)-(?=\d)", r"pgd\1x", typed.lower()).replace("-", "")
        if name not in ATTACKS and not _PGD.fullmatch(name):
            choices = ["fgsm", "pgd10", "pgd30x3", "cascade", "apgd", "autoattack", "cr"]
            hint = suggest(name, choices[1:3] if name.startswith("pgd") else choices)
            raise ValueError(f"there is no such attack. {hint}")
        return name

    @model_validator(mode="after")
    def _refuse_idle_options(self) -> Self:
        for key, is_set in (("step", self.step is not None), ("judge", self.judge != "any")):
            if is_set and not self.is_pgd:
                raise key_error(key, f"only PGD has this option, not {self.name}")
        if self.audit is not None and self.name != "cascade":
            raise key_error("audit", f"only cascade has this option, not {self.name}")
        return self

    @property
    def is_pgd(self) -> bool:
        return self.name.startswith("pgd")

    @property
    def is_slow(self) -> bool:
        return self.name in ("apgd", "autoattack", "cr")

    @property
    def steps_and_restarts(self) -> tuple[int, int]:
        steps, _, restarts = self.name.removeprefix("pgd").partition("x")
        return int(steps), int(restarts or 1)

    @property
    def variant(self) -> "Attack":
        """What a column holds. A run keeps one result for each variant."""
        return self.model_copy(update={"images": None, "audit": None})

    @property
    def options(self) -> list[str]:
        """Those that depart from the defaults, in words."""
        options = []
        if self.step:
            options.append(f"step {radius_text(self.step)}")
        if self.judge == "last":
            options.append("last iterate")
        if self.weights != "selected":
            options.append(f"{self.weights} weights")
        return options


def parse_attacks(given: Any) -> list[Attack]:
    """One attack for each name and each of its radii."""
    attacks: dict[Attack, Attack] = {}
    for item in [given] if isinstance(given, str | Mapping) else given or ():
        if not isinstance(item, str | Mapping):
            raise InputError(f"evaluate = {item!r}: expected an attack such as pgd10")
        block = as_mapping(item)
        radii = block.get("epsilon")
        for radius in radii if isinstance(radii, list) and radii else [radii]:
            with explained("evaluate"):
                attack = Attack.model_validate(block | {"epsilon": radius})
            if attacks.setdefault(attack.variant, attack) != attack:
                raise InputError(
                    f"evaluate: {attack.name} is listed with two image counts or two audits"
                )
    return list(attacks.values())


def column_names(variants: Iterable[Attack]) -> dict[Attack, str]:
    """An attack's name is its column. A later variant of the same name gets its options added."""
    columns: dict[Attack, str] = {}
    for variant in dict.fromkeys(variants):
        column = variant.name + (f"@{radius_text(variant.epsilon)}" if variant.epsilon else "")
        if column in columns.values():
            column += f" ({', '.join(variant.options) or 'defaults'})"
        columns[variant] = column
    return columns


def is_result_column(column: str) -> bool:
    """Whether a test, now or later, could give runs.parquet a column of this name."""
    name = _COLUMN_ENDING.sub("", column)
    return name in (*ATTACKS, "worst_case") or _PGD.fullmatch(name) is not None
