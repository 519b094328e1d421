"""The attacks that `evaluate` names."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Self

from pydantic import model_validator

from blacksmith.common.catalogue import ATTACKS, NORMS, OWN_ATTACK, AttackKind
from blacksmith.common.columns import PGD_NAME
from blacksmith.common.errors import InputError, suggest
from blacksmith.common.settings.blocks import (
    Count,
    Named,
    Positive,
    as_mapping,
    explained,
    key_error,
    radius_text,
    too_large,
)
from blacksmith.common.storage.record import WeightsChoice
from blacksmith.trainable.user_code.registry import IN_PROGRAM

DEFAULT_ATTACKS = ("pgd10", "cascade")
_PGD_EXAMPLES = ["pgd10", "pgd30x3"]
EXAMPLE_ATTACKS = [name for name in ATTACKS if name != "pgdN"] + _PGD_EXAMPLES
AttackEntry = str | Mapping[str, object]  # as under `evaluate:` in a sweep file
AttackEntries = AttackEntry | Sequence[AttackEntry]


class Attack(Named):
    """One entry of `evaluate`: an attack's name and its options."""

    step: Positive | None = None  # of PGD; by default ε/4
    judge: Literal["any", "last"] = "any"  # which of PGD's iterates may break an image
    images: Count | None = None  # the first n of the test split; by default all of it
    weights: WeightsChoice = "selected"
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
        if name not in ATTACKS and not PGD_NAME.fullmatch(name):
            hint = suggest(name, _PGD_EXAMPLES if name.startswith("pgd") else EXAMPLE_ATTACKS)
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
        if self.kind.only_norm not in (None, norm):
            raise InputError(
                f"evaluate: {self.name} has no {NORMS[norm].title} form. Use cascade or autoattack"
            )
        for key, radius in (("epsilon", self.epsilon), ("step", self.step)):
            if norm == "linf" and radius and radius >= 1:
                raise InputError(f"evaluate.{key} = {radius:g}: {too_large(radius)}")

    @property
    def is_pgd(self) -> bool:
        return not self.own and PGD_NAME.fullmatch(self.name) is not None

    @property
    def kind(self) -> AttackKind:
        return OWN_ATTACK if self.own else ATTACKS["pgdN" if self.is_pgd else self.name]

    @property
    def steps_and_restarts(self) -> tuple[int, int]:
        steps, _, restarts = self.name.removeprefix("pgd").partition("x")
        return int(steps), int(restarts or 1)

    @property
    def variant(self) -> "Attack":
        """The attack without its image count or audit. A run keeps one result for each variant."""
        return self.model_copy(update=dict.fromkeys(["images", "audit", "file", "code"]))

    @property
    def options(self) -> list[str]:
        """The options that depart from the defaults, in words."""
        options = []
        if self.step:
            options.append(f"step {radius_text(self.step)}")
        if self.judge == "last":
            options.append("last iterate")
        if self.weights != "selected":
            options.append(f"{self.weights} weights")
        return options + [f"{key} {value}" for key, value in self.args.items()]


def usual_spelling(name: str) -> str:
    """Spell an attack as its column does, so that `PGD-50-10` is pgd50x10."""
    return re.sub(r"^pgd-?(\d+)-(?=\d)", r"pgd\1x", name.lower()).replace("-", "")


def marked_if_own(entry: Any) -> Any:
    """Mark a user's entry of `evaluate`, so that it can be read where it is not registered."""
    block = {"name": entry} if isinstance(entry, str) else entry
    if isinstance(block, Mapping) and (
        block.get("file") or str(block.get("name")) in IN_PROGRAM["attack"]
    ):
        return {**block, "own": True}
    return entry


def parse_attacks(given: Any) -> list[Attack]:
    """Validate the entries of `evaluate`, and return an attack for each name and radius."""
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
    """Name each attack's column. A later variant of the same name gets its options added."""
    columns: dict[Attack, str] = {}
    for variant in dict.fromkeys(variants):
        column = variant.name + (f"@{radius_text(variant.epsilon)}" if variant.epsilon else "")
        if column in columns.values():
            column += f" ({', '.join(variant.options) or 'defaults'})"
        columns[variant] = column
    return columns
