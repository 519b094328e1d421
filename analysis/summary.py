"""Runs gathered into groups that differ only in their seed."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from . import forge_schedules
from .columns import (
    CONDITIONS,
    COUNTED_OUTCOMES,
    PROBLEM_COLUMNS,
    RATES,
    RESULTS,
    STRONGEST_FIRST,
    Role,
    columns_of,
    is_attack,
    label,
    roles_of,
    settings_among,
    tidy_name,
)
from .errors import InputError, unknown
from .loading import Results
from .naming import Naming
from .selection import column_named
from .statistics import Sample, image_variance, paired_sample

IDENTITY = ("dataset", "model", "method", "epsilon")
# The classes of published data sets, for results from elsewhere that do not state them.
_CLASSES = {
    "cifar10": 10,
    "cifar100": 100,
    "tinyimagenet": 200,
    "mnist": 10,
    "fashionmnist": 10,
    "svhn": 10,
}
_NEAR_CHANCE = 1.1  # times chance
_AS_LOW = 0.5  # points above the lowest figures, within which an attack stands for them


class Summary:
    """The runs of a table, gathered into groups, and the metrics that are shown for them."""

    def __init__(
        self,
        results: Results,
        keys: Sequence[str] = (),
        metrics: Sequence[str] = (),
        pool: Sequence[str] = (),
        naming: Naming | None = None,
    ) -> None:
        """`keys` are grouped by in any case. Settings in `pool` are averaged over."""
        self.roles = roles_of(results.runs)
        runs = results.runs.copy(deep=False)
        runs.attrs = {}  # pandas copies them at every step
        if "role" in runs:
            runs = runs[runs["role"] != "search"].reset_index(drop=True)
        self.results = results
        self.naming = naming or Naming()
        self.runs = runs
        self.pooled = [self.column_named(name) for name in pool]
        if "norm" in self.pooled:
            raise InputError("results under different norms cannot be pooled")
        chosen = [self._metric_named(name) for name in metrics]
        left_out = [*self.pooled, *chosen, *(["init_digest"] if "parent" in self.pooled else [])]
        self.settings = [c for c in settings_among(self.roles) if c not in left_out]
        self.keys = self._grouping([self.column_named(key) for key in keys])
        self._name_schedules_whole()
        self._keep_conditions_apart()
        self.group = self.codes(self.keys)
        self.first_runs = runs.iloc[np.unique(self.group, return_index=True)[1]]
        self.metrics = [part for m in chosen or self._default_metrics() for part in self._split(m)]

    def __len__(self) -> int:
        return len(self.first_runs)

    def column_named(self, typed: str) -> str:
        column = column_named(self.runs, typed)
        is_named_whole = column in forge_schedules.PARTS and forge_schedules.WHOLE in self.runs
        return forge_schedules.WHOLE if is_named_whole else column

    def codes(self, columns: Sequence[str]) -> np.ndarray:
        """Numbers the runs by their values in `columns`, in order of appearance."""
        codes = np.zeros(len(self.runs), int)
        for column in columns:
            codes = _combined(codes, self.runs[column])
        return codes

    def labels(self, column: str) -> list[str]:
        """Of each group. Numbers are shortened as far as keeps them apart."""
        values = self.first_runs[column].tolist()
        labels = [label(column, value) for value in values]
        if pd.api.types.is_float_dtype(self.runs[column]) and column != "epsilon":
            short = [text and f"{value:.4g}" for text, value in zip(labels, values, strict=True)]
            if len(set(short)) == len(set(labels)) and max(map(len, labels)) > 8:
                return short
        return labels

    def shown(self, column: str) -> list[str]:
        """The labels under their names for print."""
        return [text and self.naming.value(column, text) for text in self.labels(column)]

    def ranks(self, column: str) -> np.ndarray:
        """Of each group's value: as the user has ordered them, and then numbers by their size."""
        values = self.first_runs[column]
        usual = pd.factorize(values, sort=pd.api.types.is_numeric_dtype(values))[0]
        asked = self.results.runs.attrs.get("ranks", {}).get(column)
        if asked is None:
            return usual
        places = np.array([asked[label(column, value)] for value in values.tolist()])
        return places * (len(values) + 1) + usual

    def names(self, without: Sequence[str] = ()) -> list[str]:
        """Each group in a few words."""
        keys = [key for key in self.keys if key not in without]
        keys = [key for key in keys if self.runs[key].nunique(dropna=False) > 1] or keys
        if set(keys) & set(axes := self.results.listed("axes")):
            # A variant's label stands for the model and the method that it sets.
            short = [key for key in keys if key in axes or key not in ("model", "method")]
            keys = short if self.codes(short).max() == self.codes(keys).max() else keys
        plain = {*IDENTITY, "norm", "tuning", *self.results.listed("axes")} - {"epsilon"}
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
        """For each group, what it shares with its rivals, in a few words."""
        parts = []
        for key in self.rival_keys:
            prefix = "" if key in ("dataset", "norm", "model") else f"{self.naming.title(key)} = "
            parts.append([f"{prefix}{text or 'none'}" for text in self.shown(key)])
        return [", ".join(group) for group in zip(*parts, strict=True)] or [""] * len(self)

    def fact(self, column: str) -> pd.Series:
        return self.runs[column] if column in self.runs else pd.Series(np.nan, self.runs.index)

    @cached_property
    def masking(self) -> pd.Series:
        """Each run's signs of masked gradients, in words."""
        return self.fact("masking").astype("str").fillna("")

    def count(self, mask: pd.Series | np.ndarray) -> np.ndarray:
        """Of each group's runs."""
        return np.bincount(self.group, np.asarray(mask, bool), len(self)).astype(int)

    @cached_property
    def is_counted(self) -> pd.Series:
        """Collapsed and diverged runs count, since dropping them would flatter their method."""
        return self.fact("outcome").isna() | self.fact("outcome").isin(COUNTED_OUTCOMES)

    @cached_property
    def has_collapsed(self) -> pd.Series:
        """Also where the run was then pruned, diverged or failed."""
        return (self.fact("outcome") == "collapsed") | self.fact("collapse_epoch").notna()

    @cached_property
    def records_collapses(self) -> pd.Series:
        """Whether each run's source would say if it had collapsed."""
        has_outcome = self.fact("outcome").notna() & ~self.fact("outcome_is_state").isin([True])
        return has_outcome | self.has_collapsed

    @cached_property
    def is_known_if_collapsed(self) -> pd.Series:
        """The runs out of which collapses are counted."""
        return (self.is_counted & self.records_collapses) | self.has_collapsed

    @cached_property
    def is_at_majority(self) -> pd.Series:
        """Whether a counted run does no better than always naming the commonest class."""
        stated = self.fact("beats_majority")
        looks_constant = pd.Series(False, self.runs.index)
        if self.roles.get("clean") == "accuracy":
            clean = self.runs["clean"].astype(float)
            attacks = [c for c in self.roles if is_attack(c) and not c.startswith("clean")]
            lowest = self.runs[attacks].astype(float).min(axis=1)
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
            self.fact("epochs").astype(float).fillna(done.groupby(self.group).transform("max"))
        )
        policy = self.fact("on_collapse")
        was_stopped = (done < planned) | (policy == "rescue") | (done.isna() & (policy == "stop"))
        was_stopped |= self.fact("collapse_batch").notna() & (policy == "stop")
        return (outcome == "diverged") | ((outcome == "collapsed") & was_stopped)

    def role(self, metric: str) -> Role:
        return self.roles[self.stem(metric)]

    def values(self, metric: str, given: pd.Series | None = None) -> pd.Series:
        """Of each run, with rates in percent. The time of a run cut short is not its method's."""
        usable = self.is_counted
        is_rate = self.role(metric) in RATES
        if not is_rate and not re.search("memory|passes", metric):
            usable = usable & ~self.is_cut_short
        if metric == self.stem(metric) and self._depends_on_device(metric):
            devices = self.fact("device").where(usable).groupby(self.group).transform("nunique")
            usable = usable & (devices < 2)
        given = self.runs[metric].astype(float) if given is None else given
        return (100 if is_rate else 1) * given.where(usable)

    def sample(self, metric: str, values: pd.Series | None = None) -> Sample:
        """The `values` of each group."""
        values = self.values(metric, values)
        groups = values.groupby(self.group)
        mean = groups.mean().to_numpy()
        images = self.images_of(metric).where(values.notna()).groupby(self.group).min()
        variance = groups.var().to_numpy()
        return Sample(mean, variance, groups.count().to_numpy(), image_variance(mean, images))

    def paired(
        self, metric: str, group: int, other: int, values: pd.Series | None = None
    ) -> Sample | None:
        """A search's winner and its defaults are run on the same seeds, to be compared as pairs."""
        if "tuning" not in self.runs:
            return None
        values = self.values(metric, values).where(self.fact("role") == "confirm")
        images = self.images_of(metric)[values.notna()].min()
        values.index = self.runs["seed"]
        first, second = (values[self.group == one].dropna().sort_index() for one in (group, other))
        is_paired = len(first) > 1 and first.index.is_unique and first.index.equals(second.index)
        return paired_sample(first, second, images) if is_paired else None

    def images_of(self, metric: str) -> pd.Series:
        """How many each run was tested on. NaN where that is not known, as for any cost."""
        images = self.fact(f"{self.stem(metric)}_images")
        return pd.to_numeric(images, errors="coerce").astype(float)

    def stem(self, metric: str) -> str:
        """The column that a metric such as `pgd10 [20 images]` is a part of."""
        return metric if metric in self.roles else metric.partition(" [")[0]

    @cached_property
    def robust_metric(self) -> str | None:
        """What recipes are ranked by: the lowest figure of each run at its own ε.

        That is one of the attacks where it can be, and else a column of its own.
        """
        attacks = self._attacks_to_rank_by()
        if len(attacks) < 2:
            return next(iter(attacks), None)
        # The worst case is of the images that all attacks saw, where their own figures may not be.
        compared = ["worst_case"] if "worst_case" in attacks else attacks
        lowest = self.runs[compared].astype(float).min(axis=1, skipna=False)
        floor = self.sample(attacks[0], lowest).mean
        for metric in attacks:
            means = self.sample(metric).mean
            is_same_order = (_order(means) == _order(floor)).all()
            if is_same_order and not (means > floor + _AS_LOW).any():
                return metric
        self.runs["lowest"] = lowest
        self.runs["lowest_images"] = pd.concat(map(self.images_of, attacks), axis=1).min(axis=1)
        self.roles["lowest"] = "accuracy"
        return "lowest"

    def _attacks_to_rank_by(self) -> list[str]:
        """Those that the most groups have, the strongest by repute first."""
        attacks = [m for m in self.metrics if self.role(m) == "accuracy" and "@" not in m]
        # A variant such as `pgd50 (last weights)` yields to the plain attack.
        variants = [m for m in attacks if " (" in m and m.partition(" (")[0] in attacks]
        attacks = [m for m in attacks if "clean" not in m and m not in variants]
        attacks = [m for m in attacks if "_lower_bound" not in m]
        if attacks and self.roles.get("worst_case") == "accuracy":
            is_shown = any(self.stem(metric) == "worst_case" for metric in attacks)
            attacks += [] if is_shown else ["worst_case"]
        samples = {metric: self.sample(metric) for metric in attacks}

        def weakness(metric: str) -> tuple[int, int, bool, float]:
            stem = self.stem(metric)
            rank = [*STRONGEST_FIRST, stem].index(stem)
            groups_without = int((samples[metric].n == 0).sum())
            return groups_without, rank, stem == "worst_case", np.nansum(samples[metric].mean)

        attacks.sort(key=weakness)
        is_tested = {metric: (sample.n > 0).tolist() for metric, sample in samples.items()}
        return [metric for metric in attacks if is_tested[metric] == is_tested[attacks[0]]]

    def _name_schedules_whole(self) -> None:
        """Where a part of the forge rate is a key, the whole schedule takes its place."""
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
        """A run that does not state one, since it never began or is older, joins its first peer."""
        for column in CONDITIONS:
            if column in self.runs and column not in (*self.keys, *self.pooled) and len(self.runs):
                by_group = self.runs[column].groupby(self.codes(self.keys))
                if by_group.nunique().max() > 1:
                    self.runs[column] = self.runs[column].fillna(by_group.transform("first"))
                    self.keys.append(column)

    def _depends_on_device(self, metric: str) -> bool:
        return self.role(metric) == "cost" and bool(re.search("seconds|time|memory", metric))

    @cached_property
    def _model_keys(self) -> list[str]:
        """What makes an architecture. A dropout rate does not, nor does what a search tuned."""
        searched = self.results.listed("searched")
        return [
            key
            for key in self.settings
            if (
                key in ("model", "model.name", "model.patch_size", "model.code_digest")
                or key.startswith("model.args.")
            )
            and "drop" not in key
            and key not in searched
            and not (key == "model" and "model.name" in self.settings)
        ]

    def _shared_by(self, keys: Sequence[str]) -> np.ndarray:
        """Numbers the groups by `keys`. A source that does not state one agrees with the others."""
        codes = np.zeros(len(self), int)
        is_foreign = self.fact("cell").isna()[self.first_runs.index]
        for key in keys:
            values = self.first_runs[key]
            stated = values[values.notna() | ~is_foreign]
            if stated.nunique(dropna=False) > 1:
                codes = _combined(codes, values)
        return codes

    def _metric_named(self, typed: str) -> str:
        names = columns_of(self.roles, RESULTS)
        name = next((n for n in (typed, tidy_name(typed)) if n in self.runs), None)
        if name is None:
            raise unknown("metric", typed, names)
        if not pd.api.types.is_numeric_dtype(self.runs[name]) and self.runs[name].notna().any():
            raise InputError(f"the column '{name}' does not hold numbers, so it is no metric")
        return name

    def _grouping(self, asked: list[str]) -> list[str]:
        runs = self.runs
        varying = [column for column in self.settings if runs[column].nunique(dropna=False) > 1]
        named = [*self.results.listed("axes"), "tuning"]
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

    def _default_metrics(self) -> list[str]:
        present = [c for c in columns_of(self.roles, RESULTS) if self.runs[c].notna().any()]
        accuracies = [column for column in present if self.roles[column] in RATES]
        tests = [column for column in accuracies if not column.startswith(("val_", "train_"))]
        if "worst_case" in tests:
            tests.remove("worst_case")
            attacks = [t for t in tests if "@" not in t and not t.startswith("clean")]
            gap = self.runs[attacks].astype(float).min(axis=1) - self.runs["worst_case"]
            if len(attacks) > 1 or (self.masking != "").any() or (100 * gap > _AS_LOW).any():
                tests.append("worst_case")
        costs = [
            c
            for c in present
            if c not in accuracies and not c.endswith(("passes", "probe_seconds"))
        ]
        if "guard_share" in costs and "train_passes" in present:
            costs.insert(costs.index("guard_share"), "train_passes")
        return (tests or accuracies) + costs

    def _split(self, metric: str) -> list[str]:
        """Results of one problem that were tested differently go into columns of their own."""
        if self._depends_on_device(metric):
            return self._split_by_device(metric)
        images = self.fact(f"{metric}_images")
        options = self.fact(f"{metric}_attack")
        if images.nunique() <= 1 and options.nunique() <= 1:
            return [metric]
        ways = pd.Series(map(how_tested, images, options)).where(self.runs[metric].notna())
        ways = ways.replace("", "images not stated")
        stated = ways.mask(ways == "images not stated")
        is_mixed = ways.groupby(self.group).nunique().max() > 1
        if not is_mixed and stated.groupby(self.problem[self.group]).nunique().max() <= 1:
            return [metric]
        return self._columns_for(metric, ways)

    def _split_by_device(self, metric: str) -> list[str]:
        devices = self.fact("device").where(self.is_counted & self.runs[metric].notna())
        if devices.groupby(self.rivals[self.group]).nunique().max() <= 1:
            return [metric]
        is_stated = self.runs[metric].notna() & self.is_counted
        return self._columns_for(metric, devices.fillna("device not stated").where(is_stated))

    def _columns_for(self, metric: str, ways: pd.Series) -> list[str]:
        for way in ways.dropna().unique():
            self.runs[f"{metric} [{way}]"] = self.runs[metric].where(ways == way)
        return [f"{metric} [{way}]" for way in ways.dropna().unique()]


def how_tested(images: float, options: object) -> str:
    """A test's image count and options, in words."""
    count = "" if pd.isna(images) else f"{images:.0f} images"
    return ", ".join(filter(None, [count, options if isinstance(options, str) else ""]))


def _order(means: np.ndarray) -> np.ndarray:
    return np.argsort(means.round(6), kind="stable")


def _combined(codes: np.ndarray, column: pd.Series) -> np.ndarray:
    own, values = pd.factorize(column, use_na_sentinel=False)
    return pd.factorize(codes * len(values) + own)[0]
