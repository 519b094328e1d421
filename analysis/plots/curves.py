"""What happened epoch by epoch."""

import json
from collections.abc import Iterator
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from blacksmith.analysis.choices.palette import BLUE, GREEN, GREY, VERMILION
from blacksmith.analysis.compare.metrics import Summary
from blacksmith.analysis.plots import canvas

PROBES: dict[str, dict[str, Any]] = {
    "val_clean": {"label": "clean", "color": GREY, "linestyle": ":", "linewidth": 1.1},
    "val_fgsm": {"label": "FGSM", "color": VERMILION, "linestyle": "--", "linewidth": 1.0},
    "val_pgd": {"label": "PGD", "color": BLUE, "linestyle": "-", "linewidth": 1.4},
    "val_short_cascade": {
        "label": "short cascade",
        "color": GREEN,
        "linestyle": "-.",
        "linewidth": 1.0,
    },
}
_HOLLOW = {"markerfacecolor": "none", "markersize": 9}
EVENTS: dict[str, dict[str, Any]] = {
    "collapse": {"marker": "x", "markersize": 6},
    "stopped": {"marker": "s", **_HOLLOW},
    "rescue": {"marker": "^", **_HOLLOW},
    "tested": {"marker": "o", "markersize": 3.5},
}
_ALIGNMENT: dict[str, Any] = {"label": "alignment", "color": BLUE, "linewidth": 0.7}
_GUARD_SHARE: dict[str, Any] = {
    "label": "the guard's share of the batches",
    "color": VERMILION,
    "linestyle": "--",
    "linewidth": 0.9,
}
_MOST_SEEDS = 10
_RATES = {
    "lr": "learning rate",
    "forge_lr": "learning rate of Forging",
    "forge_rate": "forge rate λ",
}


def probe_curves(summary: Summary) -> Iterator[canvas.Plot]:
    """Draw the probe's accuracies in each epoch, with a panel for each group."""
    if (epochs := _epochs(summary, "val_pgd")) is None:
        return
    figure, axes = canvas.panels(summary.names()[: canvas.MOST_PANELS])
    probes = [column for column in PROBES if column in epochs]
    runs = summary.runs.assign(cut=summary.flags.is_cut_short).set_index("run_id")
    for group, curves in epochs[epochs["group"] < canvas.MOST_PANELS].groupby("group"):
        for run_id, curve in list(curves.groupby("run_id"))[:_MOST_SEEDS]:
            for column in probes:
                axes[group].plot(curve["epoch"], 100 * curve[column], **PROBES[column])
            run = runs.loc[run_id]
            mark_events(axes[group], curve, run, run["cut"] or run["outcome"] == "pruned")
    finish_curves(figure, axes, probes)
    caption = "The probe after each epoch, a line for each seed." + canvas.cut_note(len(summary))
    yield canvas.Plot("probe-curves", caption, figure)


def mark_events(axes: Axes, curve: pd.DataFrame, run: pd.Series, was_stopped: bool) -> None:
    """Mark a run's collapse, stop, rescues and tested epoch on its PGD curve."""
    places = {"collapse": curve[curve["epoch"].isin([run["collapse_epoch"]])]}
    places["stopped"] = curve.tail(int(was_stopped))
    if run.get("role") != "search":
        places["tested"] = curve[curve["epoch"].isin([run.get("selected_epoch")])]
    if "schedule_epoch" in curve:
        places["rescue"] = curve[curve["schedule_epoch"].diff(-1) >= 0]
    # Unclipped, so that a mark at 0% shows whole.
    style: dict[str, Any] = {"ls": "", "color": "black", "clip_on": False, "in_layout": False}
    for event, rows in places.items():
        if len(rows):
            axes.plot(rows["epoch"], 100 * rows["val_pgd"], **style, **EVENTS[event])


def finish_curves(figure: Figure, axes: list[Axes], probes: list[str]) -> None:
    """Give panels of probe curves their scales, titles and legend."""
    canvas.whole_numbers(axes[0])
    axes[0].set_ylim(bottom=0)
    figure.supxlabel("epoch")
    figure.supylabel("validation accuracy (%)")
    handles = [Line2D([], [], **PROBES[probe]) for probe in probes]
    drawn = {line.get_marker() for panel in axes for line in panel.lines}
    marks = {name: style for name, style in EVENTS.items() if style["marker"] in drawn}
    handles += [Line2D([], [], ls="", color="black", label=name, **s) for name, s in marks.items()]
    figure.legend(handles=handles, loc="outside upper center", ncols=len(handles), columnspacing=1)


def alignment_curves(summary: Summary) -> Iterator[canvas.Plot]:
    """Draw the alignment within each epoch, and what the guard did about it."""
    if (epochs := _epochs(summary, "alignment_parts")) is None:
        return
    groups = sorted(epochs["group"].unique())
    names = summary.names()
    figure, axes = canvas.panels([names[group] for group in groups[: canvas.MOST_PANELS]])
    is_any_guarded = "guard_share" in epochs and epochs["guard_share"].notna().any()
    for panel, group in zip(axes, groups, strict=False):
        for _, curve in list(epochs[epochs["group"] == group].groupby("run_id"))[:_MOST_SEEDS]:
            panel.plot(*_within_epochs(curve), **_ALIGNMENT)
            if is_any_guarded:
                panel.plot(curve["epoch"], curve["guard_share"], **_GUARD_SHARE)
    canvas.whole_numbers(axes[0])
    figure.supxlabel("epoch")
    figure.supylabel("alignment, and share" if is_any_guarded else "alignment")
    if is_any_guarded:
        handles = [Line2D([], [], **style) for style in (_ALIGNMENT, _GUARD_SHARE)]
        figure.legend(handles=handles, loc="outside upper center", ncols=2)
    caption = (
        "Alignment: the cosine between the input gradients at the start and at the end of the "
        "training attack. It falls as a run collapses. A line for each seed."
    )
    yield canvas.Plot("alignment", caption + canvas.cut_note(len(groups)), figure)


def _within_epochs(curve: pd.DataFrame) -> tuple[list[float], list[float]]:
    # An epoch's last part lies at its number, where the probe's curves have that epoch.
    places = []
    alignments = []
    for epoch, parts in zip(curve["epoch"], curve["alignment_parts"].map(json.loads), strict=True):
        for number, alignment in enumerate(parts, 1):
            if alignment is not None:
                places.append(epoch - 1 + number / len(parts))
                alignments.append(alignment)
    return places, alignments


def gamma_star(summary: Summary) -> Iterator[canvas.Plot]:
    """Draw how much each ViT's upper half amplifies an attack, epoch by epoch."""
    if lines := _mean_lines(summary, "gamma_star"):
        caption = "γ*: how much the ViT's upper half amplifies an attack. The mean over seeds."
        yield canvas.Plot(
            "gamma-star",
            caption + canvas.cut_note(len(lines)),
            canvas.named_lines(lines, "epoch", "γ*"),
        )


def schedules(summary: Summary) -> Iterator[canvas.Plot]:
    """Draw the learning rates and the forge rate, with a line for each distinct schedule."""
    for column, title in _RATES.items():
        alike: dict[tuple[float, ...], list[str]] = {}
        lines = _mean_lines(summary, column)
        for name, line in sorted(lines.items(), key=lambda item: -len(item[1].y)):
            rates = tuple(round(rate, 10) for rate in line.y)
            # A run that was stopped shows the start of the same schedule.
            whole = next((known for known in alike if known[: len(rates)] == rates), rates)
            alike.setdefault(whole, []).append(name)
        if alike:
            distinct = {_joined(names): lines[names[0]] for names in alike.values()}
            caption = f"The {title} at the end of each epoch." + canvas.cut_note(len(distinct))
            if column == "forge_rate" and summary.fact("guard_share").notna().any():
                caption += " Where the guard chose it, this is the mean share of forged batches."
            figure = canvas.named_lines(distinct, "epoch", title)
            peaks = [max(line.y) for line in distinct.values()]
            if max(peaks) > 10 * min(peaks) > 0:
                figure.axes[0].set(yscale="log", ylim=(min(peaks) / 100, 2 * max(peaks)))
                figure.axes[0].yaxis.set(major_formatter="{x:g}", minor_formatter="")
            yield canvas.Plot(f"schedule-{column.replace('_', '-')}", caption, figure)


def _joined(names: list[str]) -> str:
    return ", ".join(names) if len(names) < 3 else f"{names[0]} and {len(names) - 1} more"


def _epochs(summary: Summary, column: str) -> pd.DataFrame | None:
    epochs = summary.results.epochs
    if column not in epochs or "run_id" not in summary.runs:
        return None
    group_of = dict(zip(summary.runs["run_id"], summary.group, strict=True))
    known = epochs[epochs["run_id"].isin(group_of) & epochs[column].notna()]
    return known.assign(group=known["run_id"].map(group_of)) if len(known) else None


def _mean_lines(summary: Summary, column: str) -> dict[str, canvas.Series]:
    if (epochs := _epochs(summary, column)) is None:
        return {}
    names = summary.names()
    means = epochs.groupby(["group", "epoch"])[column].mean()
    return {
        names[group]: canvas.Series(line.index.get_level_values("epoch").tolist(), line.tolist())
        for group, line in means.groupby(level="group")
    }
