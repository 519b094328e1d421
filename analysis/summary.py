"""Runs gathered into groups that differ only in their seed."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from analysis.columns import (
    COUNTED_OUTCOMES,
    EXAM,
    is_accuracy,
    is_result,
    label,
    settings_among,
    tidy_name,
)
from analysis.errors import InputError, unknown
from analysis.loading import Results
from analysis.statistics import Sample, pareto_front

IDENTITY = ("dataset", "model", "method", "epsilon")
_STRONGEST_FIRST = ("autoattack", "apgd", "cr")


class Summary:
    def __init__(
        self,
        results: Results,
        keys: Sequence[str] = (),
        metrics: Sequence[str] = (),
        pool: Sequence[str] = (),
    ) -> None:
        """`keys` are grouped by in any case. Settings in `pool` are averaged over."""
        runs = results.runs.copy(deep=False)
        runs.attrs = {}  # pandas copies them at every step
        if "role" in runs:
            runs = runs[runs["role"] != "search"].reset_index(drop=True)
        self.results, self.runs = results, runs
        self.pooled = [self.column_named(name) for name in pool]
        chosen = [self._metric_named(name) for name in metrics]
        self.settings = [c for c in settings_among(runs, chosen) if c not in self.pooled]
        self.keys = self._grouping([self.column_named(key) for key in keys])
        self.group = self.codes(self.keys)
        self.first_runs = runs.iloc[np.unique(self.group, return_index=True)[1]]
        self.metrics = [part for m in chosen or self._default_metrics() for part in self._split(m)]

    def __len__(self) -> int:
        return len(self.first_runs)

    def column_named(self, typed: str) -> str:
        for name in (typed, tidy_name(typed), f"method.{typed}"):
            if name in self.runs:
                return name
        raise unknown("column", typed, self.runs.columns)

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
            return (
                short
                if len(set(short)) == len(set(labels)) and max(map(len, labels)) > 8
                else labels
            )
        return labels

    def names(self, without: Sequence[str] = ()) -> list[str]:
        """Each group in a few words."""
        keys = [key for key in self.keys if key not in without]
        keys = [key for key in keys if self.runs[key].nunique(dropna=False) > 1] or keys
        if set(keys) & set(axes := self.results.listed("axes")):
            # A variant's label stands for the model and the method that it sets.
            short = [key for key in keys if key in axes or key not in ("model", "method")]
            keys = short if self.codes(short).max() == self.codes(keys).max() else keys
        plain = {*IDENTITY, "tuning", *self.results.listed("axes")} - {"epsilon"}
        words = [
            [
                t if key in plain or not t else f"{key.removeprefix('method.')}={t}"
                for t in self.labels(key)
            ]
            for key in keys
        ]
        return [" ".join(filter(None, group)) for group in zip(*words, strict=True)] or [""] * len(
            self
        )

    @cached_property
    def exam_keys(self) -> list[str]:
        return [key for key in EXAM if key in self.keys]

    @cached_property
    def exam(self) -> np.ndarray:
        """For each group, a number that it shares with those that it may be compared with."""
        return self.codes(self.exam_keys)[self.first_runs.index]

    def exam_names(self) -> list[str]:
        parts = [
            [f"ε = {t}" if k == "epsilon" else t for t in self.labels(k)] for k in self.exam_keys
        ]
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
    def is_cut_short(self) -> pd.Series:
        done, outcome = self.fact("epochs_done").astype(float), self.fact("outcome")
        planned = (
            self.fact("epochs").astype(float).fillna(done.groupby(self.group).transform("max"))
        )
        policy = self.fact("on_collapse")
        was_stopped = (done < planned) | (policy == "rescue") | (done.isna() & (policy == "stop"))
        return (outcome == "diverged") | ((outcome == "collapsed") & was_stopped)

    def sample(self, metric: str) -> Sample:
        """Accuracies in percent. The time of a run that was cut short is not its method's."""
        usable = self.is_counted
        if not is_accuracy(self.stem(metric)) and not re.search("memory|passes", metric):
            usable = usable & ~self.is_cut_short
        scale = 100 if is_accuracy(self.stem(metric)) else 1
        groups = (scale * self.runs[metric].astype(float).where(usable)).groupby(self.group)
        return Sample(groups.mean().to_numpy(), groups.var().to_numpy(), groups.count().to_numpy())

    @staticmethod
    def stem(metric: str) -> str:
        return metric.partition(" [")[0]

    @cached_property
    def robust_metric(self) -> str | None:
        """The strongest attack at the run's own ε that every group has a result for."""
        attacks = [m for m in self.metrics if is_accuracy(self.stem(m)) and "@" not in m]
        attacks = [
            m for m in attacks if "clean" not in m and m.partition(" (")[0] not in {*attacks} - {m}
        ]
        samples = {metric: self.sample(metric) for metric in attacks}

        def weakness(metric: str) -> tuple[int, int, float]:
            rank = [*_STRONGEST_FIRST, metric, "worst_case"].index(metric)
            sample = samples[metric]
            return (
                int((sample.n == 0).sum()),
                rank + (metric == "worst_case"),
                np.nansum(sample.mean),
            )

        return min(attacks, key=weakness, default=None)

    def pareto_sets(self) -> list[np.ndarray]:
        """For each exam, the groups that no other beats on both time and robustness."""
        if self.robust_metric is None or "train_seconds" not in self.runs:
            return []
        seconds, robust = self.sample("train_seconds").mean, self.sample(self.robust_metric).mean
        exams = pd.Series(np.arange(len(self))).groupby(self.exam).indices.values()
        return [rows[pareto_front(seconds[rows], robust[rows])] for rows in exams if len(rows) > 1]

    def _metric_named(self, typed: str) -> str:
        names = [c for c in self.runs.columns if is_result(c)]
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
        keys = [
            key
            for key in IDENTITY[:3]
            if key in varying or (key == "method" and key in self.settings)
        ]
        keys += [key for key in named if key in self.settings] + ["epsilon"] * (
            "epsilon" in varying
        )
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
        present = [c for c in self.runs.columns if is_result(c) and self.runs[c].notna().any()]
        accuracies = [column for column in present if is_accuracy(column)]
        tests = [column for column in accuracies if not column.startswith(("val_", "train_"))]
        if "worst_case" in tests:
            tests.remove("worst_case")
            attacks = [t for t in tests if "@" not in t and not t.startswith("clean")]
            differs = len(attacks) > 1 or (self.masking != "").any()
            tests += ["worst_case"] * bool(differs)
        costs = [
            c
            for c in present
            if c not in accuracies and not c.endswith(("passes", "probe_seconds"))
        ]
        return (tests or accuracies) + costs

    def _split(self, metric: str) -> list[str]:
        """Results of one group that were tested differently go into columns of their own."""
        images, options = self.fact(f"{metric}_images"), self.fact(f"{metric}_attack")
        if images.nunique() <= 1 and options.nunique() <= 1:
            return [metric]
        ways = pd.Series(map(how_tested, images, options)).where(self.runs[metric].notna())
        if ways.groupby(self.group).nunique().max() <= 1:
            return [metric]
        for way in ways.dropna().unique():
            self.runs[f"{metric} [{way}]"] = self.runs[metric].where(ways == way)
        return [f"{metric} [{way}]" for way in ways.dropna().unique()]


def how_tested(images: float, options: object) -> str:
    count = "" if pd.isna(images) else f"{images:.0f} images"
    return ", ".join(filter(None, [count, options if isinstance(options, str) else ""]))


def _combined(codes: np.ndarray, column: pd.Series) -> np.ndarray:
    own, values = pd.factorize(column, use_na_sentinel=False)
    return pd.factorize(codes * len(values) + own)[0]
