"""The attacks that `evaluate` names."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal, Self

from pydantic import model_validator

from trainable.errors import InputError, suggest
from trainable.settings.blocks import (
    Count,
    Named,
    Positive,
    as_mapping,
    explained,
    key_error,
    radius_text,
    too_large,
)
from trainable.user_code.registry import IN_PROGRAM

ATTACKS = {
    "clean": "No attack. It is always measured.",
    "fgsm": "One steepest step of ε.",
    "pgdN": "N steepest steps from a random start, such as pgd10 or pgd50.",
    "pgdNxR": "The worst of R restarts of pgdN, such as pgd30x3.",
    "cascade": "Close to AutoAttack's answer, for about a twentieth of its cost or less.",
    "apgd": "AutoAttack's first two attacks: APGD on the cross-entropy, then targeted.",
    "autoattack": "Standard AutoAttack: APGD, targeted APGD, targeted FAB and Square.",
    "cr": "The constraint-relaxation attack of the FastAT Benchmark. L∞ only.",
}
DEFAULT_ATTACKS = ("pgd10", "cascade")
_PGD = re.compile(r"pgd([1-9]\d{0,4})(?:x([1-9]\d{0,3}))?")
_COLUMN_ENDING = re.compile(
    r"([@ ].*)?(_(images|attack|passes|audited|audit_broken|lower_bound))?$"
)


class Attack(Named):
    """One entry of `evaluate`: an attack's name and its options."""

    step: Positive | None = None  # of PGD; by default ε/4
    judge: Literal["any", "last"] = "any"  # which of PGD's iterates may break an image
    images: Count | None = None  # the first n of the test split; by default all of it
    weights: Literal["selected", "best", "last"] = "selected"
    epsilon: Positive | None = None  # by default the run's
    audit: Count | None = None  # how many of the cascade's survivors AutoAttack then tries
    own: bool = False  # whether it is a user's. Only those have the keys below
    file: str | None = None
    args: dict[str, Any] = {}  # noqa: RUF012 - pydantic copies defaults
    code: str | None = None  # the digest of its code, once that has been read

    def __hash__(self) -> int:
        return hash((self.name, self.step, self.judge, self.weights, self.epsilon))

    @model_validator(mode="before")
    @classmethod
    def _known(cls, given: Any) -> Any:
        given = marked_if_own(given)
        if (
            not isinstance(given, Mapping)
            or not isinstance(given.get("name"), str)
            or given.get("own")
        ):
            return given
        name = usual_spelling(given["name"])
        if name not in ATTACKS and not _PGD.fullmatch(name):
            choices = ["fgsm", "pgd10", "pgd30x3", "cascade", "apgd", "autoattack", "cr"]
            hint = suggest(name, choices[1:3] if name.startswith("pgd") else choices)
            raise key_error("name", f"there is no such attack. {hint}")
        return {**given, "name": name}

    @model_validator(mode="after")
    def _refuse_idle_options(self) -> Self:
        for key, is_set in (("step", self.step is not None), ("judge", self.judge != "any")):
            if is_set and not self.is_pgd:
                raise key_error(key, f"only PGD has this option, not {self.name}")
        if self.audit is not None and self.name != "cascade":
            raise key_error("audit", f"only cascade has this option, not {self.name}")
        if self.args and not self.own:
            raise key_error("args", f"only your own attacks have this option, not {self.name}")
        return self

    def check_norm(self, norm: str) -> None:
        """Refuse an attack or a radius that makes no sense in that norm."""
        if norm == "l2" and self.name == "cr":
            raise InputError("evaluate: cr has no L2 form. Use cascade or autoattack")
        for key, radius in (("epsilon", self.epsilon), ("step", self.step)):
            if norm == "linf" and radius and radius >= 1:
                raise InputError(f"evaluate.{key} = {radius:g}: {too_large(radius)}")

    @property
    def is_pgd(self) -> bool:
        return not self.own and self.name.startswith("pgd")

    @property
    def is_slow(self) -> bool:
        return self.own or self.name in ("apgd", "autoattack", "cr")

    @property
    def steps_and_restarts(self) -> tuple[int, int]:
        steps, _, restarts = self.name.removeprefix("pgd").partition("x")
        return int(steps), int(restarts or 1)

    @property
    def variant(self) -> "Attack":
        """What a column holds. A run keeps one result for each variant."""
        return self.model_copy(update=dict.fromkeys(["images", "audit", "file", "code"]))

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
        return options + [f"{key} {value}" for key, value in self.args.items()]


def usual_spelling(name: str) -> str:
    """`PGD-50-10` is pgd50x10."""
    return re.sub(r"^pgd-?(\d+)-(?=\d)", r"pgd\1x", name.lower()).replace("-", "")


def marked_if_own(entry: Any) -> Any:
    """An entry of `evaluate` that can also be read where the user's attack is not registered."""
    block = {"name": entry} if isinstance(entry, str) else entry
    if isinstance(block, Mapping) and (
        block.get("file") or str(block.get("name")) in IN_PROGRAM["attack"]
    ):
        return {**block, "own": True}
    return entry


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
                    f"evaluate: {attack.name} is listed with two image counts, audits or files"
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
