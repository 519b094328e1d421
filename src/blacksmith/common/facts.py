"""What a table of runs says about itself, beside its rows."""

from typing import Any, Literal, Self

import pandas as pd
from pydantic import BaseModel, ConfigDict

from blacksmith.common.columns import Role
from blacksmith.common.storage.origin import Origin

Verdict = Literal["use", "keep", "unsettled"]


class Candidate(BaseModel):
    """One set of values that a search has tried."""

    number: int
    values: dict[str, Any]  # by dotted key
    is_default: bool
    state: str  # complete, pruned, collapsed and so on
    score: float | None  # the mean on the validation images, in points or seconds
    rank: int | None  # from 1, by the search's model
    outcomes: dict[int, str]  # of its runs, by seed


class Advice(BaseModel):
    """The answer of one cell's search. Printing it gives its sentences."""

    cell: str
    verdict: Verdict
    values: dict[str, Any]  # what to use, now or meanwhile. It is empty for the defaults
    gain: float | None = None  # of the winner on the fresh seeds, in points or seconds
    interval: tuple[float | None, float | None] = (None, None)  # each end has 95% confidence
    command: str | None = None  # that settles it
    sentences: list[str]
    sweep: str | None = None  # its name, where several are reported together
    defaults: dict[str, Any] = {}  # of the searched settings, by dotted key
    labels: dict[str, str] = {}  # the values that the rows `tuned` and `default` stand for
    scored_by: str = "score"  # what the candidates' scores are
    candidates: list[Candidate] = []

    @property
    def place(self) -> str:
        return self.cell if self.sweep is None else f"{self.cell} of {self.sweep}"

    def __str__(self) -> str:
        return "\n".join([f"The answer in {self.place}:", *(f"  {s}" for s in self.sentences)])


class Searches(list[Advice]):
    """The answers of a sweep's searches, one for each cell."""

    def __str__(self) -> str:
        return "\n\n".join(map(str, self))


class Facts(BaseModel):
    """A table's facts. They travel as plain data in its `attrs`, which Parquet files keep."""

    model_config = ConfigDict(frozen=True)

    name: str = "results"
    axes: list[str] = []  # the columns of a grid's named variants
    roles: dict[str, Role] = {}  # by column
    notes: list[str] = []  # which every table of these runs repeats
    searched: list[str] = []  # the settings that a search varied
    objectives: list[str] = []
    searches: list[Advice] = []
    sweep_file: str = ""  # the text of one that repeats the sweep
    sweep_files: list[str] = []  # those of several sweeps that were joined
    environments: list[dict[str, Any]] = []  # versions and hardware
    origins: list[Origin] = []  # of the launches that trained the runs
    ranks: dict[str, dict[str, int]] = {}  # by column and label, the order that a user asked for

    @classmethod
    def of(cls, runs: pd.DataFrame) -> Self:
        return cls.model_validate(runs.attrs)

    def attach_to(self, runs: pd.DataFrame, **changes: Any) -> None:
        runs.attrs = self.model_dump(mode="json", exclude_unset=True) | changes

    @property
    def is_of_a_sweep(self) -> bool:
        return "axes" in self.model_fields_set

    @property
    def objective(self) -> str:
        """The objective that decides a search."""
        return next(iter(self.objectives), "robust")

    @property
    def all_sweep_files(self) -> list[str]:
        return list(filter(None, [self.sweep_file, *self.sweep_files]))
