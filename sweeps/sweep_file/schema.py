"""The keys of a sweep file. The settings of its runs are validated later, cell by cell."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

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
    Number,
    Positive,
    Seed,
    key_error,
    to_number,
)
from blacksmith.common.settings.merging import Layer
from blacksmith.sweeps.interrupts import NOTICE_MINUTES
from blacksmith.trainable.attacks.settings import (
    DEFAULT_ATTACKS,
    Attack,
    marked_if_own,
    parse_attacks,
)
from blacksmith.trainable.user_code.bundle import CodeBundle

MOST_RUNS = 20_000
FRESH_SEEDS_FROM = 1000
DEFAULT_RUNS = 60  # of a search that states neither a budget nor its candidates
_FEWEST_RUNS = 4  # the defaults and one rival, and both again on a fresh seed
_BUDGET = re.compile(
    r"(?P<amount>\d+\.?\d*|\.\d+) ?(runs?|(?P<minutes>m|min|minutes?)|(?P<hours>h|hours?)"
    r"|(?P<device>(device|gpu)[- ]?(h|hours?)))?",
    re.IGNORECASE,
)

Objective = Literal["robust", "clean", "seconds"]
Score = Literal["cascade", "pgd"]


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str | Mapping) else given


class Budget(NamedTuple):
    """What a search may spend, confirmation included."""

    amount: float
    unit: Literal["runs", "hours", "device hours"]

    def __str__(self) -> str:
        return f"{self.amount:.4g} {self.unit}"

    @classmethod
    def of(cls, given: object) -> Self:
        found = _BUDGET.fullmatch(str(given).strip())
        if found is None or not (amount := float(found["amount"])):
            raise ValueError("expected runs such as 60, or a time such as 2h or 40 device-hours")
        if found["device"]:
            return cls(amount, "device hours")
        if found["hours"] or found["minutes"]:
            return cls(amount if found["hours"] else amount / 60, "hours")
        if amount % 1 or amount < _FEWEST_RUNS:
            raise ValueError(f"expected {_FEWEST_RUNS} whole runs or more, or a time such as 2h")
        return cls(amount, "runs")


def _checked_budget(given: Any) -> Any:
    if given is not None:
        Budget.of(given)
    return given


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
    """The `search` block: what is varied in each cell, and what it aims for."""

    budget: Annotated[int | str | None, BeforeValidator(_checked_budget)] = None  # by default 60
    candidates: Count | None = None  # the most in each cell
    space: Annotated[dict[str, Any], Field(min_length=1)]
    sampler: Literal["model", "tpe", "random"] = "model"
    first: Annotated[list[dict[str, Any]], BeforeValidator(_listed)] = []  # noqa: RUF012
    warm_start: str | None = None  # the folder of a search whose best candidates come first
    objectives: Annotated[list[Objective], BeforeValidator(_listed), Field(min_length=1)] = [  # noqa: RUF012
        "robust"
    ]
    score: Score = "cascade"  # the attack behind `robust`
    confirm_seeds: Seeds | None = None  # by default each of `seeds` plus 1000

    @property
    def limit(self) -> Budget | None:
        """The budget, or None for a search that only counts its `candidates`."""
        if self.budget is None and self.candidates:
            return None
        return Budget.of(self.budget or DEFAULT_RUNS)


def _to_gpu_share(given: Any) -> float | str | None:
    if given is None or given == "auto":
        return given
    with suppress(ValueError):
        if (share := to_number(given)) >= 0:
            return share
    raise ValueError("expected auto, or a number from 0 to 1")


class Resources(Block):
    """The `resources` block, which says what one run gets."""

    cpu: Positive = 1.0
    # By default 1 where Ray has GPUs. `auto` is then the share that trains the most.
    gpu: Annotated[float | Literal["auto"] | None, BeforeValidator(_to_gpu_share)] = None
    stall_minutes: Positive = 60.0  # without a batch done, after which its worker is replaced
    notice_minutes: Positive = NOTICE_MINUTES  # that the epochs in training get after a SIGTERM

    @property
    def device(self) -> str:
        """The kind of device, as `Hardware.pick` takes it."""
        if self.gpu in (None, "auto"):
            return "auto"
        return "gpu" if self.gpu else "cpu"

    @property
    def stated_gpu(self) -> float | None:
        return None if self.gpu == "auto" else self.gpu

    @model_validator(mode="after")
    def _whole_above_one(self) -> Self:
        for key, amount in (("cpu", self.cpu), ("gpu", self.stated_gpu or 0)):
            if amount > 1 and amount % 1:
                raise key_error(key, "Ray takes a fraction only below 1")
        if (self.stated_gpu or 0) > 1:
            raise key_error("gpu", "a run trains on one device, so at most 1 is of use")
        return self


@dataclass
class Provenance:
    """What reading a sweep found out beyond its keys. None of it is stored."""

    # Each layer of `base` and of `overrides` as it was written, the weakest first.
    layers: dict[str, list[Layer]] = field(default_factory=lambda: {"base": [], "overrides": []})
    # Of a stored sweep: the copies of the user's code, by the paths that its `file` keys give.
    code: dict[str, CodeBundle] = field(default_factory=dict)
    file: Path | None = None  # the user's own, which a preset is not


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
        """The entries of `evaluate`. A search is also confirmed by the attack that scored it."""
        if self.search is None or _named(parse_attacks(self.evaluate), self.search.score):
            return self.evaluate
        return [*self.evaluate, "cascade" if self.search.score == "cascade" else "pgd10"]

    @property
    def deciding_test(self) -> Attack:
        """The test by which a search's winner is confirmed."""
        assert self.search is not None
        return _named(self.attacks, self.search.score)[0].variant

    @property
    def attacks(self) -> list[Attack]:
        return parse_attacks(self.tests)

    @property
    def most_runs_in_a_cell(self) -> int:
        if self.search is None:
            return len(self.seeds)
        if limit := self.search.limit:  # how many runs a time buys is known only as they train
            return int(limit.amount) if limit.unit == "runs" else DEFAULT_RUNS
        return (self.search.candidates or 0) * len(self.seeds) + 2 * len(self.confirm_seeds)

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


def _named(attacks: list[Attack], score: Score) -> list[Attack]:
    plain = [attack for attack in attacks if (attack.weights, attack.epsilon) == ("selected", None)]
    return [a for a in plain if (a.is_pgd if score == "pgd" else a.name == "cascade")]
