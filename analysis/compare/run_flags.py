"""What became of each run: whether it counts, collapsed, was cut short or never learnt."""

from functools import cached_property

import numpy as np
import pandas as pd

from blacksmith.analysis.reading.columns import Roles
from blacksmith.common.catalogue import DATA_SETS
from blacksmith.common.columns import is_attack
from blacksmith.common.settings.merging import canonical_name
from blacksmith.common.storage.record import FINAL_OUTCOMES

# For results from elsewhere, which do not state their classes.
_CLASSES = {
    canonical_name(name): kind.download.classes for name, kind in DATA_SETS.items() if kind.download
}
_NEAR_CHANCE = 1.1  # times chance


class RunFlags:
    """Truth values with an entry for each run. `group` has the number of each run's group."""

    def __init__(self, runs: pd.DataFrame, roles: Roles, group: np.ndarray) -> None:
        self._runs = runs
        self._roles = roles
        self._group = group

    def fact(self, column: str) -> pd.Series:
        return self._runs[column] if column in self._runs else pd.Series(np.nan, self._runs.index)

    @cached_property
    def masking(self) -> pd.Series:
        """Each run's signs of masked gradients, in words."""
        return self.fact("masking").astype("str").fillna("")

    @cached_property
    def is_counted(self) -> pd.Series:
        """Whether each run counts. Dropping collapsed or diverged ones would flatter a method."""
        return self.fact("outcome").isna() | self.fact("outcome").isin(FINAL_OUTCOMES)

    @cached_property
    def has_collapsed(self) -> pd.Series:
        """Whether each run collapsed, even if it was then pruned, diverged or failed."""
        return (self.fact("outcome") == "collapsed") | self.fact("collapse_epoch").notna()

    @cached_property
    def was_never_robust(self) -> pd.Series:
        return self.fact("outcome") == "never_robust"

    @cached_property
    def records_collapses(self) -> pd.Series:
        """Whether each run's source would say if it had collapsed."""
        has_outcome = self.fact("outcome").notna() & ~self.fact("outcome_is_state").isin([True])
        return has_outcome | self.has_collapsed

    @cached_property
    def is_known_if_collapsed(self) -> pd.Series:
        """Whether each run is among those out of which collapses are counted."""
        return (self.is_counted & self.records_collapses) | self.has_collapsed

    @cached_property
    def is_at_majority(self) -> pd.Series:
        """Whether a counted run does no better than always naming the commonest class."""
        stated = self.fact("beats_majority")
        looks_constant = pd.Series(False, self._runs.index)
        if self._roles.get("clean") == "accuracy":
            clean = self._runs["clean"].astype(float)
            attacks = [c for c in self._roles if is_attack(c) and not c.startswith("clean")]
            lowest = self._runs[attacks].astype(float).min(axis=1)
            dataset = (
                self.fact("dataset").astype("str").str.lower().str.replace(r"[\W_]", "", regex=True)
            )
            classes = pd.to_numeric(self.fact("classes"), errors="coerce").astype(float)
            chance = 1 / classes.fillna(dataset.map(_CLASSES).astype(float))
            looks_constant = (clean <= _NEAR_CHANCE * chance) | ((lowest == clean) & (clean < 1))
        return self.is_counted & (stated.isin([False, "False"]) | (stated.isna() & looks_constant))

    @cached_property
    def is_cut_short(self) -> pd.Series:
        done = self.fact("epochs_done").astype(float)
        outcome = self.fact("outcome")
        planned = (
            self.fact("epochs").astype(float).fillna(done.groupby(self._group).transform("max"))
        )
        policy = self.fact("on_collapse")
        was_stopped = (done < planned) | (policy == "rescue") | (done.isna() & (policy == "stop"))
        was_stopped |= self.fact("collapse_batch").notna() & (policy == "stop")
        is_lost = outcome.isin(["collapsed", "never_robust"])
        return (outcome == "diverged") | (is_lost & was_stopped)

    @property
    def was_rescued(self) -> pd.Series:
        return self.fact("rescues").astype(float) > 0
