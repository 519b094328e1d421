"""The metrics of a table: which are shown, their samples, and the one that ranks its groups."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from blacksmith.analysis.choices.naming import Naming
from blacksmith.analysis.compare.groups import Groups
from blacksmith.analysis.compare.statistics import Sample, image_variance, paired_sample
from blacksmith.analysis.reading.columns import RATES, RESULTS, columns_of, roles_of, tidy_name
from blacksmith.analysis.reading.loading import Results
from blacksmith.common.catalogue import STRONGEST_FIRST
from blacksmith.common.columns import Role
from blacksmith.common.errors import InputError, unknown

_AS_LOW = 0.5  # points above the lowest figures, within which an attack stands for them


class Summary(Groups):
    """The groups of a table, with the metrics that are shown for them."""

    def __init__(
        self,
        results: Results,
        keys: Sequence[str] = (),
        metrics: Sequence[str] = (),
        pool: Sequence[str] = (),
        naming: Naming | None = None,
        confidence: float = 0.95,
    ) -> None:
        self.confidence = confidence  # of the intervals in its findings and its plots
        chosen = [_metric_named(results.runs, name) for name in metrics]
        super().__init__(results, keys, chosen, pool, naming or Naming())
        self.metrics = [part for m in chosen or self._default_metrics() for part in self._split(m)]

    def role(self, metric: str) -> Role:
        return self.roles[self.stem(metric)]

    def values(self, metric: str, given: pd.Series | None = None) -> pd.Series:
        """Return each run's value, with rates in percent. A run that was cut short has no time."""
        usable = self.flags.is_counted
        is_rate = self.role(metric) in RATES
        if not is_rate and not re.search("memory|passes", metric):
            usable = usable & ~self.flags.is_cut_short
        if metric == self.stem(metric) and self._depends_on_device(metric):
            devices = self.fact("device").where(usable).groupby(self.group).transform("nunique")
            usable = usable & (devices < 2)
        given = self.runs[metric].astype(float) if given is None else given
        return (100 if is_rate else 1) * given.where(usable)

    def sample(self, metric: str, values: pd.Series | None = None) -> Sample:
        """Return each group's mean and variance of the metric, or of `values` if they are given."""
        values = self.values(metric, values)
        groups = values.groupby(self.group)
        mean = groups.mean().to_numpy()
        images = self.images_of(metric).where(values.notna()).groupby(self.group).min()
        variance = groups.var().to_numpy()
        return Sample(mean, variance, groups.count().to_numpy(), image_variance(mean, images))

    def paired(
        self, metric: str, group: int, other: int, values: pd.Series | None = None
    ) -> Sample | None:
        """Return two groups' differences by seed, for a search's winner and its defaults."""
        if "tuning" not in self.runs:
            return None
        values = self.values(metric, values).where(self.fact("role") == "confirm")
        images = self.images_of(metric)[values.notna()].min()
        values.index = self.runs["seed"]
        first, second = (values[self.group == one].dropna().sort_index() for one in (group, other))
        is_paired = len(first) > 1 and first.index.is_unique and first.index.equals(second.index)
        return paired_sample(first, second, images) if is_paired else None

    def images_of(self, metric: str) -> pd.Series:
        """Return how many images each run was tested on, or NaN where that is not known."""
        images = self.fact(f"{self.stem(metric)}_images")
        return pd.to_numeric(images, errors="coerce").astype(float)

    def stem(self, metric: str) -> str:
        """Return the column that a metric such as `pgd10 [20 images]` is a part of."""
        return metric if metric in self.roles else metric.partition(" [")[0]

    @cached_property
    def robust_metric(self) -> str | None:
        """The metric that ranks recipes, which is the lowest figure of each run at its own ε.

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
        """Return the attacks that the most groups have, the strongest by repute first."""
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

    def _depends_on_device(self, metric: str) -> bool:
        return self.role(metric) == "cost" and bool(re.search("seconds|time|memory", metric))

    def _default_metrics(self) -> list[str]:
        present = [c for c in columns_of(self.roles, RESULTS) if self.runs[c].notna().any()]
        accuracies = [column for column in present if self.roles[column] in RATES]
        tests = [column for column in accuracies if not column.startswith(("val_", "train_"))]
        if "worst_case" in tests:
            tests.remove("worst_case")
            attacks = [t for t in tests if "@" not in t and not t.startswith("clean")]
            gap = self.runs[attacks].astype(float).min(axis=1) - self.runs["worst_case"]
            if len(attacks) > 1 or (self.flags.masking != "").any() or (100 * gap > _AS_LOW).any():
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
        """Give results of one problem that were tested differently columns of their own."""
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
        devices = self.fact("device").where(self.flags.is_counted & self.runs[metric].notna())
        if devices.groupby(self.rivals[self.group]).nunique().max() <= 1:
            return [metric]
        is_stated = self.runs[metric].notna() & self.flags.is_counted
        return self._columns_for(metric, devices.fillna("device not stated").where(is_stated))

    def _columns_for(self, metric: str, ways: pd.Series) -> list[str]:
        for way in ways.dropna().unique():
            self.runs[f"{metric} [{way}]"] = self.runs[metric].where(ways == way)
        return [f"{metric} [{way}]" for way in ways.dropna().unique()]


def how_tested(images: float, options: object) -> str:
    """Describe a test's image count and options in words."""
    count = "" if pd.isna(images) else f"{images:.0f} images"
    return ", ".join(filter(None, [count, options if isinstance(options, str) else ""]))


def _order(means: np.ndarray) -> np.ndarray:
    return np.argsort(means.round(6), kind="stable")


def _metric_named(runs: pd.DataFrame, typed: str) -> str:
    name = next((n for n in (typed, tidy_name(typed)) if n in runs), None)
    if name is None:
        raise unknown("metric", typed, columns_of(roles_of(runs), RESULTS))
    if not pd.api.types.is_numeric_dtype(runs[name]) and runs[name].notna().any():
        raise InputError(f"the column '{name}' does not hold numbers, so it is no metric")
    return name
