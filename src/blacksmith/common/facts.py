"""What a table of runs says about itself, beside its rows."""

from typing import Any, Self

import pandas as pd
from pydantic import BaseModel, ConfigDict

from blacksmith.common.columns import Role


class Facts(BaseModel):
    """A table's facts. They travel as plain data in its `attrs`, which Parquet files keep."""

    model_config = ConfigDict(frozen=True)

    name: str = "results"
    axes: list[str] = []  # the columns of a grid's named variants
    roles: dict[str, Role] = {}  # by column
    notes: list[str] = []  # which every table of these runs repeats
    searched: list[str] = []  # the settings that a search varied
    objectives: list[str] = []
    seeds: int | None = None  # how many each recipe is asked to have
    folder: str | None = None  # this and the next three are known only of a single search
    confirm_seeds: list[int] = []
    score: str | None = None
    ranges: dict[str, tuple[float, float, bool]] = {}  # low, high, and whether it is logarithmic
    sweep_file: str = ""  # the text of one that repeats the sweep
    sweep_files: list[str] = []  # those of several sweeps that were joined
    environments: list[dict[str, Any]] = []  # versions and hardware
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
