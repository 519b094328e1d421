"""The report as one HTML page that needs no other file."""

import base64
from pathlib import Path

import jinja2
import pandas as pd

from blacksmith.analysis.compare.metrics import Summary
from blacksmith.analysis.plots import all_plots
from blacksmith.analysis.report.findings import findings
from blacksmith.analysis.tables.layout import Table

_ENVIRONMENT = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
)


def as_page(summary: Summary, table: Table | None) -> str:
    """Return the table, the plots and the compute spent, as HTML."""
    results = summary.results
    plots = [
        (plot.caption, base64.b64encode(plot.rendered("png")).decode())
        for plot in all_plots(summary)
    ]
    return _ENVIRONMENT.get_template("page.html.jinja").render(
        name=results.facts.name,
        answers=results.searches,
        findings=findings(summary),
        table=table,
        label_widths=_label_widths(table) if table else [],
        plots=plots,
        compute=compute_spent(results.runs),
        failures=_failures(results.runs),
        sweep_files=results.facts.all_sweep_files,
        environments=results.facts.environments,
    )


def compute_spent(runs: pd.DataFrame) -> dict[str, str]:
    """Sum up the runs and their time. Saved time is the epochs not run, at each run's pace."""
    lines = {"Runs": f"{len(runs)}"}
    if "outcome" in runs:
        counts = runs["outcome"].value_counts()
        lines["Runs"] += f" ({', '.join(f'{n} {outcome}' for outcome, n in counts.items())})"
    for column, name in (("train_seconds", "Training"), ("probe_seconds", "Probing")):
        if column in runs:
            lines[name] = _duration(runs[column].sum())
    if {"epochs", "epochs_done", "outcome", "train_seconds"} <= set(runs.columns):
        lines["Epochs trained"] = f"{runs['epochs_done'].sum():.0f}"
        left = (runs["epochs"] - runs["epochs_done"]).clip(lower=0)
        seconds = left * runs["train_seconds"] / runs["epochs_done"]
        for name, outcomes in (
            ("stopping lost runs", ["collapsed", "never_robust", "diverged"]),
            ("ASHA", ["pruned"]),
        ):
            if not (stopped := runs["outcome"].isin(outcomes)).any():
                continue
            lines[f"Saved by {name}"] = (
                f"{left[stopped].sum():.0f} epochs, about {_duration(seconds[stopped].sum())}"
            )
    return lines


def _label_widths(table: Table) -> list[int]:
    """Return the labels' widths in characters. They share one cell, and are aligned by hand."""
    rows = [*table.header, *([cell.text for cell in row] for row in table.body)]
    return [max(len(row[place]) for row in rows) + 2 for place in range(table.label_count)]


def _failures(runs: pd.DataFrame) -> list[str]:
    if not {"error", "cell", "seed"} <= set(runs.columns):
        return []
    return [
        f"{run.cell} seed={run.seed}: {run.error}"
        for run in runs[runs["error"].notna()].itertuples()
    ]


def _duration(seconds: float) -> str:
    if seconds >= 7200:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 60:.1f} min" if seconds >= 120 else f"{seconds:.0f} s"
