"""Runs gathered into groups that differ only in their seed."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from blacksmith.analysis.choices.naming import Naming
from blacksmith.analysis.choices.selection import column_named
from blacksmith.analysis.compare import forge_schedules
from blacksmith.analysis.compare.run_flags import RunFlags
from blacksmith.analysis.reading.columns import CONDITIONS, label, roles_of, settings_among
from blacksmith.analysis.reading.loading import Results
from blacksmith.common.errors import InputError
from blacksmith.common.rivals import PROBLEM_COLUMNS, is_architecture

IDENTITY = ("dataset", "model", "method", "epsilon")


class Groups:
    """The runs of a table, with the number of each one's group in `group`."""

    def __init__(
        self,
        results: Results,
        keys: Sequence[str],
        metrics: Sequence[str],
        pool: Sequence[str],
        naming: Naming,
    ) -> None:
        """Group by `keys` in any case, and never by the columns in `metrics` or in `pool`."""
        self.results = results
        self.facts = results.facts
        self.roles = roles_of(results.runs)
        self.naming = naming
        runs = results.runs.copy(deep=False)
        runs.attrs = {}  # pandas copies them at every step
        if "role" in runs:
            runs = runs[runs["role"] != "search"].reset_index(drop=True)
        self.runs = runs
        self.pooled = [self.column_named(name) for name in pool]
        if "norm" in self.pooled:
            raise InputError("results under different norms cannot be pooled")
        left_out = [*self.pooled, *metrics, *(["init_digest"] if "parent" in self.pooled else [])]
        self.settings = [c for c in settings_among(self.roles) if c not in left_out]
        self.keys = self._grouping([self.column_named(key) for key in keys])
        self._name_schedules_whole()
        self._keep_conditions_apart()
        self.group = self.codes(self.keys)
        self.first_runs = runs.iloc[np.unique(self.group, return_index=True)[1]]
        self.flags = RunFlags(runs, self.roles, self.group)
        self.fact = self.flags.fact

    def __len__(self) -> int:
        return len(self.first_runs)

    def column_named(self, typed: str) -> str:
        column = column_named(self.runs, typed)
        is_named_whole = column in forge_schedules.PARTS and forge_schedules.WHOLE in self.runs
        return forge_schedules.WHOLE if is_named_whole else column

    def codes(self, columns: Sequence[str]) -> np.ndarray:
        """Number the runs by their values in `columns`, in order of appearance."""
        codes = np.zeros(len(self.runs), int)
        for column in columns:
            codes = _combined(codes, self.runs[column])
        return codes

    def labels(self, column: str) -> list[str]:
        """Return each group's value as text. Numbers are shortened as far as keeps them apart."""
        values = self.first_runs[column].tolist()
        labels = [label(column, value) for value in values]
        if pd.api.types.is_float_dtype(self.runs[column]) and column != "epsilon":
            short = [text and f"{value:.4g}" for text, value in zip(labels, values, strict=True)]
            if len(set(short)) == len(set(labels)) and max(map(len, labels)) > 8:
                return short
        return labels

    def shown(self, column: str) -> list[str]:
        """Return each group's label under its name for print."""
        return [text and self.naming.value(column, text) for text in self.labels(column)]

    def ranks(self, column: str) -> np.ndarray:
        """Rank the groups' values as the user has ordered them, and then numbers by their size."""
        values = self.first_runs[column]
        usual = pd.factorize(values, sort=pd.api.types.is_numeric_dtype(values))[0]
        asked = self.facts.ranks.get(column)
        if asked is None:
            return usual
        places = np.array([asked[label(column, value)] for value in values.tolist()])
        return places * (len(values) + 1) + usual

    def names(self, without: Sequence[str] = ()) -> list[str]:
        """Name each group in a few words."""
        keys = [key for key in self.keys if key not in without]
        keys = [key for key in keys if self.runs[key].nunique(dropna=False) > 1] or keys
        if set(keys) & set(axes := self.facts.axes):
            # A variant's label stands for the model and the method that it sets.
            short = [key for key in keys if key in axes or key not in ("model", "method")]
            keys = short if self.codes(short).max() == self.codes(keys).max() else keys
        plain = {*IDENTITY, "norm", "tuning", *self.facts.axes} - {"epsilon"}
        names: list[list[str]] = [[] for _ in range(len(self))]
        for key in keys:
            prefix = f"{key.removeprefix('method.')}="
            if self.naming != Naming():
                prefix = f"{self.naming.title(key)} = "
            prefix = "" if key in plain else prefix
            for words, text in zip(names, self.shown(key), strict=True):
                if text:
                    words.append(prefix + text)
        return [" ".join(words) for words in names]

    @cached_property
    def is_all_linf(self) -> bool:
        return bool(self.fact("norm").dropna().isin(["linf"]).all())

    @cached_property
    def problem_keys(self) -> list[str]:
        return [key for key in PROBLEM_COLUMNS if key in self.keys]

    @cached_property
    def problem(self) -> np.ndarray:
        """For each group, a number that it shares with those of the same data and ε."""
        return self._shared_by([key for key in PROBLEM_COLUMNS if key in self.settings])

    @cached_property
    def rivals(self) -> np.ndarray:
        """For each group, a number that it shares with those of the same data, ε and model."""
        return self._shared_by(
            [key for key in PROBLEM_COLUMNS if key in self.settings] + self._model_keys
        )

    @cached_property
    def rival_keys(self) -> list[str]:
        """The grouping columns that tell one set of rivals from another."""
        return self.problem_keys + [key for key in self._model_keys if key in self.keys]

    def rival_names(self) -> list[str]:
        """Name what each group shares with its rivals, in a few words."""
        parts = []
        for key in self.rival_keys:
            prefix = "" if key in ("dataset", "norm", "model") else f"{self.naming.title(key)} = "
            parts.append([f"{prefix}{text or 'none'}" for text in self.shown(key)])
        return [", ".join(group) for group in zip(*parts, strict=True)] or [""] * len(self)

    def count(self, mask: pd.Series | np.ndarray) -> np.ndarray:
        """Count each group's runs for which `mask` holds."""
        return np.bincount(self.group, np.asarray(mask, bool), len(self)).astype(int)

    def _name_schedules_whole(self) -> None:
        """Replace the keys that are parts of the forge rate by its whole schedule."""
        parts = forge_schedules.PARTS
        if not set(parts) & set(self.keys) or set(parts) & set(self.pooled):
            return
        if (names := forge_schedules.schedule_names(self.runs)) is not None:
            whole = forge_schedules.WHOLE
            keys = list(dict.fromkeys(whole if key in parts else key for key in self.keys))
            self.runs[whole] = names
            self.roles[whole] = "setting"
            self.settings.append(whole)
            # `:g` rounds, so a part stays where the names alone would join two groups.
            is_enough = self.codes(keys).max() >= self.codes(self.keys).max()
            self.keys = keys if is_enough else [*keys, *(k for k in self.keys if k in parts)]

    def _keep_conditions_apart(self) -> None:
        """Group by CONDITIONS too. A run that does not state one joins its first peer."""
        for column in CONDITIONS:
            if column in self.runs and column not in (*self.keys, *self.pooled) and len(self.runs):
                by_group = self.runs[column].groupby(self.codes(self.keys))
                if by_group.nunique().max() > 1:
                    self.runs[column] = self.runs[column].fillna(by_group.transform("first"))
                    self.keys.append(column)

    @cached_property
    def _model_keys(self) -> list[str]:
        """The settings that make an architecture, unless a search tuned them."""
        # Beside `model.name`, the column `model` holds the labels of a grid's variants.
        skipped = [*self.facts.searched, *(["model"] if "model.name" in self.settings else [])]
        return [key for key in self.settings if is_architecture(key) and key not in skipped]

    def _shared_by(self, keys: Sequence[str]) -> np.ndarray:
        """Number the groups by `keys`. A source that does not state one agrees with the others."""
        codes = np.zeros(len(self), int)
        is_foreign = self.fact("cell").isna()[self.first_runs.index]
        for key in keys:
            values = self.first_runs[key]
            stated = values[values.notna() | ~is_foreign]
            if stated.nunique(dropna=False) > 1:
                codes = _combined(codes, values)
        return codes

    def _grouping(self, asked: list[str]) -> list[str]:
        runs = self.runs
        varying = [column for column in self.settings if runs[column].nunique(dropna=False) > 1]
        named = [*self.facts.axes, "tuning"]
        keys: list[str] = [
            key
            for key in ("dataset", "norm", "model", "method")
            if key in varying or (key == "method" and key in self.settings)
        ]
        keys += [key for key in named if key in self.settings]
        keys += [key for key in ("epsilon", "parent") if key in varying]
        keys = list(dict.fromkeys(keys + asked))
        codes = self.codes(keys)
        # Then whichever setting tells the most runs apart, until none does.
        while varying:
            split = {column: _combined(codes, runs[column]) for column in varying}
            varying = [column for column in varying if split[column].max() > codes.max()]
            if varying:
                keys.append(max(varying, key=lambda c: (split[c].max(), -c.count("."))))
                codes = split[keys[-1]]
        return keys


def _combined(codes: np.ndarray, column: pd.Series) -> np.ndarray:
    own, values = pd.factorize(column, use_na_sentinel=False)
    return pd.factorize(codes * len(values) + own)[0]
