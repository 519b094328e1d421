"""The keys of a sweep file. The settings of its runs are validated later, cell by cell."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PrivateAttr,
    TypeAdapter,
    field_validator,
    model_validator,
)

from blacksmith.common.settings.blocks import (
    Block,
    Count,
    NonNegative,
    Number,
    Positive,
    Seed,
    key_error,
)
from blacksmith.common.settings.merging import Layer
from blacksmith.trainable.attacks.settings import (
    DEFAULT_ATTACKS,
    Attack,
    marked_if_own,
    parse_attacks,
)
from blacksmith.trainable.user_code.bundle import CodeBundle

MOST_RUNS = 20_000
FRESH_SEEDS_FROM = 1000

Objective = Literal["robust", "clean", "seconds"]
Score = Literal["cascade", "pgd"]


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str | Mapping) else given


def _distinct_seeds(given: Any) -> Any:
    if isinstance(given, int):
        raise ValueError(f"expected a list: [{given}] for that seed, [0, 1, 2] for three seeds")
    if isinstance(given, list) and len(set(map(str, given))) < len(given):
        raise ValueError("a seed is listed twice")
    return given


Seeds = Annotated[list[Seed], BeforeValidator(_distinct_seeds), Field(min_length=1)]
Attacks = Annotated[
    list[Annotated[Any, AfterValidator(marked_if_own)]],
    BeforeValidator(lambda given: _listed(given or [])),
]


class Asha(Block):
    """The `asha` block: when weak runs are stopped, and how many."""

    grace: Annotated[Number, Field(gt=0, le=1)] = 0.25  # the share of the epochs before any stop
    reduction: Annotated[Number, Field(gt=1)] = 2.0  # 1 run in this many passes a rung
    quorum: Count = 3  # earlier arrivals that a rung needs before it stops a run


class Search(Block):
    """The `search` block: what Optuna varies in each cell, and what it aims for."""

    candidates: Count = 20  # in each cell
    space: Annotated[dict[str, Any], Field(min_length=1)]
    sampler: Literal["tpe", "random"] = "tpe"
    first: Annotated[list[dict[str, Any]], BeforeValidator(_listed)] = []  # noqa: RUF012
    objectives: Annotated[list[Objective], BeforeValidator(_listed), Field(min_length=1)] = [  # noqa: RUF012
        "robust"
    ]
    score: Score = "cascade"  # the attack behind `robust`
    confirm_seeds: Seeds | None = None  # by default each of `seeds` plus 1000


class Resources(Block):
    """The `resources` block, which says what one run gets."""

    cpu: Positive = 1.0
    gpu: NonNegative | None = None  # by default 1 where Ray has GPUs
    stall_minutes: Positive = 60.0  # without a batch done, after which its worker is replaced

    @property
    def device(self) -> str:
        """The kind of device, as `Hardware.pick` takes it."""
        if self.gpu is None:
            return "auto"
        return "gpu" if self.gpu else "cpu"

    @model_validator(mode="after")
    def _whole_above_one(self) -> Self:
        for key, amount in (("cpu", self.cpu), ("gpu", self.gpu or 0)):
            if amount > 1 and amount % 1:
                raise key_error(key, "Ray takes a fraction only below 1")
        if (self.gpu or 0) > 1:
            raise key_error("gpu", "a run trains on one device, so at most 1 is of use")
        return self


@dataclass
class Provenance:
    """What reading a sweep found out beyond its keys. None of it is stored."""

    # Each layer of `base` and of `overrides` as it was written, the weakest first.
    layers: dict[str, list[Layer]] = field(default_factory=lambda: {"base": [], "overrides": []})
    # Of a stored sweep: the copies of the user's code, by the paths that its `file` keys give.
    code: dict[str, CodeBundle] = field(default_factory=dict)


class Sweep(Block):
    """A sweep file, after what it extends and the overrides."""

    name: Annotated[str, BeforeValidator(str), Field(min_length=1, max_length=200)]
    experiment: Annotated[str, Field(min_length=1)] | None = None  # in MLflow; by default `name`
    base: dict[str, Any] = {}  # noqa: RUF012 - pydantic copies defaults
    grid: dict[str, Any] | None = None
    seeds: Seeds = [0]  # noqa: RUF012
    search: Search | None = None
    asha: Asha | bool | None = None  # by default on in a search, and off in a grid
    evaluate: Attacks = list(DEFAULT_ATTACKS)  # noqa: RUF012
    resources: Resources = Resources()
    overrides: dict[str, Any] = {}  # noqa: RUF012 - settings that outrank the grid and the search
    _provenance: Provenance = PrivateAttr(default_factory=Provenance)

    @field_validator("asha", mode="before")
    @classmethod
    def _switch_or_settings(cls, given: Any) -> Any:
        if isinstance(given, Mapping):
            return Asha.model_validate(given)
        return TypeAdapter(bool | None).validate_python(given)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.grid == {}:
            raise key_error("grid", "is empty. Give it an axis, or write `grid: null` for one cell")
        if shared := set(self.confirm_seeds) & set(self.seeds):
            raise key_error("search", f"confirm_seeds must be fresh, but {min(shared)} is in seeds")
        return self

    @property
    def provenance(self) -> Provenance:
        return self._provenance

    @property
    def tests(self) -> list[Any]:
        """The entries of `evaluate`. A search is also confirmed by the cascade that scored it."""
        needs_cascade = self.search is not None and self.search.score == "cascade"
        listed = [attack.variant for attack in parse_attacks(self.evaluate)]
        if needs_cascade and Attack(name="cascade") not in listed:
            return [*self.evaluate, "cascade"]
        return self.evaluate

    @property
    def attacks(self) -> list[Attack]:
        return parse_attacks(self.tests)

    @property
    def most_runs_in_a_cell(self) -> int:
        if self.search is None:
            return len(self.seeds)
        return self.search.candidates * len(self.seeds) + 2 * len(self.confirm_seeds)

    @property
    def asha_settings(self) -> Asha | None:
        if isinstance(self.asha, Asha):
            return self.asha
        is_on_by_default = self.asha is None and self.search is not None
        return Asha() if self.asha or is_on_by_default else None

    @property
    def confirm_seeds(self) -> list[int]:
        if self.search is None:
            return []
        shift = FRESH_SEEDS_FROM * (1 + max(self.seeds) // FRESH_SEEDS_FROM)
        return self.search.confirm_seeds or [(seed + shift) % 2**32 for seed in self.seeds]
