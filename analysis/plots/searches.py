"""How a search went. All figures here are from validation images."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from blacksmith.analysis.choices.palette import BLUE, GREY, VERMILION
from blacksmith.analysis.plots import canvas
from blacksmith.analysis.plots.curves import finish_curves, mark_events
from blacksmith.analysis.reading.loading import Results

_MOST_CELLS = 8
_MOST_SETTINGS = 12
_BEST_SHOWN = 4  # candidates
_FEWEST_FOR_IMPORTANCE = 6  # candidates
_STATES: dict[str, dict[str, Any]] = {
    "complete": {"marker": "o", "color": BLUE},
    "pruned": {"marker": "v", "color": GREY, "mfc": "white"},
    "collapsed": {"marker": "x", "color": VERMILION},
    "never_robust": {"marker": "1", "color": VERMILION},
    "diverged": {"marker": "+", "color": "black"},
}
_RING: dict[str, Any] = {"marker": "o", "ms": 13, "mfc": "none", "color": "black", "ls": ""}
_SCORES = {
    "robust": ("robust", "validation {attack} accuracy (%)"),
    "clean": ("val_clean", "validation clean accuracy (%)"),
    "seconds": ("train_seconds", "training time (s)"),
}


def search_plots(results: Results) -> Iterator[canvas.Plot]:
    """Draw the plots of each cell's search."""
    if "candidate_state" not in results.runs:
        return
    runs = results.runs[(results.runs["role"] == "search") & (results.runs["epochs_done"] > 0)]
    runs.attrs = {}
    if "candidate_rank" not in runs:  # Parquet files of release 0.2, without their folder
        runs = runs.assign(candidate_rank=math.nan)
    cells = list(runs.groupby("cell", sort=False))[:_MOST_CELLS]
    for number, (cell, own) in enumerate(cells, 1):
        is_by_cascade = "candidate_scored_by" in own and "cascade" in set(
            own["candidate_scored_by"]
        )
        attack = "cascade" if is_by_cascade else "PGD"
        candidates = _candidates(own, results.epochs, attack)
        objective = results.facts.objective
        plots = [
            *_progress(candidates, objective, attack),
            *_by_setting(candidates, results.searched_columns, objective, attack),
            *_best_schedules(own, results.epochs),
            *_curves(own, results.epochs),
            *_importance(candidates, results.searched_columns, attack),
            *_trade_off(candidates, attack),
        ]
        suffix = f"-{number}" if len(cells) > 1 else ""
        yield from (
            canvas.Plot(p.name + suffix, f"Search in {cell}. {p.caption}", p.figure) for p in plots
        )


def _candidates(runs: pd.DataFrame, epochs: pd.DataFrame, attack: str) -> pd.DataFrame:
    """Return a row for each candidate, with means over its seeds, the collapsed ones too."""
    robust = runs["val_pgd"]
    if attack == "cascade":  # a run that was stopped has only the probe's
        scores = runs.reindex(columns=["val_cascade", "val_short_cascade", "val_pgd"])
        robust = scores.astype(float).bfill(axis="columns")["val_cascade"]
    has_learnt = ~runs["beats_majority"].isin([False])
    runs = runs.assign(robust=100 * robust * has_learnt, val_clean=100 * runs["val_clean"])
    measures = ["robust", "val_clean", "train_seconds"]
    if "forge_rate" in epochs:
        runs["mean_forge_rate"] = runs["run_id"].map(epochs.groupby("run_id")["forge_rate"].mean())
        measures.append("mean_forge_rate")
    candidates = runs.drop_duplicates("candidate").set_index("candidate").sort_index()
    candidates[measures] = runs.groupby("candidate")[measures].mean()
    return candidates[candidates["candidate_state"].isin(_STATES)]


def _progress(candidates: pd.DataFrame, objective: str, attack: str) -> Iterator[canvas.Plot]:
    column, title = _SCORES[objective]
    figure, axes = canvas.single()
    for state, rows in candidates.groupby("candidate_state"):
        axes.plot(rows.index.tolist(), rows[column].fillna(0), ls="", label=state, **_STATES[state])
    leader = candidates[candidates["candidate_rank"] == 1]
    axes.plot(leader.index.tolist(), leader[column], label="leader", **_RING)
    axes.set(xlabel="candidate", ylabel=title.format(attack=attack))
    canvas.whole_numbers(axes)
    figure.legend(loc="outside right upper")
    caption = (
        "Each candidate is at its mean over its seeds. A run that was stopped counts at its best "
        "epoch, and one that did not beat the majority class as 0. The leader is chosen by a "
        "model of all runs, so it need not have the best mean."
    )
    yield canvas.Plot("search-progress", caption, figure)


def _by_setting(
    candidates: pd.DataFrame, searched: list[str], objective: str, attack: str
) -> Iterator[canvas.Plot]:
    varied = [column for column in searched if candidates[column].nunique() > 1][:_MOST_SETTINGS]
    if not varied:
        return
    score, title = _SCORES[objective]
    across = min(len(varied), 3)
    down = math.ceil(len(varied) / across)
    figure = Figure((max(6.5, 2.8 * across), 2.3 * down + 0.7), layout="constrained")
    handles = {}
    for place, column in enumerate(varied, 1):
        axes = figure.add_subplot(down, across, place, sharey=next(iter(figure.axes), None))
        drawn = candidates.dropna(subset=column)
        is_number = pd.api.types.is_any_real_numeric_dtype(drawn[column])
        for state, rows in drawn.groupby("candidate_state"):
            values = rows[column].astype(float if is_number else str)
            (handles[state],) = axes.plot(values, rows[score].fillna(0), ls="", **_STATES[state])
        if is_number and 0 < 30 * drawn[column].min() < drawn[column].max():
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
        axes.set_xlabel(column.removeprefix("method."))
        axes.margins(x=0.1)
    figure.supylabel(title.format(attack=attack))
    figure.legend(handles.values(), list(handles), loc="outside upper center", ncols=len(handles))
    caption = "The same scores against each searched setting. The other settings differ too."
    yield canvas.Plot("search-settings", caption, figure)


def _best_schedules(runs: pd.DataFrame, epochs: pd.DataFrame) -> Iterator[canvas.Plot]:
    ranked = runs.dropna(subset="candidate_rank")
    best = ranked.sort_values(["candidate_rank", "epochs_done"], ascending=[True, False])
    best = best.drop_duplicates("candidate")
    lines = {}
    for place, run in enumerate(best.head(_BEST_SHOWN).itertuples(), 1):
        curve = epochs[epochs["run_id"] == run.run_id]
        if "forge_rate" in curve and curve["forge_rate"].notna().any():
            lines[f"{place}. #{run.candidate}"] = canvas.Series(curve["epoch"], curve["forge_rate"])
    if lines:
        figure = canvas.named_lines(lines, "epoch", "forge rate λ")
        figure.axes[0].set_ylim(-0.02, 1.02)
        yield canvas.Plot("search-schedules", "The λ schedules of the best candidates.", figure)


def _curves(runs: pd.DataFrame, epochs: pd.DataFrame) -> Iterator[canvas.Plot]:
    figure, axes = canvas.panels([""])
    first_seeds = runs.drop_duplicates("candidate").set_index("run_id")
    for run_id, curve in epochs[epochs["run_id"].isin(first_seeds.index)].groupby("run_id"):
        run = first_seeds.loc[run_id]
        axes[0].plot(curve["epoch"], 100 * curve["val_pgd"], color=BLUE, linewidth=0.7)
        mark_events(
            axes[0],
            curve,
            run,
            run["outcome"] != "unfinished" and run["epochs_done"] < run["epochs"],
        )
    figure.set_size_inches(7.5, 3.8)
    finish_curves(figure, axes, ["val_pgd"])
    yield canvas.Plot(
        "search-curves", "Each candidate's first seed, and where it was stopped.", figure
    )


def _importance(
    candidates: pd.DataFrame, searched: list[str], attack: str
) -> Iterator[canvas.Plot]:
    candidates = candidates.dropna(subset="robust")
    varied = [c for c in searched if c in candidates and candidates[c].nunique(dropna=False) > 1]
    if len(candidates) < _FEWEST_FOR_IMPORTANCE or not varied or candidates["robust"].nunique() < 2:
        return
    from sklearn.ensemble import RandomForestRegressor  # a second to import
    from sklearn.inspection import permutation_importance

    ranks = pd.DataFrame({c: pd.factorize(candidates[c], sort=True)[0] for c in varied})
    forest = RandomForestRegressor(50, random_state=0).fit(ranks, candidates["robust"])
    drops = permutation_importance(
        forest, ranks, candidates["robust"], random_state=0
    ).importances_mean
    shares = pd.Series(drops.clip(0) / max(drops.clip(0).sum(), 1e-12), varied).sort_values()
    figure, axes = canvas.single(height=1.0 + 0.35 * len(shares))
    axes.bar_label(axes.barh(shares.index, shares, color=BLUE, height=0.6), fmt="%.2f", padding=3)
    axes.set(xlabel=f"share of the importance for validation {attack} accuracy", xlim=(0, 1.08))
    caption = (
        f"Permutation importance in a random forest fitted to {len(candidates)} "
        "candidates. With few, it is only a hint."
    )
    yield canvas.Plot("search-importance", caption, figure)


def _trade_off(candidates: pd.DataFrame, attack: str) -> Iterator[canvas.Plot]:
    complete = candidates[candidates["candidate_state"] == "complete"]
    if "mean_forge_rate" not in complete or complete["mean_forge_rate"].nunique() < 2:
        return
    figure, axes = canvas.single()
    axes.plot(
        complete["mean_forge_rate"],
        complete["val_clean"],
        "s",
        color=GREY,
        mfc="white",
        label="clean",
    )
    axes.plot(complete["mean_forge_rate"], complete["robust"], "o", color=BLUE, label=attack)
    axes.set(
        xlabel="forge rate λ, averaged over the epochs",
        ylabel="validation accuracy (%)",
        xlim=(0, 1),
    )
    figure.legend(loc="outside right upper")
    caption = (
        "Clean and robust accuracy of the complete candidates against λ. Their other "
        "settings differ too."
    )
    yield canvas.Plot("search-trade-off", caption, figure)
